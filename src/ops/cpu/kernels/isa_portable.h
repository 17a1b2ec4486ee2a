// The vector layer's primitives in the compiler's own vector types, for any little-endian processor.
#pragma once

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "ops/cpu/kernels/vector_types.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr std::size_t kRegisters = 16;

// Rounds twice, which is far quicker without the instruction.
inline Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

#ifdef __x86_64__
// This stays out of line, so that its calls do not push the kernels' values out of their registers.
[[gnu::noinline, gnu::cold]]
#endif
inline Floats
fma_by_lanes(Floats a, Floats b, Floats c) {
  for (std::size_t i = 0; i < kLanes; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

inline Floats exact_fma(Floats a, Floats b, Floats c) {
#ifdef __x86_64__
  // The product is exact in doubles. Rounding their sum again can go wrong only if it lies halfway between
  // two floats, so only then is the library called.
  const __m128d low = _mm_cvtps_pd(a) * _mm_cvtps_pd(b) + _mm_cvtps_pd(c);
  const __m128d high = _mm_cvtps_pd(_mm_movehl_ps(a, a)) * _mm_cvtps_pd(_mm_movehl_ps(b, b)) +
                       _mm_cvtps_pd(_mm_movehl_ps(c, c));
  const auto last_bits =
      Words(_mm_shuffle_ps(_mm_castpd_ps(low), _mm_castpd_ps(high), _MM_SHUFFLE(2, 0, 2, 0)));
  if (_mm_movemask_ps(Floats((last_bits << 3) == 0x80000000U)) == 0)
    return _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
#endif
  return fma_by_lanes(a, b, c);
}

template <class Vector>
void pin(Vector& /*vector*/) {}

using LaneBytes = std::int8_t __attribute__((vector_size(kLanes)));
using LaneHalves = std::uint16_t __attribute__((vector_size(2 * kLanes)));

inline Ints load_int8(const void* at) { return __builtin_convertvector(load<LaneBytes>(at), Ints); }
inline Shorts widen_bytes(const void* at) {
  using Bytes = std::int8_t __attribute__((vector_size(2 * kLanes)));
  return __builtin_convertvector(load<Bytes>(at), Shorts);
}
inline Words load_uint16(const void* at) { return __builtin_convertvector(load<LaneHalves>(at), Words); }

inline Floats load_f16(const void* at) {
  const Words bits = load_uint16(at);
  const Ints magnitude = Ints(bits & 0x7FFFU);
  const Ints normal = (magnitude << 13) + ((127 - 15) << 23);
  const Ints finite = magnitude < 0x400 ? Ints(to_floats(magnitude) * 0x1p-24F) : normal;
  return Floats(Words(magnitude >= 0x7C00 ? normal | 0x7F800000 : finite) | (bits & 0x8000U) << 16);
}
inline void store_int8(Ints values, void* at) { store(__builtin_convertvector(values, LaneBytes), at); }

inline Words look_up(const std::uint8_t* table, Words nibbles) {
  std::uint8_t bytes[sizeof(Words)];
  store(nibbles, bytes);
  for (std::uint8_t& byte : bytes) byte = table[byte];
  return load<Words>(bytes);
}

inline Shorts multiply_pairs(Words codes, Words activations) {
  const Shorts even = Shorts(codes & 0x00FF00FFU) * (Shorts(activations << 8) >> 8);
  return even + Shorts((codes >> 8) & 0x00FF00FFU) * (Shorts(activations) >> 8);
}
inline Ints add_pairs(Shorts sums) { return (Ints(Words(sums) << 16) >> 16) + (Ints(sums) >> 16); }

inline constexpr std::size_t kHeldShortSums = 8;

using ShortSums = Ints;

inline ShortSums add_short_products(ShortSums sums, Words a, Words b) {
  return sums + (Ints(a << 16) >> 16) * (Ints(b << 16) >> 16) + (Ints(a) >> 16) * (Ints(b) >> 16);
}
inline Ints total_of(ShortSums sums) { return sums; }

}  // namespace sluice::cpu::SLUICE_ISA

#include "ops/cpu/kernels/dot_by_pairs.h"
