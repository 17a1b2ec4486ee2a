// The sublayers that all of Qwen's hybrids share: Gated DeltaNet in most layers, and gated GQA with partial
// RoPE in the others. The MLPs are dense, or softmax-routed experts with a gated shared one. An MTP head may
// follow.
#pragma once

#include "models/attention.h"
#include "models/decoder.h"
#include "models/moe.h"

namespace sluice {

class QwenHybridBuilder {
 public:
  // How a sublayer in this layer reads the residual stream.
  using ReadInput = std::function<ResidualRead(const WeightScope& layer)>;

  // The source, the decoder's builder and the model must outlive this builder.
  QwenHybridBuilder(const ModelSource& source, const DecoderBuilder& decoder, Model& model);

  // Makes the layers that have GQA sparse.
  void use_indexer();
  // Adds a layer's attention and its MLP.
  void add_layer(std::size_t index, const ReadInput& attention_input, const ReadInput& mlp_input) const;
  // Does nothing unless the MTP head was asked for.
  void add_mtp_head(const ReadInput& attention_input, const ReadInput& mlp_input) const;

 private:
  std::unique_ptr<Sublayer> read_mlp(const WeightScope& layer, bool may_have_experts) const;

  const ModelSource& source_;
  const DecoderBuilder& decoder_;
  Model& model_;
  std::vector<bool> is_full_;
  GqaConfig attention_;
  DeltaShape delta_;
  DeltaRuleArgs::Gate delta_gate_;
  std::optional<MoeConfig> moe_;
  std::vector<bool> has_experts_;
};

}  // namespace sluice
