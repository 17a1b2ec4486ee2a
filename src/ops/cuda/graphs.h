#pragma once

#include <unordered_map>

#include "ops/cuda/device.h"
#include "ops/cuda/launch.h"

namespace sluice::cuda {

// Launches one kernel at once.
void launch_now(const Launch& launch, Device& device);

// A sequence of kernel launches. Equal programs have the same effect, given the same memory contents.
class Program {
 public:
  void add(const Launch& launch);
  void clear();
  void launch_each(cudaStream_t stream) const;

  std::size_t launches() const { return launches_; }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
  std::size_t launches_ = 0;
};

// Runs programs, and uses a CUDA graph for any program that it has seen before. A graph is keyed by all the
// bytes of its program, so it cannot be stale. Decoding ends up with one graph for each batch size.
class Graphs {
 public:
  // The maximum total number of launches in the cached programs, which bounds the driver's memory for them.
  static constexpr std::size_t kMaxLaunches = std::size_t{1} << 15;
  // A program with fewer launches than this runs just as fast without a graph.
  static constexpr std::size_t kMinLaunches = 4;

  void run(const Program& program, Device& device);

 private:
  struct Entry {
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph;  // null until its second run
    std::size_t launches = 0;
    std::uint64_t last_run = 0;
  };

  void make_room(std::size_t launches);
  // Returns null for a program that is new, or for whose graph there is no memory.
  cudaGraphExec_t graph_for(const Program& program, cudaStream_t stream);

  std::unordered_map<std::string, Entry> entries_;
  std::size_t launches_ = 0;
  std::uint64_t runs_ = 0;
};

}  // namespace sluice::cuda
