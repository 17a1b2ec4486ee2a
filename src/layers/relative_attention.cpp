#include "layers/relative_attention.h"

#include <cmath>

namespace sluice {

Widths<11> RelativeAttention::widths() const {
  const Weights& w = weights_;
  return {{w.q_proj->rows, w.gate_proj->rows, w.bias_proj->rows, w.sink_proj->rows, w.k_proj->rows,
           rows_of(w.k_conv.dynamic_proj), w.k_proj->rows, w.v_proj->rows, rows_of(w.v_conv.dynamic_proj),
           w.v_proj->rows, w.o_proj->cols}};
}

void RelativeAttention::forward(const Batch& batch, Tensor in, Tensor out) const {
  const Settings& s = settings_;
  const Weights& w = weights_;
  Backend& backend = batch.backend;
  const auto [queries, gate, bias, sinks, raw_keys, key_taps, keys, raw_values, value_taps, values,
              attended] = widths().carve(batch.scratch);
  const auto input = [&](std::size_t index) { return in.cols == out.cols ? in : in.part(index, 3); };
  batch.matmul(
      MatmulArgs{input(0), w.q_proj, queries}, MatmulArgs{input(0), w.gate_proj, gate},
      MatmulArgs{input(0), w.bias_proj, bias}, MatmulArgs{input(0), w.sink_proj, sinks},
      MatmulArgs{input(1), w.k_proj, raw_keys}, MatmulArgs{input(1), w.k_conv.dynamic_proj, key_taps},
      MatmulArgs{input(2), w.v_proj, raw_values}, MatmulArgs{input(2), w.v_conv.dynamic_proj, value_taps});

  k_conv_.apply(batch, raw_keys, keys, key_taps);
  backend.clip_heads({s.shape.key_dim, s.qk_limit}, batch.positions, keys);
  v_conv_.apply(batch, raw_values, values, value_taps);
  w.v_norm.apply(backend, values);
  const KvCacheSlot cache = with_key_scales(cache_, w.key_scales);
  backend.append_kv({cache, keys, values}, batch.spans);

  backend.clip_heads({s.shape.key_dim, s.qk_limit, *w.q_scales, s.growth, s.growth_start}, batch.positions,
                     queries);
  backend.clip_heads({w.bias_table->cols, s.bias_limit, *w.bias_scales, s.growth, s.growth_start},
                     batch.positions, bias);
  const float scale = 1 / std::sqrt(static_cast<float>(s.shape.key_dim));
  backend.attention({cache, scale, queries, attended, {}, {bias, *w.bias_table}, sinks}, batch.spans);
  backend.gate(gate, attended);
  batch.matmul(MatmulArgs{attended, w.o_proj, out});
}

}  // namespace sluice
