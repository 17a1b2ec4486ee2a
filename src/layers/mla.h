#pragma once

#include <optional>
#include <vector>

#include "layers/lightning_indexer.h"

namespace sluice {

struct MlaShape {
  std::size_t heads = 0;
  std::size_t kv_lora_rank = 0;      // the width of the latent
  std::size_t qk_nope_head_dim = 0;  // the part of a key that each head makes from the latent
  std::size_t qk_rope_head_dim = 0;  // the part that all heads share; it may be empty
  std::size_t v_head_dim = 0;
  IndexerShape indexer = {};
  bool skips_first = false;

  std::size_t query_dim() const { return qk_nope_head_dim + qk_rope_head_dim; }
  std::size_t cached_dim() const { return kv_lora_rank + qk_rope_head_dim; }
  // In the absorbed form, MLA is attention with one KV head, whose value is the start of its key.
  AttentionShape absorbed() const {
    return {heads, 1, cached_dim(), kv_lora_rank, true, 0, skips_first, indexer};
  }
};

// Multi-head latent attention (MLA) without RoPE. The KV cache holds only the latent and the shared part of
// the key. Prefill uses the absorbed form too, since expanding the keys would round differently from decode.
class Mla : public CachedAttention {
 public:
  struct Weights {
    LowRankProjection q_proj;
    Norm q_a_norm;  // between a low-rank query's two matrices
    const Matrix* kv_a_proj = nullptr;
    Norm kv_a_norm;
    const Tensor* key_scales = nullptr;
    std::vector<const Matrix*> k_b_proj;  // for each head, [kv_lora_rank, qk_nope_head_dim]
    std::vector<const Matrix*> v_b_proj;  // for each head, [v_head_dim, kv_lora_rank]
    const Matrix* gate_proj = nullptr;    // or null
    const Matrix* o_proj = nullptr;
    // A sparse layer without an indexer of its own attends to Batch::selection.
    std::optional<LightningIndexer> indexer;
  };

  Mla(const MlaShape& shape, Weights weights, StateLayout& state)
      : shape_(shape), weights_(std::move(weights)), cache_(state.reserve_kv(shape.absorbed())) {}

  std::string_view kind() const override {
    return shape_.indexer.heads != 0 ? "sparse latent attention" : "latent attention";
  }
  void check_supported(const Backend& backend) const override { backend.check_attention(cache_.shape); }
  std::size_t scratch_width() const override { return widths().total(); }
  void forward(const Batch& batch, Tensor in, Tensor out) const override;
  void append_kv(const Batch& batch, Tensor in) const override;

 private:
  Widths<8> widths() const;
  // Completes the projected keys, and appends them.
  void finish_and_append(const Batch& batch, Tensor keys) const;

  MlaShape shape_;
  Weights weights_;
  KvCacheSlot cache_;
};

}  // namespace sluice
