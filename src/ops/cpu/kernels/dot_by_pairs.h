// The integer dot product for instruction sets that multiply bytes in pairs into 16 bits. Include this header
// after their multiply_pairs() and add_pairs().
#pragma once

#include "ops/cpu/kernels/vector_types.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr unsigned kLargestCode = 127;
inline constexpr bool kSignedCodes = false;
inline constexpr bool kSumsPairsInShorts = true;

inline Ints add_byte_products(Ints sums, Words unsigned_bytes, Words signed_bytes) {
  sums += add_pairs(multiply_pairs(unsigned_bytes, signed_bytes));
  pin(sums);
  return sums;
}

template <unsigned kMaxCode, std::size_t kCount, std::size_t kSums, class Codes, class Activations>
[[gnu::always_inline]] inline void dots(Ints (&sums)[kSums], Codes codes, Activations activations) {
  // As many quads as can be added up before 16 bits overflow.
  constexpr std::size_t kSafe = std::bit_floor(32767U / (2 * 127 * kMaxCode));
  Shorts partial[kSums] = {};
  SLUICE_UNROLL for (std::size_t quad = 0; quad < kCount; ++quad) {
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) {
      const Shorts pairs = multiply_pairs(codes(i, quad), activations(i, quad));
      partial[i] = quad % kSafe == 0 ? pairs : partial[i] + pairs;
      pin(partial[i]);
      if ((quad + 1) % kSafe != 0 && quad + 1 != kCount) continue;
      sums[i] += add_pairs(partial[i]);
      pin(sums[i]);
    }
  }
}

}  // namespace sluice::cpu::SLUICE_ISA
