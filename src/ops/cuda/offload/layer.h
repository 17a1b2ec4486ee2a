#pragma once

#include "ops/cuda/device.h"
#include "ops/cuda/kernels.h"
#include "ops/offload_host.h"

namespace sluice::cuda {

// One layer's experts in main memory.
class OffloadedLayer {
 public:
  OffloadedLayer(const ExpertProvider& provider, const OffloadHost& host, const Gpu& gpu);

  const ExpertProvider& provider() const { return provider_; }
  std::size_t count() const { return bytes_.size(); }
  // Whether the GPU would compute the host's bits. If not, the host computes the whole layer every time.
  bool is_movable() const { return is_movable_; }
  // Returns the size of an expert's copy, or 0 if this machine does not hold the expert.
  std::size_t bytes(std::size_t expert) const { return bytes_[expert]; }
  std::size_t largest_bytes() const { return std::ranges::max(bytes_); }
  // Returns the multiply-adds that an expert takes for one token.
  std::size_t weights(std::size_t expert) const;

  // A stretch of main memory, and where on the GPU it goes.
  struct Run {
    std::span<const std::byte> from;
    Address to;
  };
  // Adds what must be copied for the expert to lie at `to`. A stretch that continues the last one joins it.
  void list_runs(std::size_t expert, Address to, std::vector<Run>& runs) const;

 private:
  const ExpertProvider& provider_;
  const OffloadHost& host_;
  std::vector<std::size_t> bytes_;
  bool is_movable_ = true;
};

void start_runs(std::span<const OffloadedLayer::Run> runs, const Device& device, cudaStream_t stream);

}  // namespace sluice::cuda
