#include "ops/cuda/graphs.h"

#include <algorithm>

#include "base/numeric.h"

namespace sluice::cuda {
namespace {

// Returns null if the GPU has no memory for the graph.
Owned<cudaGraphExec_t, cudaGraphExecDestroy> capture(const Program& program, cudaStream_t stream) {
  // Other threads may be saving state meanwhile.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  std::exception_ptr failure;
  try {
    program.launch_each(stream);
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  if (failure) std::rethrow_exception(failure);
  check(ended, "cudaStreamEndCapture");
  cudaGraphExec_t ready = nullptr;
  const cudaError_t result = cudaGraphInstantiate(&ready, graph.get(), 0);
  if (result == cudaErrorMemoryAllocation) return nullptr;
  check(result, "cudaGraphInstantiate");
  return Owned<cudaGraphExec_t, cudaGraphExecDestroy>(ready);
}

bool is_empty(const Grid& grid) { return grid.x == 0 || grid.y == 0 || grid.z == 0; }

void launch_kernel(const Launch::Header& header, const char* arguments, cudaStream_t stream) {
  const auto narrow = [](std::size_t count) { return static_cast<unsigned>(count); };
  const Grid& grid = header.grid;
  void* only = const_cast<char*>(arguments);
  check(cudaLaunchKernel(header.kernel, dim3(narrow(grid.x), narrow(grid.y), narrow(grid.z)),
                         dim3(narrow(header.threads)), &only, header.shared_bytes, stream),
        "cudaLaunchKernel");
}

}  // namespace

void launch_now(const Launch& launch, Device& device) {
  if (is_empty(launch.header.grid)) return;
  launch_kernel(launch.header, launch.arguments.data(), device.stream());
  ++device.counts().kernels;
  ++device.counts().launches;
}

void Program::add(const Launch& launch) {
  if (is_empty(launch.header.grid)) return;
  bytes_.append(reinterpret_cast<const char*>(&launch.header), sizeof(launch.header));
  bytes_.append(launch.arguments.data(), launch.header.argument_bytes);
  ++launches_;
}

void Program::clear() {
  bytes_.clear();
  launches_ = 0;
}

void Program::launch_each(cudaStream_t stream) const {
  for (const char* at = bytes_.data(); at != bytes_.data() + bytes_.size();) {
    const auto header = load_unaligned<Launch::Header>(at);
    launch_kernel(header, at + sizeof(header), stream);
    at += sizeof(header) + header.argument_bytes;
  }
}

void Graphs::make_room(std::size_t launches) {
  while (!entries_.empty() && launches_ + launches > kMaxLaunches) {
    const auto oldest =
        std::ranges::min_element(entries_, {}, [](const auto& each) { return each.second.last_run; });
    launches_ -= oldest->second.launches;
    entries_.erase(oldest);
  }
}

cudaGraphExec_t Graphs::graph_for(const Program& program, cudaStream_t stream) {
  const auto found = entries_.find(program.bytes());
  if (found == entries_.end()) {
    make_room(program.launches());
    entries_.emplace(program.bytes(), Entry{nullptr, program.launches(), ++runs_});
    launches_ += program.launches();
    return nullptr;
  }
  Entry& entry = found->second;
  if (!entry.graph) entry.graph = capture(program, stream);
  entry.last_run = ++runs_;
  return entry.graph.get();
}

void Graphs::run(const Program& program, Device& device) {
  cudaStream_t stream = device.stream();
  device.counts().kernels += program.launches();
  cudaGraphExec_t graph = program.launches() < kMinLaunches ? nullptr : graph_for(program, stream);
  if (graph == nullptr) {
    device.counts().launches += program.launches();
    return program.launch_each(stream);
  }
  check(cudaGraphLaunch(graph, stream), "cudaGraphLaunch");
  ++device.counts().launches;
}

}  // namespace sluice::cuda
