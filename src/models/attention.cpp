#include "models/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "checkpoint/derived.h"

namespace sluice {
namespace {

// The scales lift the channels whose weights are under a quarter of the median up to that. They leave the
// others alone, since a large weight may only make up for a small input. RoPE mixes the channels of a pair,
// so those share a scale.
void turn_into_key_scales(std::span<float> weights, std::size_t pairs, bool are_interleaved) {
  constexpr float kSmallestScale = 0x1p-20F;
  for (float& weight : weights) weight = std::isfinite(weight) ? std::abs(weight) : 0;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    float& first = weights[are_interleaved ? 2 * pair : pair];
    float& second = weights[are_interleaved ? 2 * pair + 1 : pair + pairs];
    first = second = std::max(first, second);
  }
  std::vector<float> sorted(weights.begin(), weights.end());
  std::ranges::sort(sorted);
  const float least = sorted[sorted.size() / 2] / 4;
  for (float& weight : weights) weight = weight >= least ? 1 : std::max(weight / least, kSmallestScale);
}

std::size_t rotated_pairs(const Rope& rope) { return rope.inv_freq == nullptr ? 0 : rope.inv_freq->cols; }

Indexer read_indexer(const WeightScope& scope, const GqaConfig& config, StateLayout& state) {
  const IndexerShape& shape = config.shape.indexer;
  const std::vector<MatrixStack> qk =
      scope.tensors().matrices({{"q_proj", {shape.heads * shape.dim, scope.hidden_size()}},
                                {"k_proj", {shape.dim, scope.hidden_size()}}});
  const auto mean = [shape] {
    return std::vector<float>(shape.group * shape.dim, 1 / static_cast<float>(shape.group));
  };
  return {config.shape,
          {.q_proj = scope.add(qk[0].front()),
           .k_proj = scope.add(qk[1].front()),
           .q_norm = scope.norm("q_layernorm", shape.dim),
           .k_norm = scope.norm("k_layernorm", shape.dim),
           .pooling = scope.constants(computed_floats(shape.group, shape.dim, mean)),
           .rope = config.rope},
          state};
}

}  // namespace

StoredMatrix key_scales_from_norm(const FloatTensor& weight, std::size_t key_dim, const Rope& rope) {
  const auto compute = [values = weight.values, pairs = rotated_pairs(rope),
                        are_interleaved = rope.is_interleaved, key_dim] {
    std::vector<float> scales = values.read_floats();
    turn_into_key_scales(scales, pairs, are_interleaved);
    scales.resize(key_dim, 1);
    return scales;
  };
  return computed_floats(1, key_dim, compute);
}

StoredMatrix key_scales_without_norm(const GqaConfig& config, const StoredMatrix& projection,
                                     const std::optional<FloatTensor>& bias) {
  const std::size_t dim = config.shape.key_dim;
  const auto compute = [=, pairs = rotated_pairs(config.rope), are_interleaved = config.rope.is_interleaved] {
    std::vector<float> scales = bias ? bias->values.read_floats() : std::vector<float>(projection.rows);
    for (std::size_t first = 0; first < projection.rows; first += dim) {
      const std::vector<float> rows = projection.slice(first, dim).read_floats();
      const std::span<float> head = std::span(scales).subspan(first, dim);
      for (const float* row = rows.data(); float& length : head) {
        const float* end = row + projection.cols;
        length = std::sqrt(std::transform_reduce(row, end, row, length * length));
        row = end;
      }
      turn_into_key_scales(head, pairs, are_interleaved);
    }
    return scales;
  };
  return computed_floats(config.shape.kv_heads, dim, compute);
}

AttentionShape read_attention_shape(const ModelConfig& config, std::size_t default_head_dim,
                                    const std::string& prefix) {
  const std::size_t heads = config.count(prefix + "num_attention_heads");
  const std::size_t kv_heads = config.size(prefix + "num_key_value_heads", heads);
  if (heads % kv_heads != 0)
    config.refuse(prefix + "num_key_value_heads",
                  fmt::format("is {}, which does not divide {} heads", kv_heads, heads));
  const std::size_t head_dim =
      config.count(prefix + "head_dim", AttentionShape::kDimUnit,
                   default_head_dim == 0 ? std::nullopt : std::optional(default_head_dim));
  return {heads, kv_heads, head_dim, head_dim};
}

