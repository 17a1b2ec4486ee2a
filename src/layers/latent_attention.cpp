#include "layers/latent_attention.h"

#include <cmath>

namespace sluice {

LatentAttention::LatentAttention(const LatentShape& shape, Weights weights, StateLayout& state)
    : shape_(shape), weights_(std::move(weights)), cache_layer_(state.reserve(shape.absorbed())) {}

Widths<7> LatentAttention::widths() const {
  const LatentShape& s = shape_;
  return {{weights_.query.middle_width(), s.heads * s.query_dim(), s.cached_dim(), rows_of(weights_.gate),
           s.heads * s.cached_dim(), s.heads * s.latent_dim, s.heads * s.value_dim}};
}

void LatentAttention::forward(const Pass& pass, Tensor in, Tensor out) const {
  const LatentShape& s = shape_;
  const Weights& w = weights_;
  const auto [query_rank, queries, keys, gate, latent_queries, latent_values, values] =
      widths().carve(pass.scratch);

  pass.matmul(w.query.begin(in, query_rank, queries), Product{in, w.compress, keys},
              Product{in, w.gate, gate});
  w.query_norm.apply(pass.backend, query_rank);
  pass.matmul(w.query.end(query_rank, queries));
  w.latent_norm.apply(pass.backend, keys.columns(0, s.latent_dim));

  pass.backend.matmul_heads(w.heads.absorb, queries, latent_queries);
  pass.backend.assign_head_ends(s.heads, s.shared_key_dim, queries, latent_queries);
  pass.backend.attention({.shape = s.absorbed(),
                          .layer = cache_layer_,
                          .scale = 1 / std::sqrt(static_cast<float>(s.query_dim())),
                          .queries = latent_queries,
                          .keys = keys,
                          .values = {},
                          .out = latent_values},
                         pass.spans);
  pass.backend.matmul_heads(w.heads.expand, latent_values, values);
  if (w.gate != nullptr) pass.backend.gate(gate, values);
  pass.matmul(Product{values, w.output, out});
}

}  // namespace sluice
