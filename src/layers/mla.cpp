#include "layers/mla.h"

#include <cmath>

namespace sluice {

Widths<7> Mla::widths() const {
  const MlaShape& s = shape_;
  return {{weights_.q_proj.rank(), s.heads * s.query_dim(), s.cached_dim(), rows_of(weights_.gate_proj),
           s.heads * s.cached_dim(), s.heads * s.kv_lora_rank, s.heads * s.v_head_dim}};
}

void Mla::forward(const Batch& batch, Tensor in, Tensor out) const {
  const MlaShape& s = shape_;
  const Weights& w = weights_;
  Backend& backend = batch.backend;
  const auto [q_a, queries, keys, gate, latent_queries, latent_values, values] =
      widths().carve(batch.scratch);
  batch.matmul(w.q_proj.first_step(in, q_a, queries), MatmulArgs{in, w.kv_a_proj, keys},
               MatmulArgs{in, w.gate_proj, gate});
  w.q_a_norm.apply(backend, q_a);
  batch.matmul(w.q_proj.second_step(q_a, queries));
  w.kv_a_norm.apply(backend, keys.columns(0, s.kv_lora_rank));

  backend.matmul_heads(w.k_b_proj, queries, latent_queries);
  backend.assign_head_suffixes(s.heads, s.qk_rope_head_dim, queries, latent_queries);
  const KvCacheSlot cache = with_key_scales(cache_, w.key_scales);
  backend.append_kv({cache, keys, {}}, batch.spans);
  const float scale = 1 / std::sqrt(static_cast<float>(s.query_dim()));
  backend.attention({cache, scale, latent_queries, latent_values}, batch.spans);
  backend.matmul_heads(w.v_b_proj, latent_values, values);

  if (w.gate_proj != nullptr) backend.gate(gate, values);
  batch.matmul(MatmulArgs{values, w.o_proj, out});
}

}  // namespace sluice
