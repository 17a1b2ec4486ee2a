// The vector layer's primitives on AVX-512, but for the integer products.
#pragma once

#include "ops/cpu/kernels/intrinsics.h"
#include "ops/cpu/kernels/vector_types.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr std::size_t kRegisters = 32;

inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

inline Ints load_int8(const void* at) {
  return Ints(_mm512_cvtepi8_epi32(_mm_loadu_si128(static_cast<const __m128i*>(at))));
}
inline Shorts widen_bytes(const void* at) {
  return Shorts(_mm512_cvtepi8_epi16(_mm256_loadu_si256(static_cast<const __m256i*>(at))));
}
inline Words load_uint16(const void* at) {
  return Words(_mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(at))));
}
inline Floats load_f16(const void* at) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(at)));
}
inline void store_int8(Ints values, void* at) {
  _mm_storeu_si128(static_cast<__m128i*>(at), _mm512_cvtepi32_epi8(__m512i(values)));
}

inline Words look_up(const std::uint8_t* table, Words nibbles) {
  const __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  return Words(_mm512_shuffle_epi8(entries, __m512i(nibbles)));
}

inline constexpr std::size_t kHeldShortSums = 16;

}  // namespace sluice::cpu::SLUICE_ISA
