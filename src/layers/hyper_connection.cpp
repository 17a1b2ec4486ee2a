#include "layers/hyper_connection.h"

namespace sluice {

void GatedHyperConnection::read(const Batch& batch, const ResidualStream& stream, Tensor out) const {
  const Weights& w = weights_;
  const auto [normed, middle, gates] = widths().carve(batch.scratch);
  w.norm.apply(batch.backend, stream.sum(), normed);
  batch.matmul(MatmulArgs{normed, w.down, middle},
               MatmulArgs{normed, w.inject, stream.mixing.columns(0, mixing_width())});
  batch.backend.silu(1 / static_cast<float>(w.norm.groups), middle);
  batch.matmul(MatmulArgs{middle, w.up, gates});
  batch.backend.mix_streams(gates, normed, out);
}

void GatedHyperConnection::add(Backend& backend, const ResidualStream& stream, Tensor update) const {
  backend.add_to_streams(update, stream.mixing.columns(0, mixing_width()), stream.sum());
}

void SinkhornHyperConnection::read(const Batch& batch, const ResidualStream& stream, Tensor out) const {
  const Weights& w = weights_;
  const Tensor logits = batch.scratch.columns(0, scratch_width());
  batch.matmul(MatmulArgs{stream.sum(), w.projection, logits});
  batch.backend.sinkhorn_read({.streams = stream.sum(),
                               .logits = logits,
                               .shifts = *w.shifts,
                               .scales = *w.scales,
                               .iterations = settings_.iterations,
                               .epsilon = settings_.epsilon,
                               .norm_epsilon = w.norm.epsilon,
                               .mixing = stream.mixing,
                               .out = out});
  w.norm.apply(batch.backend, out);
}

void SinkhornHyperConnection::add(Backend& backend, const ResidualStream& stream, Tensor update) const {
  backend.sinkhorn_add(update, stream.mixing, stream.sum());
}

// A norm of the sum is that of the mean, once its epsilon is scaled to match.
void StreamMean::read(const Batch& batch, const ResidualStream& stream, Tensor out) const {
  const std::size_t streams = stream.width / out.cols;
  batch.backend.assign(stream.sum().part(0, streams), out);
  for (std::size_t i = 1; i < streams; ++i) batch.backend.add(stream.sum().part(i, streams), out);
  Norm{norm_.weight, norm_.epsilon * static_cast<float>(streams * streams)}.apply(batch.backend, out);
}

}  // namespace sluice
