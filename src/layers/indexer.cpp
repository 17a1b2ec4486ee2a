#include "layers/indexer.h"

namespace sluice {

Widths<4> Indexer::widths() const {
  const IndexerShape& shape = cache_.shape;
  return {{shape.heads * shape.dim, shape.dim, shape.dim, shape.top_k}};
}

// Every token gets the key of a group that ends with it. The backend stores those whose groups do.
IndexerArgs Indexer::pool_keys(const Batch& batch) const {
  const auto [queries, keys, pooled, selection] = widths().carve(batch.scratch);
  batch.backend.convolve({keys, *weights_.pooling, 1, history_, pooled}, batch.spans);
  weights_.k_norm.apply(batch.backend, pooled);
  weights_.rope.apply(batch.backend, batch.group_positions, cache_.shape.dim, pooled);
  IndexerArgs operands = cache_;
  operands.keys = pooled;
  return operands;
}

Selection Indexer::select(const Batch& batch, Tensor in) const {
  const auto [queries, keys, pooled, selection] = widths().carve(batch.scratch);
  batch.matmul(MatmulArgs{in, weights_.q_proj, queries}, MatmulArgs{in, weights_.k_proj, keys});
  weights_.q_norm.apply(batch.backend, queries);
  weights_.rope.apply(batch, cache_.shape.dim, queries);
  IndexerArgs operands = pool_keys(batch);
  operands.queries = queries;
  operands.out = selection.holding<std::uint32_t>();
  batch.backend.select_groups(operands, batch.spans);
  return operands.out;
}

void Indexer::append_keys(const Batch& batch, Tensor in) const {
  const auto [queries, keys, pooled, selection] = widths().carve(batch.scratch);
  batch.matmul(MatmulArgs{in, weights_.k_proj, keys});
  batch.backend.select_groups(pool_keys(batch), batch.spans);
}

}  // namespace sluice
