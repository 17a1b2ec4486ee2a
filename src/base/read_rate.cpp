#include "base/read_rate.h"

#include <algorithm>
#include <cstring>

#include "base/memory.h"
#include "base/numeric.h"
#include "base/system.h"
#include "base/thread_pool.h"

namespace sluice {
namespace {

constexpr std::size_t kLine = 64;

// Touches every cache line, in kStreams runs side by side: some processors fetch faster that way, and others
// with a prefetch kAhead bytes ahead.
template <std::size_t kStreams, std::size_t kAhead = 0>
void read_lines(const std::byte* data, std::size_t bytes) {
  const std::size_t run = bytes / kStreams / kLine * kLine;
  std::uint64_t sum = 0;
  for (std::size_t at = 0; at < run; at += kLine) {
#pragma GCC unroll 8
    for (std::size_t stream = 0; stream < kStreams; ++stream) {
      if (kAhead != 0) __builtin_prefetch(data + stream * run + at + kAhead);
      sum += load_unaligned<std::uint64_t>(data + stream * run + at);
    }
  }
  asm volatile("" : : "r"(sum));
}

}  // namespace

double measure_read_rate(std::size_t thread_count, std::uint64_t memory) {
  ThreadPool pool(thread_count);
  const std::size_t threads = pool.size();
  constexpr std::size_t kFarBeyondCaches = std::size_t{2} << 30;
  constexpr int kRuns = 5;
  const std::size_t share = round_up(
      std::min<std::size_t>(kFarBeyondCaches, std::min(memory, usable_memory_bytes()) / 4) / threads, kLine);
  const Pages pages(share * threads, Pages::Size::kHuge);
  pool.run(threads, [&](std::size_t task, std::size_t /*thread*/) {
    std::memset(pages.data() + task * share, 1, share);
  });

  double best = 0;
  for (const auto read : {read_lines<1>, read_lines<2>, read_lines<4>, read_lines<8>, read_lines<1, 4096>,
                          read_lines<4, 1024>}) {
    for (int run = 0; run < kRuns; ++run) {
      const Stopwatch stopwatch;
      pool.run(threads,
               [&](std::size_t task, std::size_t /*thread*/) { read(pages.data() + task * share, share); });
      best = std::max(best, static_cast<double>(pages.size()) / stopwatch.seconds());
    }
  }
  return best;
}

}  // namespace sluice
