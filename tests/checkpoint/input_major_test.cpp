#include "checkpoint/input_major.h"

#include <random>

#include "base/thread_pool.h"
#include "support/support.h"

namespace sluice {
namespace {

// The small checkpoints of the other tests fit in one band.
TEST(InputMajorThreads, AnyRunOfRowsIsTransposedAcrossBandsAndMatrices) {
  constexpr std::size_t kMatrices = 3;
  constexpr std::size_t kRows = 150;
  constexpr std::size_t kLines = 7;
  std::mt19937 random(1);
  std::vector<std::uint8_t> stored(kMatrices * kLines * kRows);
  for (std::uint8_t& byte : stored) byte = static_cast<std::uint8_t>(random());
  const InputMajorTensor tensor{
      {memory_source(stored), 0, stored.size()},
      kLines,
      8,
      kLines,
      [](const Strip& strip, std::size_t first, std::size_t count, std::uint8_t* out) {
        for (std::size_t i = 0; i < count * kLines; ++i) out[i] = strip.line(i % kLines)[first + i / kLines];
      }};
  const std::array<ByteRange, 3> ranges =
      row_major({kMatrices, kRows, {tensor, tensor, tensor}, [](std::size_t /*matrix*/) {}, 40 * kLines});

  ThreadPool(4).run(400, [&](std::size_t seed, std::size_t /*thread*/) {
    std::mt19937 own(seed);
    const std::size_t first = own() % (kMatrices * kRows);
    std::vector<std::uint8_t> out((1 + own() % (kMatrices * kRows - first)) * kLines);
    ranges.at(seed % 3).source->read(first * kLines, out);
    for (std::size_t i = 0; i < out.size(); ++i) {
      const std::size_t row = first + i / kLines;
      ASSERT_EQ(out[i], stored[(row / kRows * kLines + i % kLines) * kRows + row % kRows]) << seed;
    }
  });
}

}  // namespace
}  // namespace sluice
