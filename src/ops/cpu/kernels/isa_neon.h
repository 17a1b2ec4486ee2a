// The vector layer's primitives on 64-bit Arm without i8mm.
#pragma once

#include "ops/cpu/kernels/arm_128.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr bool kSumsPairsInShorts = false;

// The instruction takes signed bytes, so it gets u - 128, and the products with -128 are then subtracted.
inline Ints add_byte_products(Ints sums, Words unsigned_bytes, Words signed_bytes) {
  return vdotq_s32(sums, int8x16_t(unsigned_bytes ^ 0x80808080U), int8x16_t(signed_bytes)) -
         vdotq_s32(Ints{}, vdupq_n_s8(-128), int8x16_t(signed_bytes));
}

}  // namespace sluice::cpu::SLUICE_ISA