IndexerShape read_indexer_shape(const ModelConfig& config, const Rope& rope) {
  // Each token of a chunk has a list of its groups in the scratch.
  constexpr std::size_t kMaxBudget = 65536;
  if (config.size("indexer_kv_heads", 1) != 1) config.refuse("indexer_kv_heads", "must be 1");
  const std::size_t group = config.size("indexer_compress_ratio");
  if (IndexerShape::kMaxGroup % group != 0)
    config.refuse("indexer_compress_ratio", fmt::format("is {}; supported are 1, 2 and 4", group));
  const std::size_t budget = config.size("indexer_budget");
  if (budget % group != 0 || budget > kMaxBudget)
    config.refuse("indexer_budget",
                  fmt::format("must be a multiple of {}, and at most {}", group, kMaxBudget));
  const std::size_t dim = config.count("indexer_head_dim");
  if (dim < 2 * rotated_pairs(rope))
    config.refuse("indexer_head_dim", "is less than the width that RoPE rotates");
  return {config.count("indexer_n_heads"), dim, group, budget / group};
}

std::unique_ptr<Gqa> read_gqa(const WeightScope& layer, const GqaConfig& config, StateLayout& state) {
  const WeightScope scope = layer.within("self_attn.");
  const AttentionShape& shape = config.shape;
  const std::size_t hidden = scope.hidden_size();
  const std::size_t values = shape.heads * shape.value_dim;
  const bool has_gate_in_queries = config.output_gate == GqaConfig::Gate::kInQueries;
  const std::vector<MatrixStack> qkv = scope.tensors().matrices(
      {{"q_proj", {(has_gate_in_queries ? 2 : 1) * shape.heads * shape.key_dim, hidden}},
       {"k_proj", {shape.kv_heads * shape.key_dim, hidden}},
       {"v_proj", {shape.kv_heads * shape.value_dim, hidden}}});
  const StoredMatrix& queries = qkv[0].front();
  const StoredMatrix& keys = qkv[1].front();
  const auto read_bias = [&](const std::string& name, std::size_t size) {
    return config.has_bias ? std::optional(scope.tensors().bias({name, {size}})) : std::nullopt;
  };
  const auto linear = [&](const Matrix* weight, const std::optional<FloatTensor>& bias) {
    return Linear{weight, bias ? scope.add(*bias) : nullptr};
  };
  Gqa::Weights weights;
  weights.q_proj =
      linear(scope.add(has_gate_in_queries ? rows_of_each(queries, shape.heads, 0, shape.key_dim) : queries),
             read_bias("q_proj", shape.heads * shape.key_dim));
  const std::optional<FloatTensor> key_bias = read_bias("k_proj", keys.rows);
  weights.k_proj = linear(scope.add(keys), key_bias);
  weights.v_proj = linear(scope.add(qkv[2].front()), read_bias("v_proj", qkv[2].front().rows));
  const Matrix* output = scope.matrix("o_proj", hidden, values);
  weights.o_proj = linear(output, read_bias("o_proj", hidden));
  weights.rope = config.rope;
  if (config.has_qk_norm) {
    weights.q_norm = scope.norm("q_norm", shape.key_dim);
    const FloatTensor key_norm = scope.tensors().norm_weight({"k_norm", {shape.key_dim}});
    weights.k_norm = scope.norm(key_norm, std::nullopt);
    weights.key_scales = scope.key_scales(key_scales_from_norm(key_norm, shape.key_dim, config.rope));
  } else {
    weights.key_scales = scope.key_scales(key_scales_without_norm(config, keys, key_bias));
  }
  if (has_gate_in_queries)
    weights.gate_proj = scope.add(rows_of_each(queries, shape.heads, shape.key_dim, shape.key_dim));
  if (config.output_gate == GqaConfig::Gate::kOwnProjection)
    weights.gate_proj = scope.matrix("gate_proj", values, hidden);
  if (shape.indexer.heads != 0) weights.indexer = read_indexer(scope.within("indexer."), config, state);
  return std::make_unique<Gqa>(shape, weights, state);
}

}  // namespace sluice
