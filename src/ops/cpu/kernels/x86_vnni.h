// Integer dot products with VNNI, at any vector width.
#pragma once

#include "ops/cpu/kernels/vector_types.h"

// AVX-VNNI has the same instructions as AVX-512's VNNI, in another encoding.
#if SLUICE_VECTOR_BYTES == 32
#define SLUICE_VNNI_ENCODING "%{vex%} "
#else
#define SLUICE_VNNI_ENCODING ""
#endif

namespace sluice::cpu::SLUICE_ISA {

inline constexpr unsigned kLargestCode = 255;
inline constexpr bool kSignedCodes = false;
inline constexpr bool kSumsPairsInShorts = false;

// This is inline assembly because GCC copies a register for each cast to and from the intrinsic's type. The
// sums go by value, since an array whose element is an operand stays in memory.
[[gnu::always_inline]] inline Ints add_byte_products(Ints sums, Words codes, Words activations) {
  asm(SLUICE_VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(activations));
  return sums;
}

template <unsigned kMaxCode, std::size_t kCount, std::size_t kSums, class Codes, class Activations>
[[gnu::always_inline]] inline void dots(Ints (&sums)[kSums], Codes codes, Activations activations) {
  SLUICE_UNROLL for (std::size_t quad = 0; quad < kCount; ++quad) {
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) {
      sums[i] = add_byte_products(sums[i], codes(i, quad), activations(i, quad));
    }
  }
}

using ShortSums = Ints;

inline ShortSums add_short_products(ShortSums sums, Words a, Words b) {
  asm(SLUICE_VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
inline Ints total_of(ShortSums sums) { return sums; }

}  // namespace sluice::cpu::SLUICE_ISA
