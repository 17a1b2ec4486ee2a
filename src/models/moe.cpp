#include "models/moe.h"

#include <algorithm>

namespace sluice {
namespace {

Routing read_routing(const ModelConfig& config, std::size_t experts, const Routing& defaults) {
  using enum Routing::Score;
  const std::string_view score = defaults.score == kSigmoid
                                     ? config.choice("scoring_func", {"sigmoid", "softmax"})
                                     : config.choice("scoring_func", {"softmax", "sigmoid"});
  Routing routing{.score = score == "sigmoid" ? kSigmoid : kSoftmax,
                  .top_k = config.size("num_experts_per_tok"),
                  .renormalize = config.flag("norm_topk_prob", defaults.renormalize),
                  .scale = config.positive("routed_scaling_factor", defaults.scale),
                  .groups = std::max<std::size_t>(config.size("n_group", 0), 1)};
  routing.top_groups = std::clamp<std::size_t>(config.size("topk_group", 0), 1, routing.groups);
  if (experts % routing.groups != 0 || (routing.groups > routing.top_groups && experts / routing.groups < 2))
    config.refuse("n_group",
                  fmt::format("must divide the {} experts into equal groups of two or more", experts));
  if (const std::size_t eligible = experts / routing.groups * routing.top_groups; routing.top_k > eligible) {
    config.refuse("num_experts_per_tok", fmt::format("is {}, but there are only {} experts to choose from",
                                                     routing.top_k, eligible));
  }
  return routing;
}

}  // namespace

MoeConfig read_moe_config(const ModelConfig& config, std::size_t experts, const Routing& defaults) {
  return {experts, config.size("moe_intermediate_size"), read_routing(config, experts, defaults)};
}

std::vector<bool> read_sparse_layers(const ModelConfig& config) {
  const std::size_t step = config.size("decoder_sparse_step", 1);
  std::vector<std::int64_t> dense = config.integers("mlp_only_layers");
  std::ranges::sort(dense);
  return config.layers_of_type("mlp_layer_types", "sparse", "dense", [&](std::size_t index) {
    return (index + 1) % step == 0 && !std::ranges::binary_search(dense, static_cast<std::int64_t>(index));
  });
}

std::unique_ptr<Sublayer> read_moe(const WeightScope& layer, const MoeConfig& config) {
  const WeightScope scope = layer.within("mlp.");
  const std::size_t hidden = scope.hidden_size();
  const std::size_t width = config.latent_size != 0 ? config.latent_size : hidden;
  MixtureOfExperts::Weights weights;
  weights.router = scope.matrix("gate", config.experts, hidden);
  if (config.has_selection_bias)
    weights.selection_bias = scope.parameter("gate.e_score_correction_bias", config.experts);
  weights.experts =
      scope.experts(config.experts, width, config.intermediate_size, config.activation, config.routing.top_k);
  if (config.latent_size != 0) {
    weights.latent = {scope.matrix("routed_expert_down_proj", width, hidden),
                      config.has_latent_norm ? scope.norm("routed_expert_norm", width) : Norm(),
                      scope.matrix("routed_expert_up_proj", hidden, width)};
  }
  if (config.shared_intermediate_size != 0)
    weights.shared = scope.within("shared_experts.").mlp(config.shared_intermediate_size, config.activation);
  if (config.has_shared_gate) weights.shared_gate = scope.matrix("shared_expert_gate", 1, hidden);
  return std::make_unique<MixtureOfExperts>(config.routing, weights);
}

std::unique_ptr<Sublayer> read_dense_mlp(const WeightScope& layer, std::size_t intermediate_size,
                                         Activation activation) {
  return std::make_unique<DenseMlp>(layer.within("mlp.").dense_mlp(intermediate_size, activation));
}

}  // namespace sluice
