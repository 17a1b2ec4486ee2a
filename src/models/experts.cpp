#include "models/experts.h"

#include <fmt/format.h>

#include <algorithm>

namespace sluice {
namespace {

// Each has one matrix for each expert.
struct StoredExperts {
  std::vector<StoredMatrix> gates, ups, downs;
};

void append_parts(const StoredMatrix& stack, std::size_t count, std::vector<StoredMatrix>& parts) {
  for (std::size_t i = 0; i < count; ++i) parts.push_back(stack.part(i, count));
}

void append_stacked(const Scope& scope, const ExpertShape& shape, std::size_t count, StoredExperts& out) {
  append_parts(scope.stored({"gate_proj", "ffn_gate_exps"}, {count, shape.inner, shape.width}), count,
               out.gates);
  append_parts(scope.stored({"up_proj", "ffn_up_exps"}, {count, shape.inner, shape.width}), count, out.ups);
  append_parts(scope.stored({"down_proj", "ffn_down_exps"}, {count, shape.width, shape.inner}), count,
               out.downs);
}

void append_fused(const Scope& scope, const ExpertShape& shape, StoredExperts& out) {
  const StoredMatrix both = scope.stored_tensor({"gate_up_proj", "ffn_gate_up_exps.weight"},
                                                {shape.count, 2 * shape.inner, shape.width});
  for (std::size_t i = 0; i < shape.count; ++i) {
    out.gates.push_back(both.part(2 * i, 2 * shape.count));
    out.ups.push_back(both.part(2 * i + 1, 2 * shape.count));
  }
  append_parts(
      scope.stored_tensor({"down_proj", "ffn_down_exps.weight"}, {shape.count, shape.width, shape.inner}),
      shape.count, out.downs);
}

void append_one_by_one(const Scope& scope, const ExpertShape& shape, StoredExperts& out) {
  const bool numbered = scope.has_module({"0.w1", ""});  // Kimi's names
  for (std::size_t i = 0; i < shape.count; ++i) {
    const Scope expert = scope.within({fmt::format("{}.", i), ""});
    out.gates.push_back(expert.stored({numbered ? "w1" : "gate_proj", ""}, {shape.inner, shape.width}));
    out.ups.push_back(expert.stored({numbered ? "w3" : "up_proj", ""}, {shape.inner, shape.width}));
    out.downs.push_back(expert.stored({numbered ? "w2" : "down_proj", ""}, {shape.width, shape.inner}));
  }
}

StoredExperts find_experts(const Scope& scope, const ExpertShape& shape) {
  const Scope experts = scope.within({"experts.", ""});
  const Scope mlx = scope.within({"switch_mlp.", ""});
  const Scope first_bank = mlx.within({"bank_hi.", ""});
  StoredExperts found;
  if (experts.has_tensor({"gate_up_proj", "ffn_gate_up_exps.weight"})) {
    append_fused(experts, shape, found);
  } else if (scope.is_gguf() || experts.has_module({"gate_proj", ""})) {
    append_stacked(experts, shape, shape.count, found);
  } else if (mlx.has_module({"gate_proj", ""})) {
    append_stacked(mlx, shape, shape.count, found);
  } else if (first_bank.has_module({"gate_proj", ""})) {  // pruned builds of K3 hold two encodings
    const std::size_t count =
        std::clamp<std::size_t>(first_bank.shape_of({"gate_proj.weight", ""}).front(), 1, shape.count);
    append_stacked(first_bank, shape, count, found);
    if (count < shape.count) append_stacked(mlx.within({"bank_lo.", ""}), shape, shape.count - count, found);
  } else {
    append_one_by_one(experts, shape, found);
  }
  return found;
}

Routing::Score read_score(const Settings& settings, const std::string& key, Routing::Score usual) {
  using enum Routing::Score;
  const Name code_name{"", "expert_gating_func"};
  if (settings.config().has(key))
    usual = settings.choice(key, {"sigmoid", "softmax"}) == 0 ? kSigmoid : kSoftmax;
  const std::size_t code = settings.size(code_name, usual == kSoftmax ? 1 : 2);
  if (code > 2) settings.refuse(code_name, "must be 1 (softmax) or 2 (sigmoid)");
  return code == 1 ? kSoftmax : kSigmoid;
}

}  // namespace

Routing read_routing(const Settings& settings, const RoutingKeys& keys, std::size_t experts, Routing usual) {
  const Name top_k{keys.top_k, "expert_used_count"};
  const Name groups{keys.groups, "expert_group_count"};
  const Name scale{keys.scale, "expert_weights_scale"};
  Routing routing;
  routing.score = read_score(settings, keys.score, usual.score);
  routing.top_k = settings.size(top_k);
  routing.groups = std::max<std::size_t>(settings.size(groups, 0), 1);
  routing.top_groups = std::clamp<std::size_t>(settings.size({keys.top_groups, "expert_group_used_count"}, 0),
                                               1, routing.groups);
  // Ollama's converter has its own name for this key.
  if (settings.is_gguf()) usual.renormalise = settings.flag({"", "norm_top_k_prob"}, usual.renormalise);
  routing.renormalise = settings.flag({keys.renormalise, "expert_weights_norm"}, usual.renormalise);
  const bool unscaled = settings.is_gguf() && settings.config().get<double>(scale.gguf, 0) == 0;
  routing.scale = unscaled ? 1 : settings.positive(scale, usual.scale);
  if (experts % routing.groups != 0 ||
      (routing.groups > routing.top_groups && experts / routing.groups < 2)) {
    settings.refuse(groups,
                    fmt::format("must divide the {} experts into equal groups of two or more", experts));
  }
  if (const std::size_t eligible = experts / routing.groups * routing.top_groups; routing.top_k > eligible) {
    settings.refuse(
        top_k, fmt::format("is {}, but there are only {} experts to choose from", routing.top_k, eligible));
  }
  return routing;
}

const ExpertProvider* read_experts(const Scope& scope, const ExpertShape& shape, std::size_t top_k) {
  StoredExperts stored = find_experts(scope, shape);
  stored.gates =
      scope.declare("ffn_gate_exps", {shape.count, shape.inner, shape.width}, std::move(stored.gates));
  stored.ups = scope.declare("ffn_up_exps", {shape.count, shape.inner, shape.width}, std::move(stored.ups));
  stored.downs =
      scope.declare("ffn_down_exps", {shape.count, shape.width, shape.inner}, std::move(stored.downs));

  std::vector<std::array<StoredMatrix, 3>> experts;
  for (std::size_t i = 0; i < shape.count; ++i)
    experts.push_back({stored.gates[i], stored.ups[i], stored.downs[i]});
  return scope.store().add_experts(std::move(experts), shape.activation, top_k);
}

}  // namespace sluice
