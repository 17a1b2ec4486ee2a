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
  // The source, the decoder's builder and the model must outlive this builder.
  QwenHybridBuilder(const ModelSource& source, const DecoderBuilder& decoder, Model& model);

  // Makes the layers that have GQA sparse.
  void use_indexer();
  // Adds a layer's attention and its MLP.
  void add_layer(std::size_t index, const ReadConnection& attention_input,
                 const ReadConnection& mlp_input) const;
  // Completes `parts` with the attention and the MLP, and adds the head if it was asked for.
  void add_mtp_head(MtpParts parts) const;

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
