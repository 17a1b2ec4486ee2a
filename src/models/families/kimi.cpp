// Kimi Linear: Kimi Delta Attention (KDA) in most layers, MLA without RoPE in the others, and sigmoid-routed
// experts. Kimi K3 adds attention residuals, latent experts, output gates and the SiTU activation. K3.1
// makes its MLA sparse.
#include "layers/attention_residual.h"
#include "models/compose.h"
#include "models/kimi_hybrid.h"

namespace sluice {
namespace {

std::unique_ptr<Sublayer> read_kimi_mlp(const WeightScope& layer, const ModelConfig& config,
                                        std::size_t experts) {
  Activation activation;
  if (config.choice("hidden_act", {"silu", "situ"}) == "situ")
    activation = {config.positive("activation_situ_beta", 1),
                  config.signed_or_zero("activation_situ_linear_beta", 1)};
  const std::size_t intermediate_size = config.size("intermediate_size", 11008);
  if (experts == 0) return read_dense_mlp(layer, intermediate_size, activation);
  MoeConfig moe = read_moe_config(config, experts, {});
  moe.routing.renormalize = moe.routing.renormalize && moe.routing.top_k > 1;
  moe.activation = activation;
  moe.has_selection_bias = true;
  moe.shared_intermediate_size = config.size("num_shared_experts", 0) * moe.intermediate_size;
  moe.latent_size = config.size("routed_expert_hidden_size", 0);
  moe.has_latent_norm = config.flag("latent_moe_use_norm", false);
  return read_moe(layer, moe);
}

}  // namespace

void compose_kimi(const ModelSource& source, Model& model) {
  const ModelConfig& config = source.config();
  const std::size_t block_size = config.size("attn_res_block_size", 0);
  const auto connect = [&](const WeightScope& scope, const std::string& norm,
                           const std::string& query) -> Connection {
    if (block_size == 0) return pre_norm(scope.norm(norm));
    return std::make_unique<AttentionResidual>(
        AttentionResidual::Settings{scope.rms_norm_eps()},
        std::vector<AttentionResidual::Input>{
            {scope.parameter(query, scope.hidden_size()), scope.norm(norm)}});
  };
  const DecoderBuilder decoder(
      source, model, {.max_position_embeddings = config.size("model_max_length", 1048576)},
      [&](const WeightScope& top) { return connect(top, "norm", "output_attn_res"); });
  constexpr float kLatentNormEpsilon = 1e-6F;  // Moonshot's code fixes this, whatever rms_norm_eps is
  const KimiAttentionReader attention(config, read_mla_config(config, kLatentNormEpsilon),
                                      decoder.full_attention_layers("linear_attention", 1), model);
  const std::vector<std::int64_t> experts = read_expert_counts(config, decoder.layers());

  for (std::size_t index = 0; index < decoder.layers(); ++index) {
    const WeightScope layer = decoder.layer(index);
    model.add({.connection = connect(layer, "input_layernorm", "self_attention_res"),
               .sublayer = attention.read(layer, index),
               .starts_residual_block = block_size != 0 && index % block_size == 0});
    model.add({connect(layer, "post_attention_layernorm", "mlp_res"),
               read_kimi_mlp(layer, config, experts[index])});
  }
}

}  // namespace sluice
