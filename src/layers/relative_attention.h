#pragma once

#include "layers/short_convolution.h"

namespace sluice {

// Inkling's grouped-query attention. In place of RoPE, keys and values pass through short convolutions, and
// each query has a relative position bias of its own. Queries and keys are clipped instead of normalized.
// Each query also has an attention sink, and its output a sigmoid gate.
//
// It takes either one input, or three: for the queries, the keys and the values.
class RelativeAttention : public Sublayer {
 public:
  struct Settings {
    AttentionShape shape;
    float qk_limit = 0;
    float bias_limit = 0;
    // Queries and biases grow with the position by these; see ClipArgs.
    float growth = 0;
    float growth_start = 1;
  };
  struct Weights {
    const Matrix* q_proj = nullptr;
    const Tensor* q_scales = nullptr;  // [heads, key_dim]
    const Matrix* k_proj = nullptr;
    ShortConvolution::Weights k_conv;
    const Tensor* key_scales = nullptr;
    const Matrix* v_proj = nullptr;
    ShortConvolution::Weights v_conv;
    Norm v_norm;
    const Matrix* bias_proj = nullptr;
    const Tensor* bias_scales = nullptr;  // [heads, the bias's dim]
    const Tensor* bias_table = nullptr;
    const Matrix* sink_proj = nullptr;
    const Matrix* gate_proj = nullptr;
    const Matrix* o_proj = nullptr;
  };

  RelativeAttention(const Settings& settings, const Weights& weights, StateLayout& state)
      : settings_(settings),
        weights_(weights),
        cache_(state.reserve_kv(settings.shape)),
        k_conv_(weights.k_conv, state),
        v_conv_(weights.v_conv, state) {}

  std::string_view kind() const override {
    return cache_.shape.window == 0 ? "grouped attention" : "sliding attention";
  }
  void check_supported(const Backend& backend) const override { backend.check_attention(cache_.shape); }
  std::size_t scratch_width() const override { return widths().total(); }
  void forward(const Batch& batch, Tensor in, Tensor out) const override;

 private:
  Widths<11> widths() const;

  Settings settings_;
  Weights weights_;
  KvCacheSlot cache_;
  ShortConvolution k_conv_;
  ShortConvolution v_conv_;
};

}  // namespace sluice
