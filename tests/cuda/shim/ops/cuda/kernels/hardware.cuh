// Takes the place of the file of this name in src, and adds CUDA's built-ins, so that the kernels are C++.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/numeric.h"
#include "cuda/shim/emulator.h"
#include "cuda/shim/tensor_cores.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are CUDA's
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define SLUICE_UNROLL
#define SLUICE_UNROLL_BY_4
#define SLUICE_KEEP_LOOP

#define threadIdx emulator::position.thread
#define blockIdx emulator::position.block
#define blockDim emulator::position.block_size
#define gridDim emulator::position.grid_size

namespace sluice::cuda {

template <class T>
T min(T a, T b) {
  return std::min(a, b);
}

template <class T>
T max(T a, T b) {
  return std::max(a, b);
}

inline float max(float a, float b) { return std::fmax(a, b); }

inline float fmaf(float a, float b, float c) {
  return emulator::settings().unfuses ? a * b + c : std::fma(a, b, c);
}

inline float __uint_as_float(Word bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline Word __float_as_uint(float value) { return std::bit_cast<Word>(value); }
inline Word __umulhi(Word a, Word b) { return static_cast<Word>(std::uint64_t{a} * b >> 32); }

inline int __float2int_rn(float value) {
  return std::isnan(value) ? 0
                           : static_cast<int>(std::lrint(std::clamp<double>(value, INT32_MIN, INT32_MAX)));
}

inline Word __byte_perm(Word low, Word high, Word choices) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  Word result = 0;
  for (int i = 0; i < 4; ++i)
    result |= static_cast<Word>(bytes >> 8 * (choices >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

inline int atomicAdd(int* sum, int term) { return std::exchange(*sum, *sum + term); }

inline void __syncthreads() { emulator::meet_block(); }
inline void __syncwarp() { emulator::meet_warp(nullptr, nullptr); }

// All lanes must take part.
template <class T>
T __shfl_xor_sync(Word /*lanes*/, T value, int apart) {
  using Offer = std::pair<T, int>;
  Offer own(value, apart);
  emulator::meet_warp(
      [](const emulator::LaneData& lanes) {
        const auto offer = [&](int lane) -> Offer& { return *static_cast<Offer*>(lanes[lane]); };
        for (int lane = 0; lane < 32; ++lane) {
          if (const int other = lane ^ offer(lane).second; lane < other)
            std::swap(offer(lane).first, offer(other).first);
        }
      },
      &own);
  return own.first;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

template <class Arguments>
Arguments arguments_of(void (*kernel)(Arguments));

template <auto kKernel>
const void* entry() {
  using Arguments = decltype(arguments_of(kKernel));
  static const emulator::Kernel kernel{__PRETTY_FUNCTION__, sizeof(Arguments), [](const void* given) {
                                         kKernel(*static_cast<const Arguments*>(given));
                                       }};
  return &kernel;
}

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::position.shared);
}

inline int unhoisted(int value) { return value; }

template <class T>
T load(const void* address) {
  emulator::check_global(address, alignof(T));
  return load_unaligned<T>(address);
}

template <int kCount>
void store_floats(float* address, const Vec<float, kCount>& values) {
  emulator::check_global(address, sizeof(values));
  std::copy_n(values.at, kCount, address);
}

inline void prefetch(const void* address) { emulator::check_global(address, 1); }
inline void start_copy(const void* from, void* to) { emulator::start_copy(from, to); }
inline void wait_for_copies() { emulator::finish_copies(); }

inline Word pack_f16(float low, float high) { return float_to_f16(low) | Word{float_to_f16(high)} << 16; }
inline Word pack_bf16(float low, float high) { return float_to_bf16(low) | Word{float_to_bf16(high)} << 16; }
inline float widen_f16(Word bits) { return f16_to_float(static_cast<std::uint16_t>(bits)); }

inline void mma_bytes(const Vec<Word, 4>& a, const Vec<Word, 2>& b, Vec<int, 4>& c) {
  emulator::Fragments<int> own{a, b, c};
  emulator::meet_warp(emulator::multiply_bytes, &own);
}

inline void mma_bytes(const Vec<Word, 2>& a, Word b, Vec<int, 4>& c) {
  mma_bytes(Vec<Word, 4>{a[0], a[1], 0, 0}, Vec<Word, 2>{b, 0}, c);
}

inline void mma_f16(const Vec<Word, 4>& a, const Vec<Word, 2>& b, Vec<float, 4>& c) {
  emulator::Fragments<float> own{a, b, c};
  emulator::meet_warp(emulator::multiply_f16, &own);
}

inline void mma_bf16(const Vec<Word, 4>& a, const Vec<Word, 2>& b, Vec<float, 4>& c) {
  emulator::Fragments<float> own{a, b, c};
  emulator::meet_warp(emulator::multiply_bf16, &own);
}

}  // namespace sluice::cuda
