#pragma once

#include "layers/sublayer.h"

namespace sluice {

// How a sublayer, or the head, takes its input from the residual stream.
struct StreamRead {
  Norm norm;
  const Tensor* score = nullptr;  // with attention residuals: rates the entries, which are then mixed
};

// What a batch's tokens carry from sublayer to sublayer: a running sum and, with attention residuals,
// the earlier sums that were banked. It lives for one pass.
class ResidualStream {
 public:
  // `entries` has room for all banked sums and the running one, each `width` wide.
  ResidualStream(Backend& backend, Tensor entries, std::size_t width, std::size_t banked)
      : backend_(backend), entries_(entries), width_(width), banked_(banked) {}

  // The banked sums, and then the running one.
  Tensor carried() const { return entries_.columns(0, (banked_ + 1) * width_); }
  Tensor sum() const { return entries_.columns(banked_ * width_, width_); }

  void read(const StreamRead& how, Tensor out) const {
    if (how.score == nullptr) return backend_.rms_norm(sum(), *how.norm.gain, how.norm.epsilon, out);
    backend_.mix_residuals({carried(), *how.score, *how.norm.gain, how.norm.epsilon, out});
  }

  void add(Tensor update) const { backend_.add(update, sum()); }

  // Drops all tokens but these, which are in ascending order.
  void keep(std::span<const std::size_t> rows) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] != i) backend_.assign(entries_.slice(rows[i], 1), entries_.slice(i, 1));
    }
    entries_ = entries_.slice(0, rows.size());
  }

  // Sets the running sum aside, and starts a new one from `update`.
  void bank_and_start(Tensor update) {
    ++banked_;
    backend_.assign(update, sum());
  }

 private:
  Backend& backend_;
  Tensor entries_;
  std::size_t width_;
  std::size_t banked_;
};

}  // namespace sluice
