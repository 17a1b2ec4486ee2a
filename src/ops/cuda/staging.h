#pragma once

#include "ops/cuda/device.h"

namespace sluice::cuda {

// Copies small inputs, such as tokens, lengths and addresses, to the GPU. The same sequence of sizes always
// gets the same addresses.
class Staging {
 public:
  explicit Staging(Device& device) : device_(device) {}

  // Returns where the bytes will be after send(). What was sent before must have arrived.
  void* add(std::span<const std::byte> bytes);
  // Allocates room for so many bytes, so that add() seldom has to.
  void reserve(std::size_t bytes);
  // Starts the copies, and frees the staging addresses for reuse.
  void send();

 private:
  struct Chunk {
    Buffer device;
    PinnedMemory pinned;
    std::size_t used = 0;
  };

  Device& device_;
  std::vector<Chunk> chunks_;
};

}  // namespace sluice::cuda
