// The vector layer's primitives on AVX2 with FMA and F16C, except for the integer dot products.
#pragma once

#include "ops/cpu/kernels/intrinsics.h"
#include "ops/cpu/kernels/vector_types.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr std::size_t kRegisters = 16;

inline Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats exact_fma(Floats a, Floats b, Floats c) { return fma(a, b, c); }

inline Ints load_int8(const void* at) {
  return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(at))));
}
inline Shorts widen_bytes(const void* at) {
  return Shorts(_mm256_cvtepi8_epi16(_mm_loadu_si128(static_cast<const __m128i*>(at))));
}
inline Words load_uint16(const void* at) {
  return Words(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(at))));
}
inline Floats load_f16(const void* at) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(at)));
}
inline void store_int8(Ints values, void* at) {
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)), _mm256_extracti128_si256(__m256i(values), 1));
  _mm_storel_epi64(static_cast<__m128i*>(at), _mm_packs_epi16(shorts, shorts));
}

inline Words look_up(const std::uint8_t* table, Words nibbles) {
  const __m256i entries =
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  return Words(_mm256_shuffle_epi8(entries, __m256i(nibbles)));
}

template <std::size_t kBytes>
Words load_repeated(const void* at) {
  static_assert(kBytes == 16);
  return Words(_mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(at))));
}

template <class Index>
[[gnu::always_inline]] inline Words gather(const std::uint32_t* table, const Index* indices) {
  return Words(gather_eight(table, indices));
}

inline constexpr std::size_t kHeldShortSums = 8;

}  // namespace sluice::cpu::SLUICE_ISA
