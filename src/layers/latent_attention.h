#pragma once

#include <vector>

#include "layers/sublayer.h"
#include "state/state_layout.h"

namespace sluice {

struct LatentShape {
  std::size_t heads = 0;
  std::size_t latent_dim = 0;
  std::size_t own_key_dim = 0;     // made from the latent for each head
  std::size_t shared_key_dim = 0;  // cached beside the latent; called "rope", but never rotated
  std::size_t value_dim = 0;

  std::size_t query_dim() const { return own_key_dim + shared_key_dim; }
  std::size_t cached_dim() const { return latent_dim + shared_key_dim; }
  AttentionShape absorbed() const { return {heads, 1, cached_dim(), latent_dim, true}; }
};

// Multi-head latent attention without positions. Only the latent is cached. Queries are always moved
// into the latent space, in prefill too, since expanding the keys instead would round differently.
class LatentAttention : public Sublayer {
 public:
  struct Heads {
    std::vector<const Matrix*> absorb;  // each [latent_dim, own_key_dim]
    std::vector<const Matrix*> expand;  // each [value_dim, latent_dim]
  };

  struct Weights {
    Projection query;
    Norm query_norm;  // between a low-rank query's two matrices
    const Matrix* compress = nullptr;
    Norm latent_norm;
    Heads heads;
    const Matrix* gate = nullptr;  // or none
    const Matrix* output = nullptr;
  };

  LatentAttention(const LatentShape& shape, Weights weights, StateLayout& state);

  std::string_view kind() const override { return "latent attention"; }
  std::size_t scratch_width() const override { return widths().total(); }
  void forward(const Pass& pass, Tensor in, Tensor out) const override;

 private:
  Widths<7> widths() const;

  LatentShape shape_;
  Weights weights_;
  std::size_t cache_layer_;
};

}  // namespace sluice
