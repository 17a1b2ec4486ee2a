#pragma once

#include "layers/sublayer.h"
#include "state/state_layout.h"

namespace sluice {

// Attention in which groups of query heads share a key/value head. The norms of each head, the
// rotary positions and the sigmoid gate on the output are all optional.
class GroupedAttention : public Sublayer {
 public:
  struct Rope {
    const Tensor* frequencies = nullptr;
    bool adjacent_pairs = false;
    float gain = 1;
  };

  struct Weights {
    const Matrix* query = nullptr;
    const Matrix* key = nullptr;
    const Matrix* value = nullptr;
    const Matrix* output = nullptr;
    Rope rope = {};
    Norm query_norm = {};
    Norm key_norm = {};
    const Matrix* gate = nullptr;
  };

  GroupedAttention(const AttentionShape& shape, const Weights& weights, StateLayout& state);

  std::string_view kind() const override {
    return shape_.window == 0 ? "grouped attention" : "sliding attention";
  }
  std::size_t scratch_width() const override { return widths().total(); }
  void forward(const Pass& pass, Tensor in, Tensor out) const override;
  // Only adds the tokens' keys and values to the cache.
  void remember(const Pass& pass, Tensor in) const;

 private:
  Widths<5> widths() const;
  // For queries or keys: the norm of each head, then the rotation.
  void prepare(const Pass& pass, const Norm& norm, Tensor heads) const;

  AttentionShape shape_;
  Weights weights_;
  std::size_t cache_layer_;
};

}  // namespace sluice
