// The one arithmetic of products with quantized weights, and of the MLPs that are made of them. Every
// instruction set and CUDA follow it, and so give the same bits.
//
// Operations are those of f32, rounded to the nearest, with denormals flushed to zero. Nothing is fused or
// reordered, except where fma() is written.
//
// 1. Each group of 32 inputs becomes a scale `x` and the codes round(input * factor); see rounding_for().
// 2. For a row and a group, `dot` is the exact sum of level * code, and `codes` the exact sum of the codes.
//    Levels are integers, in units of packed::unit_of(). The weights' factors are
//      s = scale * unit * sub_scale
//      o = offset * sub_offset, or -scale * zero_point
// 3. A slice's sum starts at 0, and takes its groups in order. The terms with `o` are left out if the scheme
//    has no offsets.
//      sum = fma(dot, s * x, fma(o, x * codes, sum))
//    If each half of a group has its own factors, then
//      sum = fma(fma(o1, codes1, fma(dot1, s1, fma(o0, codes0, dot0 * s0))), x, sum)
// 4. The output is the first slice's sum, to which the others are added in order; see slice_cols().
// 5. An MLP passes activate(gate, up) to its down projection.
// 6. A token's sum over its experts starts at 0, and takes fma(weight, output, sum) in the order of its
// routes.
//    The shared expert comes last, with a weight of 1 or of sigmoid(its gate).
#pragma once

#include "base/numeric.h"
#include "ops/operands.h"

#ifdef __CUDACC__
#define SLUICE_ARITHMETIC static __device__ __forceinline__
#else
#define SLUICE_ARITHMETIC static
#endif

namespace sluice::arithmetic {

inline constexpr std::size_t kMaxSlices = 8;
inline constexpr std::size_t kSliceUnit = 128;

// Slices let a GPU's warps, or many cores, share a row. Shorter ones would cost a CPU time.
constexpr std::size_t slice_cols(std::size_t cols) {
  constexpr std::size_t kShortest = 512;
  const std::size_t even = round_up(ceil_div(cols, kMaxSlices), kSliceUnit);
  return even < kShortest ? kShortest : even;
}

// Adding this to a small float leaves the nearest integer in its lowest bits.
inline constexpr float kRounder = 0x1.8p23F;

struct Rounding {
  float scale;
  float factor;
};

// `Device` supplies Floats, which is a float or a vector of them; Words of the same size; and an fma() that
// rounds once.
template <class Device>
struct Functions {
  using Floats = typename Device::Floats;
  using Words = typename Device::Words;

  // Takes a group's largest magnitude. If that is not finite, the scale is NaN and the codes are 0.
  SLUICE_ARITHMETIC Rounding rounding_for(float largest) {
    if (largest > 0x1p-100F && largest <= 0x1.fffffep127F) return {largest / 127, 127 / largest};
    return {largest * 0, 0};
  }

  // Computes exp(x) to within 2 ULP. It is exactly 1 at 0, exactly 0 below -87 and NaN for NaN, and stops
  // growing at 88.
  SLUICE_ARITHMETIC Floats exp(Floats x) {
    const Floats bounded = x > 88.0F ? all(88) : x;
    const Floats shifted = Device::fma(bounded, all(1.44269504F), all(kRounder));
    const Floats twos = shifted - kRounder;
    // ln 2 is taken in two parts, the first short enough for an exact product.
    const Floats rest =
        Device::fma(twos, all(2.12194440e-4F), Device::fma(twos, all(-0.693359375F), bounded));
    const Floats series =
        polynomial(rest, all(1.0F / 5040), 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F);
    const Words power = (__builtin_bit_cast(Words, shifted) + 127U) << 23;
    return x < -87.0F ? Floats{} : series * __builtin_bit_cast(Floats, power);
  }

  SLUICE_ARITHMETIC Floats sigmoid(Floats x) { return 1.0F / (1.0F + exp(-x)); }

  // Near zero, where the quotient would cancel, tanh is computed from its series.
  SLUICE_ARITHMETIC Floats tanh(Floats x) {
    const Floats square = x * x;
    const Floats series = polynomial(square, all(62.0F / 2835), -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
    return square < 0.0625F ? x * series : 1.0F - 2.0F / (1.0F + exp(x + x));
  }

  // The error function is formula 7.1.26 of Abramowitz and Stegun, which is right to within 1.5e-7.
  SLUICE_ARITHMETIC Floats gelu(Gelu kind, Floats x) {
    if (kind == Gelu::kTanh) return x * sigmoid(x * polynomial(x * x, all(0.0713548163F), 1.59576912F));
    const Floats magnitude = (x < 0.0F ? -x : x) * 0.707106781F;
    const Floats t = 1.0F / polynomial(magnitude, all(0.3275911F), 1.0F);
    const Floats series =
        polynomial(t, all(1.061405429F), -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
    const Floats tail = 0.5F * t * series * exp(-magnitude * magnitude);
    return x * (x < 0.0F ? tail : 1.0F - tail);
  }

  SLUICE_ARITHMETIC Floats activate(Activation activation, Floats gate, Floats up) {
    if (activation.gate_limit != 0) gate = at_most(gate, activation.gate_limit);
    if (activation.up_limit != 0) up = -at_most(-at_most(up, activation.up_limit), activation.up_limit);
    return capped(gate, activation.gate_cap) / (1.0F + exp(-gate)) * capped(up, activation.up_cap);
  }

  SLUICE_ARITHMETIC Floats capped(Floats x, float cap) { return cap == 0 ? x : tanh(x * (1 / cap)) * cap; }

 private:
  SLUICE_ARITHMETIC Floats all(float value) { return value - Floats{}; }

  // Uses Horner's rule, from the highest power down.
  template <class... Terms>
  SLUICE_ARITHMETIC Floats polynomial(Floats x, Floats sum, Terms... terms) {
    ((sum = Device::fma(sum, x, all(terms))), ...);
    return sum;
  }

  // A NaN stays one.
  SLUICE_ARITHMETIC Floats at_most(Floats x, float limit) { return x > limit ? all(limit) : x; }
};

}  // namespace sluice::arithmetic
