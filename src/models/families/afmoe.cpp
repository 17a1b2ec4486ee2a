// AFMoE (Trinity): gated GQA, with a sliding window and RoPE in most layers and neither in the others. Each
// sublayer has an RMSNorm before and after it. The experts are sigmoid-routed, after a few dense layers.
#include <cmath>

#include "models/compose.h"

namespace sluice {

void compose_afmoe(const ModelSource& source, Model& model) {
  const ModelConfig& config = source.config();
  const DecoderBuilder decoder(source, model, {.max_position_embeddings = 131072, .rms_norm_eps = 1e-5F});
  config.choice("hidden_act", {"silu"});
  config.require_flag("attention_bias", false);
  if (config.flag("mup_enabled", true))
    model.embedding_scale = std::sqrt(static_cast<float>(decoder.hidden_size()));

  const GqaConfig full{.shape = read_attention_shape(config, 0),
                       .has_qk_norm = true,
                       .output_gate = GqaConfig::Gate::kOwnProjection};
  GqaConfig sliding = full;
  sliding.shape.window = config.size("sliding_window");
  sliding.rope = decoder.rope(full.shape.key_dim, {.only_in_sliding_layers = true});
  const std::vector<bool> is_full =
      decoder.full_attention_layers("sliding_attention", config.size("global_attn_every_n_layers", 4));

  const std::size_t dense_layers = config.size("num_dense_layers", 0);
  const std::size_t intermediate_size = config.size("intermediate_size");
  MoeConfig moe = read_moe_config(config, config.count("num_experts"), {});
  moe.has_selection_bias = true;
  moe.shared_intermediate_size = config.size("num_shared_experts", 0) * moe.intermediate_size;

  for (std::size_t index = 0; index < decoder.layers(); ++index) {
    const WeightScope layer = decoder.layer(index);
    model.add({pre_norm(layer.norm("input_layernorm")),
               read_gqa(layer, is_full[index] ? full : sliding, model.state),
               layer.norm("post_attention_layernorm")});
    model.add({pre_norm(layer.norm("pre_mlp_layernorm")),
               index < dense_layers ? read_dense_mlp(layer, intermediate_size) : read_moe(layer, moe),
               layer.norm("post_mlp_layernorm")});
  }
}

}  // namespace sluice
