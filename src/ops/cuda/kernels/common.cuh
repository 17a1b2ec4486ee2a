// Small pieces that several kernels use. Nothing is contracted: each fused multiply-add is written out.
#pragma once

#include "ops/arithmetic.h"
#include "ops/cuda/kernels.h"
#include "ops/cuda/kernels/hardware.cuh"

#define SLUICE_DEVICE __device__ __forceinline__

namespace sluice::cuda {

inline constexpr Word kAllLanes = 0xFFFFFFFF;

SLUICE_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
SLUICE_DEVICE int thread_count() { return static_cast<int>(blockDim.x); }
SLUICE_DEVICE int lane() { return thread_index() % kLanes; }
SLUICE_DEVICE int warp() { return thread_index() / kLanes; }
SLUICE_DEVICE int block_x() { return static_cast<int>(blockIdx.x); }
SLUICE_DEVICE int block_y() { return static_cast<int>(blockIdx.y); }
SLUICE_DEVICE int block_z() { return static_cast<int>(blockIdx.z); }

SLUICE_DEVICE float not_a_number() { return __uint_as_float(0x7FC00000); }
SLUICE_DEVICE float minus_infinity() { return __uint_as_float(0xFF800000); }
// Returns an integer that sorts as the magnitude does, with infinity and then NaN above all other values.
SLUICE_DEVICE Word magnitude_bits(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }
// Returns an integer that sorts as the value does.
SLUICE_DEVICE Word sortable_bits(float value) {
  const Word bits = __float_as_uint(value);
  return bits >> 31 == 0 ? bits | 0x80000000 : ~bits;
}
SLUICE_DEVICE bool is_finite(float value) { return magnitude_bits(value) < 0x7F800000; }

struct Scalars {
  using Floats = float;
  using Words = Word;
  static SLUICE_DEVICE float fma(float a, float b, float c) { return fmaf(a, b, c); }
};
using Arithmetic = arithmetic::Functions<Scalars>;

SLUICE_DEVICE float sigmoid(float x) { return Arithmetic::sigmoid(x); }

// Combines the lanes whose numbers differ only in the bits from kFirst to below kEnd. All get the same bits.
template <int kFirst, int kEnd, class T, class Combine>
SLUICE_DEVICE T across_lanes(T value, Combine combine) {
  SLUICE_UNROLL for (int apart = kFirst; apart < kEnd; apart *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, apart));
  }
  return value;
}

template <int kFirst = 1, int kEnd = kLanes, class T>
SLUICE_DEVICE T sum_lanes(T value) {
  return across_lanes<kFirst, kEnd>(value, [](T a, T b) { return a + b; });
}

template <int kFirst = 1, int kEnd = kLanes, class T>
SLUICE_DEVICE T max_lanes(T value) {
  return across_lanes<kFirst, kEnd>(value, [](T a, T b) { return max(a, b); });
}

// Returns the factor that maps values of up to `largest` to codes of up to 127.
SLUICE_DEVICE float byte_factor(float largest) { return largest > 1e-30F ? 127 / largest : 0; }

// An operand of a float matmul as a sum of bf16 parts, the largest first. Each part adds 8 bits, so three
// hold an f32.
template <int kParts, int kWords>
struct Split {
  SLUICE_DEVICE void set(int word, float low, float high) {
    SLUICE_UNROLL for (int part = 0; part < kParts; ++part) {
      const Word pair = parts[part][word] = pack_bf16(low, high);
      low -= __uint_as_float(pair << 16);
      high -= __uint_as_float(pair & 0xFFFF0000);
    }
  }

  Vec<Word, kWords> parts[kParts];
};

// Leaves out the terms below b's last part, and starts with the smallest.
template <int kAParts, int kBParts>
SLUICE_DEVICE void mma_split(const Split<kAParts, 4>& a, const Split<kBParts, 2>& b, Vec<float, 4>& c) {
  static_assert(kAParts <= kBParts);
  SLUICE_UNROLL for (int order = kBParts - 1; order >= 0; --order) {
    SLUICE_UNROLL for (int i = 0; i < kAParts; ++i) {
      if (i <= order) mma_bf16(a.parts[i], b.parts[order - i], c);
    }
  }
}

}  // namespace sluice::cuda
