// Qwen3-MoE, such as Qwen3-Coder-30B: GQA with QK-norm, and softmax-routed experts without a shared one.
#include "models/compose.h"

namespace sluice {

void compose_qwen3_moe(const ModelSource& source, Model& model) {
  const ModelConfig& config = source.config();
  const DecoderBuilder decoder(source, model, {.max_position_embeddings = 32768});
  config.choice("hidden_act", {"silu"});
  decoder.require_full_attention();
  const AttentionShape shape =
      read_attention_shape(config, decoder.hidden_size() / config.size("num_attention_heads"));
  const GqaConfig attention{.shape = shape,
                            .rope = decoder.rope(shape.key_dim),
                            .has_qk_norm = true,
                            .has_bias = config.flag("attention_bias", false)};
  const MoeConfig moe = read_moe_config(config, config.count("num_experts"),
                                        {.score = Routing::Score::kSoftmax, .renormalize = false});
  const std::vector<bool> is_sparse = read_sparse_layers(config);

  for (std::size_t index = 0; index < decoder.layers(); ++index) {
    const WeightScope layer = decoder.layer(index);
    model.add({pre_norm(layer.norm("input_layernorm")), read_gqa(layer, attention, model.state)});
    model.add(
        {pre_norm(layer.norm("post_attention_layernorm")),
         is_sparse[index] ? read_moe(layer, moe) : read_dense_mlp(layer, config.size("intermediate_size"))});
  }
}

}  // namespace sluice
