#include "layers/grouped_attention.h"

#include <cmath>

namespace sluice {

GroupedAttention::GroupedAttention(const AttentionShape& shape, const Weights& weights, StateLayout& state)
    : shape_(shape), weights_(weights), cache_layer_(state.reserve(shape)) {}

Widths<5> GroupedAttention::widths() const {
  return {{weights_.query->rows, weights_.key->rows, weights_.value->rows, rows_of(weights_.gate),
           weights_.output->cols}};
}

void GroupedAttention::prepare(const Pass& pass, const Norm& norm, Tensor heads) const {
  norm.apply(pass.backend, heads);
  if (const Rope& rope = weights_.rope; rope.frequencies != nullptr)
    pass.backend.rotate({shape_.key_dim, *rope.frequencies, rope.adjacent_pairs, rope.gain}, pass.spans,
                        heads);
}

void GroupedAttention::remember(const Pass& pass, Tensor in) const {
  const auto [queries, keys, values, gate, mixed] = widths().carve(pass.scratch);
  pass.matmul(Product{in, weights_.key, keys}, Product{in, weights_.value, values});
  prepare(pass, weights_.key_norm, keys);
  pass.backend.attention(
      {.shape = shape_, .layer = cache_layer_, .queries = {}, .keys = keys, .values = values, .out = {}},
      pass.spans);
}

void GroupedAttention::forward(const Pass& pass, Tensor in, Tensor out) const {
  const Weights& w = weights_;
  const auto [queries, keys, values, gate, mixed] = widths().carve(pass.scratch);

  pass.matmul(Product{in, w.query, queries}, Product{in, w.key, keys}, Product{in, w.value, values},
              Product{in, w.gate, gate});
  prepare(pass, w.query_norm, queries);
  prepare(pass, w.key_norm, keys);
  pass.backend.attention({.shape = shape_,
                          .layer = cache_layer_,
                          .scale = 1 / std::sqrt(static_cast<float>(shape_.key_dim)),
                          .queries = queries,
                          .keys = keys,
                          .values = values,
                          .out = mixed},
                         pass.spans);
  if (w.gate != nullptr) pass.backend.gate(gate, mixed);
  pass.matmul(Product{mixed, w.output, out});
}

}  // namespace sluice
