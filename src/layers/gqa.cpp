#include "layers/gqa.h"

#include <cmath>

namespace sluice {

Widths<6> Gqa::widths() const {
  const Weights& w = weights_;
  return {{w.q_proj.weight->rows, w.k_proj.weight->rows, w.v_proj.weight->rows, rows_of(w.gate_proj),
           w.o_proj.weight->cols, w.indexer ? w.indexer->scratch_width() : 0}};
}

void Gqa::finish_heads(const Batch& batch, const Linear& projection, const Norm& norm, Tensor heads) const {
  projection.add_bias(batch.backend, heads);
  norm.apply(batch.backend, heads);
  weights_.rope.apply(batch, cache_.shape.key_dim, heads);
}

void Gqa::finish_and_append(const Batch& batch, Tensor keys, Tensor values) const {
  finish_heads(batch, weights_.k_proj, weights_.k_norm, keys);
  weights_.v_proj.add_bias(batch.backend, values);
  batch.backend.append_kv({with_key_scales(cache_, weights_.key_scales), keys, values}, batch.spans);
}

void Gqa::append_kv(const Batch& batch, Tensor in) const {
  const auto [queries, keys, values, gate, attended, for_indexer] = widths().carve(batch.scratch);
  batch.matmul(MatmulArgs{in, weights_.k_proj.weight, keys}, MatmulArgs{in, weights_.v_proj.weight, values});
  finish_and_append(batch, keys, values);
  if (weights_.indexer) weights_.indexer->append_keys(batch.with_scratch(for_indexer), in);
}

void Gqa::forward(const Batch& batch, Tensor in, Tensor out) const {
  const Weights& w = weights_;
  const auto [queries, keys, values, gate, attended, for_indexer] = widths().carve(batch.scratch);
  batch.matmul(MatmulArgs{in, w.q_proj.weight, queries}, MatmulArgs{in, w.k_proj.weight, keys},
               MatmulArgs{in, w.v_proj.weight, values}, MatmulArgs{in, w.gate_proj, gate});
  finish_heads(batch, w.q_proj, w.q_norm, queries);
  finish_and_append(batch, keys, values);
  const float scale = 1 / std::sqrt(static_cast<float>(cache_.shape.key_dim));
  const Selection selection =
      w.indexer ? w.indexer->select(batch.with_scratch(for_indexer), in) : Selection();
  batch.backend.attention({with_key_scales(cache_, w.key_scales), scale, queries, attended, selection},
                          batch.spans);
  if (w.gate_proj != nullptr) batch.backend.gate(gate, attended);
  batch.matmul(MatmulArgs{attended, w.o_proj.weight, out});
  w.o_proj.add_bias(batch.backend, out);
}

}  // namespace sluice
