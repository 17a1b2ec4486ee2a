// The vector layer's primitives on AVX-512, except for the integer dot products.
#pragma once

#include "ops/cpu/kernels/intrinsics.h"
#include "ops/cpu/kernels/vector_types.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr std::size_t kRegisters = 32;

inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats exact_fma(Floats a, Floats b, Floats c) { return fma(a, b, c); }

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

template <std::size_t kBytes>
Words load_repeated(const void* at) {
  static_assert(kBytes == 16 || kBytes == 32);
  if (kBytes == 16) return Words(_mm512_broadcast_i32x4(_mm_loadu_si128(static_cast<const __m128i*>(at))));
  return Words(_mm512_broadcast_i32x8(_mm256_loadu_si256(static_cast<const __m256i*>(at))));
}

template <class Index>
[[gnu::always_inline]] inline Words gather(const std::uint32_t* table, const Index* indices) {
  return Words(_mm512_inserti32x8(_mm512_castsi256_si512(gather_eight(table, indices)),
                                  gather_eight(table, indices + 8), 1));
}

using Indices = std::uint16_t __attribute__((vector_size(64)));

// 32 bytes, or 16 bytes twice.
template <std::size_t kBytes>
Indices widen_unsigned(const void* at) {
  static_assert(kBytes == 16 || kBytes == 32);
  return Indices(_mm512_cvtepu8_epi16(
      kBytes == 16 ? _mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(at)))
                   : _mm256_loadu_si256(static_cast<const __m256i*>(at))));
}

// Sets out[i] to table[indices[i] % kSize] in each lane.
template <std::size_t kSize, std::size_t kCount>
[[gnu::always_inline]] inline void look_up_shorts(const std::uint16_t* table,
                                                  const Indices (&indices)[kCount], Indices* out) {
  if constexpr (kSize == 64) {
    auto low = load<__m512i>(table);
    auto high = load<__m512i>(table + 32);
    pin(low);
    pin(high);
    SLUICE_UNROLL for (std::size_t i = 0; i < kCount; ++i) out[i] =
        Indices(_mm512_permutex2var_epi16(low, __m512i(indices[i]), high));
  } else {
    Indices upper[kCount];
    look_up_shorts<kSize / 2>(table, indices, out);
    look_up_shorts<kSize / 2>(table + kSize / 2, indices, upper);
    SLUICE_UNROLL for (std::size_t i = 0; i < kCount; ++i) {
      const __mmask32 is_upper = _mm512_test_epi16_mask(__m512i(indices[i]), _mm512_set1_epi16(kSize / 2));
      out[i] = Indices(_mm512_mask_blend_epi16(is_upper, __m512i(out[i]), __m512i(upper[i])));
      pin(out[i]);
    }
  }
}

inline constexpr std::size_t kHeldShortSums = 16;

}  // namespace sluice::cpu::SLUICE_ISA
