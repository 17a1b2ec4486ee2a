#include "layers/lightning_indexer.h"

namespace sluice {

LightningIndexer::LightningIndexer(const AttentionShape& shape, const Weights& weights, StateLayout& state)
    : weights_(weights), cache_(state.reserve_indexer_keys(shape)) {
  if (weights.pool_gate != nullptr)
    history_ = state.reserve_history(shape.indexer.group - 1, 2 * shape.indexer.dim);
}

Widths<5> LightningIndexer::widths() const {
  const IndexerShape& shape = cache_.shape;
  const std::size_t gates = rows_of(weights_.pool_gate);
  return {{shape.heads * shape.dim, shape.heads, shape.dim + gates, gates, shape.top_k}};
}

Selection LightningIndexer::select(const Batch& batch, Tensor in, Tensor query_latent) const {
  const Weights& w = weights_;
  const auto [queries, head_weights, keys_and_gates, pooled, selection] = widths().carve(batch.scratch);
  IndexerArgs operands = cache_;
  operands.keys = keys_and_gates.columns(0, cache_.shape.dim);
  operands.out = batch.selection.empty() ? selection.holding<std::uint32_t>() : batch.selection;
  const bool selects = !query_latent.empty() && cache_.shape.selects_in(batch.spans);
  if (selects) {
    operands.queries = queries;
    operands.head_weights = head_weights;
  }
  batch.matmul(MatmulArgs{in, w.k_proj, operands.keys},
               MatmulArgs{in, w.pool_gate, keys_and_gates.columns(cache_.shape.dim, pooled.cols)},
               MatmulArgs{in, selects ? w.head_weights : nullptr, head_weights},
               MatmulArgs{query_latent, selects ? w.q_proj : nullptr, queries});
  batch.backend.layer_norm(*w.k_norm.weight, *w.k_norm_bias, w.k_norm.epsilon, operands.keys);
  if (w.pool_gate != nullptr) {
    batch.backend.softmax_pool({keys_and_gates, *w.pool_bias, 1, history_, pooled}, batch.spans);
    operands.keys = pooled;
  }
  batch.backend.select_groups(operands, batch.spans);
  return operands.out;
}

}  // namespace sluice
