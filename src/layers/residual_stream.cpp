#include "layers/residual_stream.h"

namespace sluice {

void ResidualStream::read(const Batch& batch, const ResidualRead& how, Tensor out) const {
  if (how.attention_query != nullptr)
    return backend_.attention_residual(
        {live_entries(), *how.attention_query, *how.norm.weight, how.norm.epsilon, out});
  if (how.hyper.down == nullptr) return how.norm.apply(backend_, sum(), out);

  const auto [normed, middle, gates] = how.widths().carve(batch.scratch);
  how.norm.apply(backend_, sum(), normed);
  batch.matmul(MatmulArgs{normed, how.hyper.down, middle}, MatmulArgs{normed, how.hyper.inject, injections_});
  backend_.silu(1 / static_cast<float>(injections_.cols), middle);
  batch.matmul(MatmulArgs{middle, how.hyper.up, gates});
  backend_.mix_streams(gates, normed, out);
}

void ResidualStream::add(const ResidualRead& how, Tensor update) const {
  if (how.hyper.inject == nullptr) return backend_.add(update, sum());
  backend_.add_to_streams(update, injections_, sum());
}

void ResidualStream::start_block(Tensor update) {
  ++closed_;
  backend_.assign(update, sum());
}

void ResidualStream::keep(std::span<const std::size_t> rows) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] != i) backend_.assign(entries_.slice(rows[i], 1), entries_.slice(i, 1));
  }
  entries_ = entries_.slice(0, rows.size());
  injections_ = injections_.slice(0, rows.size());
}

}  // namespace sluice
