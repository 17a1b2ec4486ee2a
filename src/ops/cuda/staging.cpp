#include "ops/cuda/staging.h"

#include <algorithm>
#include <bit>

#include "base/numeric.h"

namespace sluice::cuda {

void* Staging::add(std::span<const std::byte> bytes) {
  constexpr std::size_t kMinChunk = std::size_t{1} << 18;
  const std::size_t size = round_up(bytes.size(), 16);
  auto chunk = std::ranges::find_if(
      chunks_, [&](const Chunk& each) { return each.used + size <= each.device.bytes(); });
  if (chunk == chunks_.end()) {
    reserve(std::max(kMinChunk, std::bit_ceil(size)));
    chunk = std::prev(chunks_.end());
  }
  std::ranges::copy(bytes, chunk->pinned.address().as<std::byte>() + chunk->used);
  return (chunk->device.address() + std::exchange(chunk->used, chunk->used + size)).as<void>();
}

void Staging::reserve(std::size_t bytes) {
  chunks_.push_back({device_.allocate(bytes), PinnedMemory(bytes)});
}

void Staging::send() {
  for (Chunk& chunk : chunks_) {
    device_.start_copy(chunk.pinned.address().as<void>(), chunk.device.address().as<void>(),
                       std::exchange(chunk.used, 0), cudaMemcpyHostToDevice, device_.stream());
  }
}

}  // namespace sluice::cuda
