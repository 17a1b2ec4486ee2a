#include "layers/feed_forward.h"

namespace sluice {

Widths<7> MixtureOfExperts::widths() const {
  const Weights& w = weights_;
  const std::size_t latent = w.latent ? w.latent->down->rows : 0;
  return {{w.router->rows, rows_of(w.shared_gate), routing_.top_k, routing_.top_k, latent, latent,
           w.latent ? w.latent->up->rows : 0}};
}

// Each route, and the shared expert, has a copy of the input.
std::size_t MixtureOfExperts::work_width() const {
  const std::size_t hidden = weights_.router->cols;
  return intermediate_width() + routing_.top_k * (weights_.latent ? weights_.latent->down->rows : hidden) +
         hidden;
}

// Each route, and the shared expert, has its middle and its output.
std::size_t MixtureOfExperts::intermediate_width() const {
  const Weights& w = weights_;
  const std::size_t hidden = w.router->cols;
  return routing_.top_k * ((w.latent ? w.latent->down->rows : hidden) + w.experts->intermediate_size()) +
         hidden + (w.shared ? w.shared->gate->rows : 0);
}

void MixtureOfExperts::forward(const Batch& batch, Tensor in, Tensor out) const {
  const Weights& w = weights_;
  const auto [logits, shared_gate, chosen, route_weights, latent_in, latent_out, shared_out] =
      widths().carve(batch.scratch);
  const Routes routes{chosen.holding<std::uint32_t>(), route_weights};

  // The router's matmul is exact, since a rounded input would now and then choose another expert.
  batch.matmul(MatmulArgs{.in = in, .matrix = w.router, .out = logits, .exact = true},
               MatmulArgs{.in = in, .matrix = w.shared_gate, .out = shared_gate, .exact = true},
               MatmulArgs{in, w.latent ? w.latent->down : nullptr, latent_in});
  batch.backend.route(routing_, logits, w.selection_bias != nullptr ? *w.selection_bias : Tensor(), routes);
  if (!w.latent)
    return batch.backend.experts({w.experts, routes, w.shared ? &*w.shared : nullptr, shared_gate, in, out});

  batch.backend.experts({w.experts, routes, nullptr, {}, latent_in, latent_out});
  w.latent->norm.apply(batch.backend, latent_out);
  batch.matmul(MatmulArgs{latent_out, w.latent->up, out});
  if (!w.shared) return;
  batch.backend.mlp(*w.shared, in, shared_out);
  batch.backend.add(shared_out, out);
}

}  // namespace sluice
