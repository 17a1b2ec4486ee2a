#pragma once

#include "layers/sublayer.h"
#include "state/state_layout.h"

namespace sluice {

// The indexer of Qwen's sparse attention (QSA). A group's key is the mean of its tokens' keys, normalized and
// then rotated to the group's first position.
class Indexer {
 public:
  struct Weights {
    const Matrix* q_proj = nullptr;
    const Matrix* k_proj = nullptr;
    Norm q_norm;
    Norm k_norm;
    const Tensor* pooling = nullptr;  // [group, dim], the weights of that mean
    Rope rope;
  };

  Indexer(const AttentionShape& shape, const Weights& weights, StateLayout& state)
      : weights_(weights),
        cache_(state.reserve_indexer_keys(shape)),
        history_(state.reserve_history(shape.indexer.group - 1, shape.indexer.dim)) {}

  std::size_t scratch_width() const { return widths().total(); }
  // Adds the tokens' keys to the cache, and returns their selection, which lies in the batch's scratch.
  Selection select(const Batch& batch, Tensor in) const;
  // Adds the keys and selects nothing.
  void append_keys(const Batch& batch, Tensor in) const;

 private:
  Widths<4> widths() const;
  // Returns the operands that store the keys, which must have been projected.
  IndexerArgs pool_keys(const Batch& batch) const;

  Weights weights_;
  IndexerArgs cache_;
  RowHistory history_;  // the keys of the unfinished group
};

}  // namespace sluice
