#include "layers/mla.h"

#include <cmath>

namespace sluice {

Widths<8> Mla::widths() const {
  const MlaShape& s = shape_;
  return {{weights_.q_proj.rank(), s.heads * s.query_dim(), s.cached_dim(), rows_of(weights_.gate_proj),
           s.heads * s.cached_dim(), s.heads * s.kv_lora_rank, s.heads * s.v_head_dim,
           weights_.indexer ? weights_.indexer->scratch_width() : 0}};
}

void Mla::finish_and_append(const Batch& batch, Tensor keys) const {
  weights_.kv_a_norm.apply(batch.backend, keys.columns(0, shape_.kv_lora_rank));
  batch.backend.append_kv({with_key_scales(cache_, weights_.key_scales), keys, {}}, batch.spans);
}

void Mla::append_kv(const Batch& batch, Tensor in) const {
  const auto [q_a, queries, keys, gate, latent_queries, latent_values, values, for_indexer] =
      widths().carve(batch.scratch);
  batch.matmul(MatmulArgs{in, weights_.kv_a_proj, keys});
  finish_and_append(batch, keys);
  if (weights_.indexer) weights_.indexer->select(batch.with_scratch(for_indexer), in, {});
}

void Mla::forward(const Batch& batch, Tensor in, Tensor out) const {
  const MlaShape& s = shape_;
  const Weights& w = weights_;
  Backend& backend = batch.backend;
  const auto [q_a, queries, keys, gate, latent_queries, latent_values, values, for_indexer] =
      widths().carve(batch.scratch);
  batch.matmul(w.q_proj.first_step(in, q_a, queries), MatmulArgs{in, w.kv_a_proj, keys},
               MatmulArgs{in, w.gate_proj, gate});
  w.q_a_norm.apply(backend, q_a);
  batch.matmul(w.q_proj.second_step(q_a, queries));
  finish_and_append(batch, keys);

  backend.matmul_heads(w.k_b_proj, queries, latent_queries);
  if (s.qk_rope_head_dim != 0)
    backend.assign_head_suffixes(s.heads, s.qk_rope_head_dim, queries, latent_queries);
  const Selection selection =
      w.indexer ? w.indexer->select(batch.with_scratch(for_indexer), in, q_a) : batch.selection;
  const float scale = 1 / std::sqrt(static_cast<float>(s.query_dim()));
  backend.attention({with_key_scales(cache_, w.key_scales), scale, latent_queries, latent_values, selection},
                    batch.spans);
  backend.matmul_heads(w.v_b_proj, latent_values, values);

  if (w.gate_proj != nullptr) backend.gate(gate, values);
  batch.matmul(MatmulArgs{values, w.o_proj, out});
}

}  // namespace sluice
