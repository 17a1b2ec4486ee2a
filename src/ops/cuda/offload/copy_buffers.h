#pragma once

#include <deque>

#include "ops/cuda/expert_driver.h"
#include "ops/cuda/offload/layer.h"

namespace sluice::cuda {

// Copies offloaded experts to the GPU for one use, in waves that each fill one of two buffers. While the GPU
// computes one wave, the next is on the bus. Only wait_for_copies() makes the host wait.
class CopyBuffers {
 public:
  // Allocates the buffers, and so waits.
  CopyBuffers(Queue& queue, std::size_t buffer_bytes);
  ~CopyBuffers();

  std::size_t buffer_bytes() const { return buffers_[0].memory.bytes(); }
  bool has_free_buffer() const { return waves_.size() < buffers_.size(); }
  bool has_waves() const { return !waves_.empty(); }

  // Starts copying as many of the experts as fill a buffer, and returns the others. A buffer must be free.
  std::span<const std::size_t> start(const OffloadedLayer& layer, std::span<const std::size_t> experts);
  // Launches the oldest wave's experts, which have `rows` each, and so frees its buffer. All the waves of
  // earlier operations must have ended on the GPU.
  void compute(ExpertLaunches launches, std::span<const std::size_t> rows);
  // Frees the buffers without computing their waves.
  void drop_waves() { waves_.clear(); }
  void wait_for_copies();
  // Waits for the copies without throwing, for use in destructors.
  void wait_nothrow() const { check_release(cudaStreamSynchronize(stream_.get())); }

 private:
  struct CopyBuffer {
    Buffer memory;
    Event filled;
    Event computed;
  };

  struct Wave {
    CopyBuffer* buffer;
    std::vector<std::pair<std::size_t, Address>> experts;
  };

  Device& device_;
  Stream stream_;
  std::array<CopyBuffer, 2> buffers_;
  PinnedMemory table_{kMaxExperts * sizeof(ExpertCopy)};
  std::deque<Wave> waves_;
  std::size_t started_ = 0;
  std::size_t computed_ = 0;
  std::vector<OffloadedLayer::Run> runs_;
};

}  // namespace sluice::cuda
