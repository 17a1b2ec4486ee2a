#pragma once

#include "layers/sublayer.h"

namespace sluice {

// The weights with which a sublayer reads several residual streams and writes to them.
struct HyperConnection {
  // A low-rank projection of the normalized streams gives each of their values a gate.
  const Matrix* down = nullptr;
  const Matrix* up = nullptr;
  const Matrix* inject = nullptr;  // gives each stream its share of the output; the LM head has none
};

// How a sublayer, or the LM head, takes its input from the residual stream.
struct ResidualRead {
  Norm norm;
  const Tensor* attention_query = nullptr;  // with attention residuals, it scores the stream's entries
  HyperConnection hyper = {};

  // The scratch that ResidualStream::read() needs.
  Widths<3> widths() const { return {{rows_of(hyper.up), rows_of(hyper.down), rows_of(hyper.up)}}; }
};

// What a batch's tokens carry from sublayer to sublayer during one forward pass. That is a running sum and,
// with Kimi K3's attention residuals, the sums of the earlier blocks of layers. With hyper-connections, a sum
// is several streams side by side.
class ResidualStream {
 public:
  // `entries` has room for all the sums, each `width` wide. The first `closed` are those of earlier blocks.
  // `injections` has a column for each stream, and lasts from read() to add().
  ResidualStream(Backend& backend, Tensor entries, std::size_t width, std::size_t closed, Tensor injections)
      : backend_(backend), entries_(entries), width_(width), closed_(closed), injections_(injections) {}

  // The sums of the earlier blocks, and then the running one.
  Tensor live_entries() const { return entries_.columns(0, (closed_ + 1) * width_); }
  Tensor sum() const { return entries_.columns(closed_ * width_, width_); }

  // It may overwrite the batch's scratch.
  void read(const Batch& batch, const ResidualRead& how, Tensor out) const;
  // Adds the output of the sublayer that has just read.
  void add(const ResidualRead& how, Tensor update) const;
  // Closes the running sum, and starts the next block's from `update`.
  void start_block(Tensor update);
  // Drops all tokens but those in `rows`, which is in ascending order.
  void keep(std::span<const std::size_t> rows);

 private:
  Backend& backend_;
  Tensor entries_;
  std::size_t width_;
  std::size_t closed_;
  Tensor injections_;
};

}  // namespace sluice
