// The thin vector layer under the kernels. Each instruction set's header supplies:
//
//   kRegisters, fma
//   exact_fma                                          rounds once, which fma may not on every processor
//   pin(vector)                                        keeps the compiler from reordering its sums
//   load_int8, load_uint16, load_f16, store_int8       one narrow value for each lane
//   widen_bytes                                        two for each lane, as Shorts
//   look_up(table, nibbles)                            each byte through a 16-byte table
//   gather(table, indices)                             a word for each lane; may over-read 3 words each way
//   load_repeated<kBytes>                              where a vector is wider than 16 bytes
//   add_short_products(sums, a, b), total_of(sums)     sums of products of the two shorts in each lane;
//                                                      kHeldShortSums of ShortSums fit in the registers
//   add_byte_products(sums, unsigned, signed)          the same for the four bytes in each lane; if
//                                                      kSumsPairsInShorts, two neighbors' must fit a short
//   dots<kMaxCode, kCount>(sums, codes, activations)   adds to each sums[i], in each lane, the products of
//       the bytes codes(i, quad) with the bytes activations(i, quad), from -127 to 127, for kCount quads.
//       Codes are unsigned unless kSignedCodes. Exact for kMaxCode up to kLargestCode. The sums advance
//       side by side, which hides their latency.
//
// Kernels must not leave a shared inline function uninlined, since the linker could pick that copy,
// with its wider instructions, for the whole program. A test checks the object files for this.
#pragma once

#include "ops/arithmetic.h"
#include SLUICE_ISA_HEADER

namespace sluice::cpu::SLUICE_ISA {

inline constexpr float kInfinity = __builtin_inff();

constexpr std::size_t smaller(std::size_t a, std::size_t b) { return a < b ? a : b; }

// Lanes from `count` on are zero.
inline Floats load_first(const float* at, std::size_t count) {
  if (count >= kLanes) return load(at);
  Floats vector{};
  std::memcpy(&vector, at, count * sizeof(float));
  return vector;
}

inline void store_first(Floats vector, float* at, std::size_t count) {
  if (count >= kLanes) return store(vector, at);
  std::memcpy(at, &vector, count * sizeof(float));
}

#if SLUICE_VECTOR_BYTES == 16
template <std::size_t kBytes>
Words load_repeated(const void* at) = delete;

template <class Index>
[[gnu::always_inline]] inline Words gather(const std::uint32_t* table, const Index* indices) {
  return Words{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}
#endif

inline Floats load_bf16(const void* at) { return Floats(load_uint16(at) << 16); }

template <class Vector>
Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

// Combines the lanes pairwise, in a fixed order, and leaves the result in all of them.
template <std::size_t kDistance = kLanes / 2, class Vector, class Combine, std::size_t... kLane>
Vector fold(Vector vector, Combine combine, std::index_sequence<kLane...> lanes) {
  vector = combine(vector, __builtin_shufflevector(vector, vector, (kLane ^ kDistance)...));
  if constexpr (kDistance > 1) return fold<kDistance / 2>(vector, combine, lanes);
  return vector;
}

template <class Vector>
auto sum_of(Vector vector) {
  return fold(
      vector, [](Vector a, Vector b) { return a + b; }, std::make_index_sequence<kLanes>())[0];
}

inline std::int32_t largest_of(Ints vector) {
  return fold(
      vector, [](Ints a, Ints b) { return larger(a, b); }, std::make_index_sequence<kLanes>())[0];
}

using arithmetic::kRounder;

inline Ints nearest_ints(Floats values) { return Ints(Words(values + kRounder) - Words(repeat(kRounder))); }

struct Vectors {
  using Floats = SLUICE_ISA::Floats;
  using Words = SLUICE_ISA::Words;
  static Floats fma(Floats a, Floats b, Floats c) { return exact_fma(a, b, c); }
};
using Arithmetic = arithmetic::Functions<Vectors>;

inline Floats exp(Floats x) { return Arithmetic::exp(x); }
inline Floats sigmoid(Floats x) { return Arithmetic::sigmoid(x); }
inline Floats silu(Floats x) { return x / (1.0F + exp(-x)); }

// max(x, 0) + ln(1 + e) for e = exp(-|x|), by the series of 2 atanh(e / (2 + e)).
inline Floats softplus(Floats x) {
  const Floats e = exp(Floats(Words(x) | 0x80000000U));
  const Floats ratio = e / (2.0F + e);
  constexpr float kOddTerms[] = {2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2};
  Floats series = repeat(2.0F / 15);
  SLUICE_UNROLL for (const float term : kOddTerms) series = fma(series, ratio * ratio, repeat(term));
  return fma(series, ratio, larger(x, Floats{}));
}

inline float dot_floats(const float* a, const float* b, std::size_t count) {
  Floats sum{};
  for (std::size_t i = 0; i < count; i += kLanes) {
    sum = fma(load_first(a + i, count - i), load_first(b + i, count - i), sum);
  }
  return sum_of(sum);
}

inline float inverse_rms(const float* values, std::size_t count, float epsilon) {
  return 1 / __builtin_sqrtf(dot_floats(values, values, count) / static_cast<float>(count) + epsilon);
}

}  // namespace sluice::cpu::SLUICE_ISA
