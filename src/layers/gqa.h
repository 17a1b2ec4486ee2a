#pragma once

#include <optional>

#include "layers/indexer.h"

namespace sluice {

// Grouped-query attention (GQA), with a sliding window, an indexer or neither. QK-norm, RoPE, biases and the
// sigmoid gate on the output are all optional.
class Gqa : public CachedAttention {
 public:
  struct Weights {
    Linear q_proj, k_proj, v_proj, o_proj;
    Rope rope = {};
    Norm q_norm = {};
    Norm k_norm = {};
    const Tensor* key_scales = nullptr;
    const Matrix* gate_proj = nullptr;
    std::optional<Indexer> indexer = {};
  };

  Gqa(const AttentionShape& shape, const Weights& weights, StateLayout& state)
      : weights_(weights), cache_(state.reserve_kv(shape)) {}

  std::string_view kind() const override {
    if (weights_.indexer) return "sparse attention";
    return cache_.shape.window == 0 ? "grouped attention" : "sliding attention";
  }
  void check_supported(const Backend& backend) const override { backend.check_attention(cache_.shape); }
  std::size_t scratch_width() const override { return widths().total(); }
  void forward(const Batch& batch, Tensor in, Tensor out) const override;
  void append_kv(const Batch& batch, Tensor in) const override;

 private:
  Widths<6> widths() const;
  // Applies a projection's bias, its norm and RoPE to queries or keys.
  void finish_heads(const Batch& batch, const Linear& projection, const Norm& norm, Tensor heads) const;
  // Completes the projected keys and values, and appends them.
  void finish_and_append(const Batch& batch, Tensor keys, Tensor values) const;

  Weights weights_;
  KvCacheSlot cache_;
};

}  // namespace sluice
