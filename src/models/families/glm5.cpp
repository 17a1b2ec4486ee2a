// GLM-5.3-Flash: Kimi's KDA in most layers and sparse MLA in the others, with Sinkhorn hyper-connections
// between them. The MLPs clamp their SwiGLU. The MTP head is a plain layer with one residual stream.
#include "layers/hyper_connection.h"
#include "models/compose.h"
#include "models/kimi_hybrid.h"

namespace sluice {
namespace {

SinkhornHyperConnection::Settings read_sinkhorn_settings(const ModelConfig& config) {
  config.require_flag("mhc", true);
  const std::size_t streams = config.size("hc_mult", 4);
  if (streams > SinkhornArgs::kMaxStreams)
    config.refuse("hc_mult",
                  fmt::format("is {}, but at most {} are supported", streams, SinkhornArgs::kMaxStreams));
  return {streams, config.count("hc_sinkhorn_iters", 1, 20), config.positive("hc_eps", 1e-6F)};
}

Connection read_hyper_connection(const WeightScope& layer, const std::string& name, const std::string& norm,
                                 const SinkhornHyperConnection::Settings& settings) {
  const WeightScope scope = layer.within(name + ".");
  const std::size_t logits = settings.streams * (2 + settings.streams);
  return std::make_unique<SinkhornHyperConnection>(
      settings, SinkhornHyperConnection::Weights{
                    scope.matrix("fn", logits, settings.streams * layer.hidden_size()),
                    scope.parameter("base", logits), scope.parameter("scale", 3), layer.norm(norm)});
}

std::unique_ptr<Sublayer> read_clamped_mlp(const WeightScope& layer, const ModelConfig& config,
                                           std::size_t experts) {
  const float limit = config.signed_or_zero("swiglu_limit", 1);
  const Activation activation{.gate_limit = limit, .up_limit = limit};
  if (experts == 0) return read_dense_mlp(layer, config.size("intermediate_size"), activation);
  MoeConfig moe = read_moe_config(config, experts, {.scale = 2.5F});
  moe.activation = activation;
  moe.has_selection_bias = true;
  moe.shared_intermediate_size = config.size("num_shared_experts", 1) * moe.intermediate_size;
  return read_moe(layer, moe);
}

}  // namespace

void compose_glm5(const ModelSource& source, Model& model) {
  constexpr float kDefaultEpsilon = 1e-5F;
  const ModelConfig& config = source.config();
  const DecoderBuilder decoder(
      source, model, {.max_position_embeddings = 1048576, .rms_norm_eps = kDefaultEpsilon},
      [](const WeightScope& top) { return std::make_unique<StreamMean>(top.norm("norm")); });
  config.choice("hidden_act", {"silu"});
  config.require_flag("attention_bias", false);
  config.require_flag("index_kpool_always_select_tail", true);
  for (const char* key : {"layer_types", "num_experts", "indexer_budget"}) config.require(key);
  const SinkhornHyperConnection::Settings sinkhorn = read_sinkhorn_settings(config);
  model.streams = sinkhorn.streams;
  MlaConfig mla = read_mla_config(config, config.positive("rms_norm_eps", kDefaultEpsilon));
  if (mla.shape.qk_rope_head_dim != 0) config.refuse("qk_rope_head_dim", "must be 0");
  mla.pools_keys = true;
  const KimiAttentionReader attention(config, mla, decoder.full_attention_layers("linear_attention", 1),
                                      model);
  const std::vector<std::int64_t> experts = read_expert_counts(config, decoder.layers());

  for (std::size_t index = 0; index < decoder.layers(); ++index) {
    const WeightScope layer = decoder.layer(index);
    model.add(
        {read_hyper_connection(layer, "attn_hc", "input_layernorm", sinkhorn), attention.read(layer, index)});
    model.add({read_hyper_connection(layer, "ffn_hc", "post_attention_layernorm", sinkhorn),
               read_clamped_mlp(layer, config, experts[index])});
  }
  mla.shape.skips_first = true;
  decoder.add_mtp_head(
      {.attention = [&](const WeightScope& layer) { return read_mla(layer, config, mla, true, model.state); },
       .mlp =
           [&](const WeightScope& layer) {
             return read_clamped_mlp(layer, config, config.count("num_experts"));
           }});
}

}  // namespace sluice
