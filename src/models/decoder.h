#pragma once

#include "formats/rope_config.h"
#include "models/model.h"
#include "models/weight_scope.h"

namespace sluice {

// Reads a connection to the residual stream from a scope's weights.
using ReadConnection = std::function<Connection(const WeightScope& scope)>;

// Reads the plain connection, through the RMSNorm of this name.
ReadConnection pre_norm_named(std::string name);

// The parts of an MTP head that depend on the family. All but `output` get the scope of its layer.
struct MtpParts {
  std::size_t streams = 1;
  ReadConnection attention_input = pre_norm_named("input_layernorm");
  std::function<std::unique_ptr<CachedAttention>(const WeightScope& layer)> attention = {};
  ReadConnection mlp_input = pre_norm_named("post_attention_layernorm");
  std::function<std::unique_ptr<Sublayer>(const WeightScope& layer)> mlp = {};
  ReadConnection output = pre_norm_named("norm");
};

// Composes a Model. It reads what every family has: the main sizes, the embedding, the final norm and the LM
// head. The family then adds its layers in order.
class DecoderBuilder {
 public:
  // The family's values for keys that a config leaves out.
  struct Defaults {
    std::size_t max_position_embeddings = 0;
    float rms_norm_eps = 1e-6F;
    bool has_padded_vocabulary = false;  // the config has `unpadded_vocab_size`
  };

  // The source and the model must outlive the builder.
  DecoderBuilder(const ModelSource& source, Model& model, const Defaults& defaults,
                 const ReadConnection& output = pre_norm_named("norm"));

  std::size_t hidden_size() const { return hidden_size_; }
  std::size_t layers() const { return layers_; }
  WeightScope scope(const TensorScope& tensors) const {
    return {tensors, model_.weights, hidden_size_, rms_norm_eps_};
  }
  WeightScope layer(std::size_t index) const { return scope(source_.layer(index)); }
  Rope rope(std::size_t head_dim, RopeUse use = {}) const;
  // For each layer, whether it has full attention and not `other_type`. Without `layer_types` in the config,
  // that is the last layer of each `period`.
  std::vector<bool> full_attention_layers(std::string_view other_type, std::size_t period) const;
  // Throws unless every layer has full attention.
  void require_full_attention() const;
  // Does nothing unless the MTP head was asked for.
  void add_mtp_head(const MtpParts& parts) const;

 private:
  const ModelSource& source_;
  Model& model_;
  std::size_t hidden_size_;
  std::size_t layers_;
  float rms_norm_eps_;
};

}  // namespace sluice
