// What a GPU's backend has beyond the operations.
#pragma once

#include <optional>

#include "base/token.h"
#include "ops/operands.h"

namespace sluice {

class Backend;

// How a memory plan has divided the GPU's memory.
struct GpuLimits {
  // The expert cache takes whatever other allocations leave of `total`, up to `expert_cache`.
  std::uint64_t total = 0;
  std::uint64_t expert_cache = 0;
  std::size_t copy_buffer = 0;  // each of the two through which prefill copies offloaded weights
  std::size_t work = 0;         // Backend::work_bytes(), which is allocated at once
};

// Counts of all that has passed between the host and the GPU.
struct GpuCounters {
  std::uint64_t kernels = 0;
  std::uint64_t launches = 0;  // calls of the host that start a kernel or a whole graph
  std::uint64_t waits = 0;     // times that the host has waited for the GPU
  std::uint64_t bytes_to_gpu = 0;
  std::uint64_t bytes_to_host = 0;
  // Routes to offloaded experts, by what has served them.
  std::uint64_t cached_routes = 0;
  std::uint64_t copied_routes = 0;
  std::uint64_t cpu_routes = 0;
};

class Gpu {
 public:
  // Returns how much memory was free at startup.
  virtual std::uint64_t capacity() const = 0;
  // Whether the GPU works in main memory, so that both draw on one budget.
  virtual bool has_unified_memory() const = 0;
  // Returns the CPU's backend, which loads offloaded weights and computes those that are not on the GPU.
  virtual Backend& host() const = 0;
  // Whether products with such weights have the same bits on the GPU as on the host.
  virtual bool matches_host(const Scheme& scheme) const = 0;

  virtual void set_limits(const GpuLimits& limits) = 0;
  // Takes over layers of experts that the host has loaded into `memory`, in the order of a forward pass. A
  // dense MLP is a layer of one expert. The result must be destroyed before the layers and their memory.
  virtual std::unique_ptr<Buffer::Owner> offload(std::span<const ExpertProvider* const> layers,
                                                 std::span<const Buffer> memory) = 0;

  // Finds the largest values of each row, sums the others at the row's temperature unless that is 0, and
  // waits for all queued operations. The result is valid until the next call.
  virtual std::span<const TopLogits> top_logits(Tensor logits, std::span<const float> temperatures) = 0;

  virtual GpuCounters counters() const = 0;

 protected:
  ~Gpu() = default;
};

}  // namespace sluice
