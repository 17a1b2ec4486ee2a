#pragma once

#include <memory>

#include "layers/sublayer.h"

namespace sluice {

// What a batch's tokens carry from sublayer to sublayer during one forward pass. That is a running sum and,
// with attention residuals, the sums of the earlier blocks of layers. With hyper-connections, a sum is
// several streams side by side.
struct ResidualStream {
  Tensor entries;          // has room for all the sums
  std::size_t width = 0;   // of one sum
  std::size_t closed = 0;  // the number of earlier blocks
  Tensor mixing = {};      // what a hyper-connection keeps from its read() to its add()
  Tensor messages = {};    // in looped layers, the sums of the previous pass's blocks

  // The sums of the earlier blocks, and then the running one.
  Tensor live_entries() const { return entries.columns(0, (closed + 1) * width); }
  Tensor sum() const { return entries.columns(closed * width, width); }

  // Closes the running sum, and starts the next block's from `update`.
  void start_block(Backend& backend, Tensor update);
  // Turns the latest sums into messages, and goes back to the sum before them.
  void rewind(Backend& backend);
  // Drops all tokens but those in `rows`, which is in ascending order.
  void keep(Backend& backend, std::span<const std::size_t> rows);
};

// How a sublayer, or the LM head, takes its input from the residual stream, and adds its output to it.
class ResidualConnection {
 public:
  virtual ~ResidualConnection() = default;

  // The number of inputs that read() writes side by side, each as wide as the hidden size.
  virtual std::size_t inputs() const { return 1; }
  // The columns of the batch's scratch that read() overwrites.
  virtual std::size_t scratch_width() const { return 0; }
  // The columns of ResidualStream::mixing that it uses.
  virtual std::size_t mixing_width() const { return 0; }
  virtual void read(const Batch& batch, const ResidualStream& stream, Tensor out) const = 0;
  // Adds the output of the sublayer that has just read.
  virtual void add(Backend& backend, const ResidualStream& stream, Tensor update) const {
    backend.add(update, stream.sum());
  }
};

using Connection = std::unique_ptr<const ResidualConnection>;

// Returns the plain connection, whose input is a norm of the running sum.
Connection pre_norm(const Norm& norm);

}  // namespace sluice
