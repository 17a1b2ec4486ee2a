// Qwen3-Next and Qwen3.5: the sublayers of Qwen's hybrids, each after an RMSNorm.
#include "models/compose.h"
#include "models/qwen_hybrid.h"

namespace sluice {

void compose_qwen3_next(const ModelSource& source, Model& model) {
  const DecoderBuilder decoder(source, model, {.max_position_embeddings = 262144});
  const QwenHybridBuilder hybrid(source, decoder, model);
  for (std::size_t index = 0; index < decoder.layers(); ++index)
    hybrid.add_layer(index, pre_norm_named("input_layernorm"), pre_norm_named("post_attention_layernorm"));
  hybrid.add_mtp_head({});
}

}  // namespace sluice
