// The shim must show the faults that it is there to show.
#include <gtest/gtest.h>

#include "ops/cuda/kernels/common.cuh"
#include "ops/cuda/queue.h"

namespace sluice::cuda {
namespace {

struct Probe {
  int* out;
  std::size_t setting;
};

// Each thread passes its number to one of the other warp.
__global__ void pass_on(Probe probe) {
  shared_memory<int>()[thread_index()] = thread_index();
  if (probe.setting != 0) __syncthreads();
  probe.out[thread_index()] = shared_memory<int>()[thread_index() ^ kLanes];
}

__global__ void part_ways(Probe /*probe*/) {
  if (lane() != 0) sum_lanes(1);
}

__global__ void write_at(Probe probe) { probe.out[probe.setting] = 1; }
__global__ void read_from(Probe probe) { load<int>(probe.out); }

class Shim : public testing::Test {
 protected:
  using Results = std::array<int, 2 * kLanes>;

  Shim() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  int* on_card() const { return memory.address().as<int>(); }

  template <auto kKernel>
  Results run(const Probe& probe) {
    Results results;
    queue.add({entry<kKernel>(), {}, results.size(), sizeof(results), probe});
    queue.copy(on_card(), results.data(), sizeof(results), cudaMemcpyDeviceToHost);
    return results;
  }

  Queue queue{0};
  Buffer memory = queue.allocate(sizeof(Results));
};

TEST_F(Shim, AMissingBarrierShows) {
  const Results right = run<pass_on>({on_card(), 1});
  for (int i = 0; i < 2 * kLanes; ++i) ASSERT_EQ(right[i], i ^ kLanes);
  const Results once = run<pass_on>({on_card(), 0});
  EXPECT_NE(once, right);
  EXPECT_NE(run<pass_on>({on_card(), 0}), once);
}

TEST_F(Shim, FaultsEndTheProgram) {
  int on_host = 0;
  EXPECT_DEATH(*static_cast<volatile int*>(on_card()) = 1, "");
  EXPECT_DEATH(run<read_from>({&on_host, 0}), "the host's memory");
  EXPECT_DEATH(run<read_from>({(memory.address() + 2).as<int>(), 0}), "misaligned");
  EXPECT_DEATH(run<part_ways>({}), "wait for different things");
  const auto overrun = [&] {
    run<write_at>({on_card(), Results().size()});
    memory = {};
    queue.wait();
  };
  EXPECT_DEATH(overrun(), "past the end|use-after-poison");
}

TEST_F(Shim, AGraphKeepsTheArgumentsOfItsCapture) {
  Probe probe{on_card(), 3};
  void* arguments = &probe;
  cudaStream_t stream = queue.device().stream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin");
  check(cudaLaunchKernel(entry<write_at>(), dim3(), dim3(kLanes), &arguments, 0, stream), "launch");
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
  check(cudaStreamEndCapture(stream, &graph), "end");
  check(cudaGraphInstantiate(&ready, graph, 0), "instantiate");
  probe.setting = 4;
  EXPECT_EQ(run<read_from>(probe), Results());
  check(cudaGraphLaunch(ready, stream), "replay");
  EXPECT_EQ(run<read_from>(probe), (Results{0, 0, 0, 1}));
  cudaGraphExecDestroy(ready);
  cudaGraphDestroy(graph);
}

}  // namespace
}  // namespace sluice::cuda
