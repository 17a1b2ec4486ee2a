// The fragments' layouts are those of the PTX manual's section on mma.
#include "cuda/shim/tensor_cores.h"

#include <cmath>

#include "base/numeric.h"
#include "cuda/shim/emulator.h"

namespace sluice::emulator {
namespace {

using cuda::Word;

// kRun values share a word. Sums are exact until `narrow`.
template <class Sum, class Wide, int kRun, class ReadA, class ReadB, class Narrow>
void multiply(const LaneData& lanes, ReadA read_a, ReadB read_b, Narrow narrow) {
  constexpr int kDepth = 8 * kRun;
  constexpr int kBits = 32 / kRun;
  Wide a[16][kDepth];
  Wide b[kDepth][8];
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<const Fragments<Sum>*>(lanes[lane]);
    for (int i = 0; i < kRun; ++i) {
      const int k = lane % 4 * kRun + i;
      for (int r = 0; r < 4; ++r)
        a[lane / 4 + 8 * (r % 2)][k + r / 2 * kDepth / 2] = read_a(own.a[r] >> kBits * i);
      for (int r = 0; r < 2; ++r) b[k + r * kDepth / 2][lane / 4] = read_b(own.b[r] >> kBits * i);
    }
  }
  if (settings().multiplies_wrongly) std::swap(a[0], a[8]);
  for (int row = 0; row < 16; ++row) {
    Wide sums[8] = {};
    for (int k = 0; k < kDepth; ++k) {
#pragma omp simd
      for (int col = 0; col < 8; ++col) sums[col] += a[row][k] * b[k][col];
    }
    for (int col = 0; col < 8; ++col) {
      Sum& c = static_cast<Fragments<Sum>*>(lanes[row % 8 * 4 + col / 2])->c[row / 8 * 2 + col % 2];
      c = narrow(sums[col] + c);
    }
  }
}

// Tensor cores do not round to the nearest.
float toward_zero(double value) {
  const auto nearest = static_cast<float>(value);
  const bool is_beyond = std::abs(nearest) > std::abs(value) && std::isfinite(nearest);
  return std::bit_cast<float>(std::bit_cast<Word>(nearest) - (is_beyond ? 1 : 0));
}

}  // namespace

void multiply_bytes(const LaneData& lanes) {
  multiply<int, int, 4>(
      lanes, [](Word bits) { return static_cast<int>(bits & 0xFF); },
      [](Word bits) { return static_cast<int>((bits & 0xFF) ^ 0x80) - 0x80; }, [](int sum) { return sum; });
}

void multiply_f16(const LaneData& lanes) {
  const auto read = [](Word bits) { return f16_to_float(static_cast<std::uint16_t>(bits)); };
  multiply<float, double, 2>(lanes, read, read, toward_zero);
}

void multiply_bf16(const LaneData& lanes) {
  const auto read = [](Word bits) { return bf16_to_float(static_cast<std::uint16_t>(bits)); };
  multiply<float, double, 2>(lanes, read, read, toward_zero);
}

}  // namespace sluice::emulator
