#include "models/afmoe/afmoe.h"

#include <cmath>

#include "layers/feed_forward.h"
#include "models/attention.h"
#include "models/experts.h"
#include "models/rope.h"

namespace sluice {
namespace {

constexpr std::size_t kUsualPeriod = 4;

struct AfmoeConfig : DecoderConfig {
  AttentionShape attention;
  std::size_t window = 0;
  std::vector<bool> layer_is_full;
  std::size_t dense_layers = 0;
  std::size_t dense_inner = 0;
  ExpertShape experts;
  std::size_t shared_experts = 0;
  Routing routing;
};

std::vector<bool> read_unwindowed_layers(const Settings& settings, std::size_t layers) {
  const Name pattern{"global_attn_every_n_layers", "attention.sliding_window_pattern"};
  if (settings.is_gguf() && settings.config().has_list(pattern.gguf)) {
    const auto slides = settings.config().get<std::vector<std::int64_t>>(pattern.gguf);
    if (slides.size() != layers) settings.refuse(pattern, "must have one entry for each layer");
    std::vector<bool> is_full(slides.begin(), slides.end());
    is_full.flip();
    return is_full;
  }
  std::vector<bool> is_full =
      read_full_attention_layers(settings, layers, "sliding_attention", settings.size(pattern, kUsualPeriod));
  // Other readers take every fourth layer for one without positions, whatever the file says.
  for (std::size_t i = 0; i < layers; ++i)
    settings.check_exportable(is_full[i] == ((i + 1) % kUsualPeriod == 0), "layer_types");
  settings.record_size(pattern.gguf, kUsualPeriod);
  return is_full;
}

AfmoeConfig read_config(const Settings& settings) {
  // Libraries disagree on these defaults, and every release states them.
  for (const char* key : {"mup_enabled", "route_scale", "num_shared_experts"}) {
    if (!settings.is_gguf()) settings.require({key, ""});
  }
  for (const char* key : {"n_group", "num_expert_groups"}) {
    if (settings.size({key, ""}, 1) != 1) settings.refuse({key, ""}, "must be 1");
  }
  settings.choice("hidden_act", {"silu"});
  AfmoeConfig config;
  static_cast<DecoderConfig&>(config) = DecoderConfig::read(settings, 1e-5F);
  config.attention = read_attention_shape(settings, 0);
  config.window = settings.size({"sliding_window", "attention.sliding_window"});
  config.layer_is_full = read_unwindowed_layers(settings, config.layers);
  config.dense_layers = settings.size({"num_dense_layers", "leading_dense_block_count"}, 0);
  config.dense_inner = settings.size({"intermediate_size", "feed_forward_length"});
  config.experts = {settings.count({"num_experts", "expert_count"}), config.hidden,
                    settings.size({"moe_intermediate_size", "expert_feed_forward_length"})};
  config.shared_experts = settings.size({"num_shared_experts", "expert_shared_count"}, 0);
  config.routing =
      read_routing(settings, {"num_experts_per_tok", "", "", "route_norm", "route_scale", "score_func"},
                   config.experts.count, {.renormalise = !settings.is_gguf()});
  return config;
}

std::unique_ptr<Sublayer> gated_attention(const AfmoeConfig& config, const Scope& scope, bool is_full,
                                          const GroupedAttention::Rope& rope, StateLayout& state) {
  AttentionShape shape = config.attention;
  GroupedAttention::Weights weights = read_attention(scope, shape, config.hidden);
  read_head_norms(scope, shape, config.epsilon, weights);
  weights.gate = scope.matrix({"gate_proj", "attn_gate"}, shape.heads * shape.value_dim, config.hidden);
  if (!is_full) {
    shape.window = config.window;
    weights.rope = rope;
  }
  return std::make_unique<GroupedAttention>(shape, weights, state);
}

std::unique_ptr<Sublayer> feed_forward(const AfmoeConfig& config, const Scope& scope, bool is_dense) {
  if (is_dense) return std::make_unique<DenseMlp>(scope.mlp(config.hidden, config.dense_inner));
  MixtureOfExperts::Weights weights;
  weights.router = scope.matrix({"router.gate", "ffn_gate_inp"}, config.experts.count, config.hidden);
  weights.selection_bias = scope.vector({"expert_bias", "exp_probs_b.bias"}, config.experts.count);
  weights.experts = read_experts(scope, config.experts, config.routing.top_k);
  if (config.shared_experts != 0) {
    weights.shared = scope.within({"shared_experts.", ""})
                         .mlp(config.hidden, config.shared_experts * config.experts.inner, "_shexp");
  }
  return std::make_unique<MixtureOfExperts>(config.routing, weights);
}

}  // namespace

void compose_afmoe(const Settings& settings, const Scope& root, Model& model) {
  const AfmoeConfig config = read_config(settings);
  read_ends(settings, config, root, 131072, model);
  const bool scaled = settings.flag({"mup_enabled", ""}, true);
  settings.check_exportable(scaled, "mup_enabled");
  model.embedding_scale = scaled ? std::sqrt(static_cast<float>(config.hidden)) : 1;
  const GroupedAttention::Rope rope =
      read_rope(settings, root, config.attention.key_dim, {.only_in_sliding_layers = true});

  for (std::size_t index = 0; index < config.layers; ++index) {
    const Scope layer = decoder_scope(root).layer(index);
    const auto norm = [&](const Name& name) { return layer.norm(name, config.hidden, config.epsilon); };
    model.add({{norm({"input_layernorm", "attn_norm"})},
               gated_attention(config, layer.within({"self_attn.", ""}), config.layer_is_full[index], rope,
                               model.state),
               norm({"post_attention_layernorm", "post_attention_norm"})});
    model.add({{norm({"pre_mlp_layernorm", "ffn_norm"})},
               feed_forward(config, layer.within({"mlp.", ""}), index < config.dense_layers),
               norm({"post_mlp_layernorm", "post_ffw_norm"})});
  }
}

}  // namespace sluice
