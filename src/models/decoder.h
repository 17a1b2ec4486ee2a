// What every family has: its main sizes, and the tensors before and after its layers.
#pragma once

#include "models/model.h"
#include "models/scope.h"

namespace sluice {

struct DecoderConfig {
  std::size_t hidden = 0;
  std::size_t layers = 0;
  float epsilon = 0;

  static DecoderConfig read(const Settings& settings, float usual_epsilon = 1e-6F);
};

// The scope of the embedding and the layers, wherever the layout nests them.
Scope decoder_scope(const Scope& root);

// Sets the embedding, the final norm, the head and the context length. A GGUF's embedding tells the
// vocabulary, and there a missing head means a tied one. A head that is stored is used even if the config
// ties it: only the weights could tell whether it is a copy, and transformers unties one that is not.
void read_ends(const Settings& settings, const DecoderConfig& config, const Scope& root,
               std::size_t usual_context, Model& model);

// For each layer, whether it has full attention: by the list `layer_types` if there is one, in which
// the other layers are `other_type`, or else for the last layer of each `period`.
std::vector<bool> read_full_attention_layers(const Settings& settings, std::size_t layers,
                                             std::string_view other_type, std::size_t period);

}  // namespace sluice
