// How the CPU backend lays out one KV head's rows in a KV cache page. All instruction sets use this layout.
//
// In f32 they are [position][key, value]. As integers, a row is two pieces, each with a scale of its own,
// since their sizes may differ by far: the part of the key that is not the value, and the value.
//
// In q16 and q8:
//
//   piece = scales[position], then its strips of 32 dimensions, padded with zeros
//   strip = 16-bit codes[position][32]; or 8-bit codes[position][32], then a factor for each position
//
// An 8-bit code times its unsigned factor is a 16-bit code, so both types share their arithmetic.
//
// In int8, keys are divided by KvCacheSlot::key_scales, and the codes have 128 added. The few values of a row
// that exceed their range are its outliers:
//
//   piece   = scales[position], codes[position / 16][dimension / 4][16][4], outliers[slot][position]
//   outlier = a float whose lowest 10 bits are replaced by its dimension; or zero, after a row's last
#pragma once

#include "base/numeric.h"
#include "ops/operands.h"

namespace sluice::cpu {

inline constexpr std::size_t kStripDims = 32;

constexpr std::size_t strip_bytes(KvCacheType type) {
  return kPageTokens * (type == KvCacheType::kQ8 ? kStripDims + 1 : 2 * kStripDims);
}

inline constexpr std::size_t kMaxInt8Dim = 1024;

constexpr std::size_t outlier_slots(std::size_t dim) { return ceil_div(dim, 16); }

constexpr std::size_t piece_bytes(KvCacheType type, std::size_t dim) {
  if (dim == 0) return 0;
  if (type == KvCacheType::kInt8) return kPageTokens * ((1 + outlier_slots(dim)) * sizeof(float) + dim);
  return kPageTokens * sizeof(float) + ceil_div(dim, kStripDims) * strip_bytes(type);
}

inline std::size_t head_page_bytes(KvCacheType type, const AttentionShape& shape) {
  if (type == KvCacheType::kF32) return kPageTokens * shape.row_width() * sizeof(float);
  return piece_bytes(type, shape.row_width() - shape.value_dim) + piece_bytes(type, shape.value_dim);
}

}  // namespace sluice::cpu
