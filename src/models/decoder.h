#pragma once

#include "formats/rope_config.h"
#include "models/model.h"
#include "models/weight_scope.h"

namespace sluice {

// Composes a Model. It reads what every family has: the main sizes, the embedding, the final norm and the LM
// head. The family then adds its layers in order.
class DecoderBuilder {
 public:
  // The family's values for keys that a config leaves out.
  struct Defaults {
    std::size_t max_position_embeddings = 0;
    float rms_norm_eps = 1e-6F;
    std::size_t hc_count = 0;  // 0 for a family without hyper-connections
    std::size_t hc_lowrank = 0;
  };

  // The source and the model must outlive the builder.
  DecoderBuilder(const ModelSource& source, Model& model, const Defaults& defaults);

  std::size_t hidden_size() const { return hidden_size_; }
  std::size_t layers() const { return layers_; }
  WeightScope scope(const TensorScope& tensors) const {
    return {tensors, model_.weights, hidden_size_, rms_norm_eps_};
  }
  WeightScope layer(std::size_t index) const { return scope(source_.layer(index)); }
  // How a sublayer reads and writes the residual streams, from the module of this name.
  ResidualRead hyper_connection(const WeightScope& parent, const std::string& name) const;
  // How an LM head reads the residual stream: through the scope's `norm`, or its `hyper_connection_mixer`.
  ResidualRead output(const WeightScope& parent) const;
  Rope rope(std::size_t head_dim, RopeUse use = {}) const;
  // For each layer, whether it has full attention and not `other_type`. Without `layer_types` in the config,
  // that is the last layer of each `period`.
  std::vector<bool> full_attention_layers(std::string_view other_type, std::size_t period) const;
  // Throws unless every layer has full attention.
  void require_full_attention() const;

 private:
  const ModelSource& source_;
  Model& model_;
  std::size_t hidden_size_;
  std::size_t layers_;
  float rms_norm_eps_;
  std::size_t hc_lowrank_ = 0;
};

}  // namespace sluice
