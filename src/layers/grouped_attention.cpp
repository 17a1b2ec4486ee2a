#include "layers/grouped_attention.h"

#include <cmath>

namespace sluice {

GroupedAttention::GroupedAttention(const AttentionShape& shape, const Weights& weights, StateLayout& state)
    : shape_(shape), weights_(weights), cache_layer_(state.reserve(shape)) {}

Widths<5> GroupedAttention::widths() const {
  return {{weights_.query->rows, weights_.key->rows, weights_.value->rows, rows_of(weights_.gate),
           weights_.output->cols}};
}

void GroupedAttention::forward(const Pass& pass, Tensor in, Tensor out) const {
  const Weights& w = weights_;
  const auto [queries, keys, values, gate, mixed] = widths().carve(pass.scratch);

  pass.matmul(Product{in, w.query, queries}, Product{in, w.key, keys}, Product{in, w.value, values},
              Product{in, w.gate, gate});
  w.query_norm.apply(pass.backend, queries);
  w.key_norm.apply(pass.backend, keys);
  if (w.rope.frequencies != nullptr) {
    const Rotation rotation{shape_.key_dim, *w.rope.frequencies, w.rope.adjacent_pairs, w.rope.gain};
    pass.backend.rotate(rotation, pass.spans, queries);
    pass.backend.rotate(rotation, pass.spans, keys);
  }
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
