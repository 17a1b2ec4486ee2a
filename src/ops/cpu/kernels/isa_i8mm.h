// The vector layer's primitives on 64-bit Arm with i8mm, its instructions for matrices of bytes.
#pragma once

#include "ops/cpu/kernels/arm_128.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr bool kSumsPairsInShorts = false;

inline Ints add_byte_products(Ints sums, Words unsigned_bytes, Words signed_bytes) {
  return vusdotq_s32(sums, uint8x16_t(unsigned_bytes), int8x16_t(signed_bytes));
}

// Works like dots(), for one vector of rows with codes(quad), and two tokens. Each instruction multiplies
// eight columns of two rows and two tokens.
template <std::size_t kCount, class Codes>
[[gnu::always_inline]] inline void dots_of_two_tokens(Ints& first_sums, Ints& second_sums, Codes codes,
                                                      const std::int8_t* first, const std::int8_t* second) {
  // Both are [token][row], for the lower and the upper two rows.
  Ints lower = vcombine_s32(vget_low_s32(first_sums), vget_low_s32(second_sums));
  Ints upper = vcombine_s32(vget_high_s32(first_sums), vget_high_s32(second_sums));
  SLUICE_UNROLL for (std::size_t quad = 0; quad < kCount; quad += 2) {
    const int8x16_t tokens = vcombine_s8(vld1_s8(first + 4 * quad), vld1_s8(second + 4 * quad));
    lower = vmmlaq_s32(lower, tokens, int8x16_t(vzip1q_u32(codes(quad), codes(quad + 1))));
    upper = vmmlaq_s32(upper, tokens, int8x16_t(vzip2q_u32(codes(quad), codes(quad + 1))));
  }
  first_sums = vcombine_s32(vget_low_s32(lower), vget_low_s32(upper));
  second_sums = vcombine_s32(vget_high_s32(lower), vget_high_s32(upper));
}

}  // namespace sluice::cpu::SLUICE_ISA
