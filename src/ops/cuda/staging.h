#pragma once

#include "ops/cuda/device.h"

namespace sluice::cuda {

// Takes small inputs to the card: tokens, lengths, addresses. The same run of sizes gets the same places.
class Staging {
 public:
  explicit Staging(Device& device) : device_(device) {}

  // Returns where the bytes will be after send(). What was sent before must have arrived.
  void* add(std::span<const std::byte> bytes);
  // Starts the copies, and frees the places for others.
  void send();

 private:
  struct Chunk {
    Buffer device;
    Owned<std::byte*, cudaFreeHost> pinned;
    std::size_t used = 0;
  };

  Device& device_;
  std::vector<Chunk> chunks_;
};

}  // namespace sluice::cuda
