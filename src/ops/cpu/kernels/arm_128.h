// The vector layer's primitives on 64-bit Arm with the dot-product instructions, except for
// add_byte_products().
#pragma once

#include <arm_neon.h>

#include "ops/cpu/kernels/vector_types.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr std::size_t kRegisters = 32;

inline Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Floats exact_fma(Floats a, Floats b, Floats c) { return fma(a, b, c); }

template <class Vector>
void pin(Vector& vector) {
  asm("" : "+w"(vector));
}

inline Ints load_int8(const void* at) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<std::uint32_t>(at)))));
}
inline Shorts widen_bytes(const void* at) { return vmovl_s8(load<int8x8_t>(at)); }
inline Words load_uint16(const void* at) { return vmovl_u16(load<uint16x4_t>(at)); }
inline Floats load_f16(const void* at) { return vcvt_f32_f16(load<float16x4_t>(at)); }
inline void store_int8(Ints values, void* at) {
  const int16x4_t shorts = vmovn_s32(values);
  store(vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0), at);
}

inline Words look_up(const std::uint8_t* table, Words nibbles) {
  return Words(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(nibbles)));
}

inline constexpr unsigned kLargestCode = 255;
inline constexpr bool kSignedCodes = true;

template <unsigned kMaxCode, std::size_t kCount, std::size_t kSums, class Codes, class Activations>
[[gnu::always_inline]] inline void dots(Ints (&sums)[kSums], Codes codes, Activations activations) {
  SLUICE_UNROLL for (std::size_t quad = 0; quad < kCount; ++quad) {
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) {
      sums[i] = vdotq_s32(sums[i], int8x16_t(codes(i, quad)), int8x16_t(activations(i, quad)));
    }
  }
}

inline constexpr std::size_t kHeldShortSums = 8;

// Neighboring lanes are added only at the end, which halves the instructions.
struct ShortSums {
  Ints low;
  Ints high;
};

inline ShortSums add_short_products(ShortSums sums, Words a, Words b) {
  return {vmlal_s16(sums.low, vget_low_s16(int16x8_t(a)), vget_low_s16(int16x8_t(b))),
          vmlal_high_s16(sums.high, int16x8_t(a), int16x8_t(b))};
}
inline Ints total_of(ShortSums sums) { return vpaddq_s32(sums.low, sums.high); }

}  // namespace sluice::cpu::SLUICE_ISA
