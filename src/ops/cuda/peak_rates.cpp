#include <algorithm>

#include "ops/cuda/cuda_backend.h"
#include "ops/cuda/kernels.h"
#include "ops/cuda/queue.h"

namespace sluice {
namespace {

// Returns the best rate of start(size), in units of size per second. The size doubles, up to `most`, until a
// run is long enough to hide the launch overhead.
template <class Start>
double best_rate(cuda::Queue& queue, std::size_t size, std::size_t most, Start start) {
  constexpr double kLongEnough = 0.02;
  double best = 0;
  for (int runs = 0; runs < 5;) {
    const Stopwatch stopwatch;
    start(size);
    queue.wait();
    const double seconds = stopwatch.seconds();
    best = std::max(best, static_cast<double>(size) / seconds);
    if (seconds < kLongEnough && 2 * size <= most) {
      size *= 2;
    } else {
      ++runs;
    }
  }
  return best;
}

}  // namespace

PeakRates measure_cuda_peak_rates(const CudaOptions& options) {
  cuda::Queue queue(options.gpu);
  const std::size_t blocks = 8 * queue.device().multiprocessors();
  // Unified memory is slower, so less of it hides the launch, and other programs may need it.
  const std::uint64_t enough = std::uint64_t{queue.device().has_unified_memory() ? 512U : 4096U} << 20;
  const std::size_t bytes = std::bit_floor(std::min(queue.device().free_bytes() / 4, enough));
  const Buffer memory = queue.allocate(bytes);
  auto* zeros = memory.address().as<std::uint32_t>();
  // Always read the whole buffer, since a part might fit in the GPU's cache.
  const double reads = best_rate(
      queue, bytes, bytes, [&](std::size_t size) { queue.add(cuda::read_all(zeros, size, blocks, zeros)); });
  const double rounds = best_rate(
      queue, 1, SIZE_MAX / 2, [&](std::size_t size) { queue.add(cuda::multiply_bare(size, blocks, zeros)); });
  const cuda::PinnedMemory pinned(std::min<std::size_t>(bytes, std::size_t{128} << 20));
  const double copies = best_rate(queue, pinned.bytes(), pinned.bytes(), [&](std::size_t size) {
    queue.device().start_copy(pinned.address().as<void>(), zeros, size, cudaMemcpyHostToDevice,
                              queue.device().stream());
  });
  return {reads, rounds * static_cast<double>(blocks * cuda::kBareMultiplyAdds), copies};
}

}  // namespace sluice
