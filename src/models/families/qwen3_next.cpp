// Qwen3-Next and Qwen3.5: the sublayers of Qwen's hybrids, each after an RMSNorm.
#include "models/compose.h"
#include "models/qwen_hybrid.h"

namespace sluice {

void compose_qwen3_next(const ModelSource& source, Model& model) {
  const DecoderBuilder decoder(source, model, {.max_position_embeddings = 262144});
  const QwenHybridBuilder hybrid(source, decoder, model);
  const auto attention_input = [](const WeightScope& layer) {
    return ResidualRead{layer.norm("input_layernorm")};
  };
  const auto mlp_input = [](const WeightScope& layer) {
    return ResidualRead{layer.norm("post_attention_layernorm")};
  };
  for (std::size_t index = 0; index < decoder.layers(); ++index)
    hybrid.add_layer(index, attention_input, mlp_input);
  hybrid.add_mtp_head(attention_input, mlp_input);
}

}  // namespace sluice
