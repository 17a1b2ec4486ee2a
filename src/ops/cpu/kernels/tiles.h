// Helpers that the integer and float matmul kernels share.
#pragma once

#include "ops/cpu/kernels.h"
#include "ops/cpu/kernels/vector.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr std::size_t kTileVectors = kTileRows / kLanes;

// The scalars of the rows in vector `vector` of a tile.
inline Floats load_scalars(Scalar scalar, const std::uint8_t* tile_rows, std::size_t vector) {
  if (scalar == Scalar::kF16) return load_f16(tile_rows + vector * kLanes * 2);
  if (scalar == Scalar::kBF16) return load_bf16(tile_rows + vector * kLanes * 2);
  if (scalar == Scalar::kF32) return load(tile_rows + vector * kLanes * 4);
  return Floats((Words(load_int8(tile_rows + vector * kLanes)) & 0xFFU) << 23);
}

// The scalars of all the rows of a tile.
[[gnu::always_inline]] inline void load_tile_scalars(Scalar scalar, const std::uint8_t* tile_rows,
                                                     Floats (&out)[kTileVectors]) {
  const auto load_all = [&](Scalar known) {
    SLUICE_UNROLL for (std::size_t v = 0; v < kTileVectors; ++v) out[v] = load_scalars(known, tile_rows, v);
  };
  if (scalar == Scalar::kF16) return load_all(Scalar::kF16);
  if (scalar == Scalar::kBF16) return load_all(Scalar::kBF16);
  if (scalar == Scalar::kF32) return load_all(Scalar::kF32);
  load_all(Scalar::kE8M0);
}

struct BlockScales {
  Floats scales[kTileVectors];
  Floats offsets[kTileVectors];
};

// The number of vectors of rows whose weights fit in the registers together.
inline constexpr std::size_t kHeld = kRegisters / 16;

template <std::size_t kBytes, std::size_t kDistance, int kLocality>
[[gnu::always_inline]] inline void prefetch(const std::uint8_t* at) {
  SLUICE_UNROLL for (std::size_t line = 0; line < kBytes; line += 64)
      __builtin_prefetch(at + kDistance + line, 0, kLocality);
}

// Prefetches for a single token, which reads each cache line once and soon.
template <std::size_t kBytes>
[[gnu::always_inline]] inline void prefetch_near(const std::uint8_t* at, std::size_t distance) {
  prefetch<kBytes, 0, 3>(at + distance);
}
// Prefetches for many tokens, whose sums fill the L1 cache.
template <std::size_t kBytes>
[[gnu::always_inline]] inline void prefetch_far(const std::uint8_t* at) {
  prefetch<kBytes, 4096, 2>(at);
}

// Calls body(first, count) for runs that cover `tokens`; count is a std::integral_constant.
template <std::size_t kMost = 4, class Body>
[[gnu::always_inline]] inline void in_runs(std::size_t tokens, Body body, std::size_t first = 0) {
  for (; first + kMost <= tokens; first += kMost) body(first, std::integral_constant<std::size_t, kMost>());
  if constexpr (kMost > 1) in_runs<kMost / 2>(tokens, body, first);
}

}  // namespace sluice::cpu::SLUICE_ISA
