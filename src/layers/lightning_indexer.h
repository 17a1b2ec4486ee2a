#pragma once

#include "layers/sublayer.h"
#include "state/state_layout.h"

namespace sluice {

// The lightning indexer of DeepSeek's sparse attention (DSA), as GLM-5.3 and Kimi K3.1 have it over MLA. Its
// queries come from MLA's query latent, and each token weights its heads. GLM pools the keys of a group, by a
// softmax for each channel.
class LightningIndexer {
 public:
  struct Weights {
    const Matrix* q_proj = nullptr;
    const Matrix* head_weights = nullptr;
    const Matrix* k_proj = nullptr;
    Norm k_norm;  // a LayerNorm, with the bias below
    const Tensor* k_norm_bias = nullptr;
    // Both are null for an indexer that pools nothing.
    const Matrix* pool_gate = nullptr;
    const Tensor* pool_bias = nullptr;  // [group, dim]
  };

  LightningIndexer(const AttentionShape& shape, const Weights& weights, StateLayout& state);

  std::size_t scratch_width() const { return widths().total(); }
  // Adds the tokens' keys to the cache, and returns their selection. That is the batch's own if it has one,
  // and otherwise lies in its scratch. With an empty `query_latent`, nothing is selected.
  Selection select(const Batch& batch, Tensor in, Tensor query_latent) const;

 private:
  Widths<5> widths() const;

  Weights weights_;
  IndexerArgs cache_;
  RowHistory history_;  // the keys and gates of the unfinished group
};

}  // namespace sluice
