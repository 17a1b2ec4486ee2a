// How the CUDA backend lays out weights and cached rows.
//
// A matrix is a run of tiles of 16 rows. Columns come in groups of 32, and both are padded with zeros. A
// group is stored as the tensor cores take it, so that a warp reads it without gaps. Lane 4g + t has four
// "quads" of four weights: quad r is in row g + 8 * (r % 2), from column 4t + 16 * (r / 2).
//
//   tile of plain floats = groups of [quad][lane][4]
//   tile of codes        = its groups, then for each block: scales[g][2], and offsets[g][2] if any
//   group of codes       = low[lane], high[lane] if any, sub_scales[g][half][2] and sub_offsets if any
//
// Codes are cut into a low field of 2, 4 or 8 bits and a high one of 1 or 2. A field has a byte for each
// weight of a quad, and as many quads share a word as fit. One of a single bit is folded into 16 bits.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/numeric.h"
#include "checkpoint/encoding.h"
#include "ops/operands.h"

namespace sluice::cuda {

inline constexpr int kLanes = 32;
inline constexpr int kTileRows = 16;
inline constexpr int kGroup = 32;

constexpr int low_field_bits(int bits) { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }
// Of a group's field of this width.
constexpr int field_bytes(int bits) { return kTileRows * kGroup * bits / 8; }

// Schemes that share their unpacking. In "halves", each 16 columns have a sub-scale.
enum class Form : std::uint8_t {
  kBits2,
  kBits3,
  kBits4,
  kBits5,
  kBits6,
  kBits8,
  kHalves2,
  kHalves3,
  kHalves6,
  kTable,
  kFp8,
  kF16,
  kBF16,
  kF32
};

// A loaded matrix, as kernels see it. One without rows is absent.
struct Weights {
  const std::uint8_t* data = nullptr;
  int rows = 0;
  int cols = 0;
  int groups = 0;
  int group_bytes = 0;
  int tile_bytes = 0;
  std::uint32_t block_reciprocal = 0;  // 2^31 / (groups in a block), rounded up
  std::uint16_t zero = 0;              // the unsigned code of level 0
  std::uint16_t scalar_bytes = 0;
  Form form = Form::kF32;
  Scalar scalar = Scalar::kF32;
  bool has_offset = false;
  bool has_sub_scales = false;

  constexpr int tiles() const { return (rows + kTileRows - 1) / kTileRows; }
};
static_assert(std::has_unique_object_representations_v<Weights>);

// One key/value head's part of a page is its rows, and then a float for each: 0, or NaN in place of a row
// that the type cannot hold. Such a row is stored as zeros, so that it cannot reach a token that does not see
// it. Rows are f32; or f16 for kQ16; or for kQ8 signed bytes, and then an f32 scale for each 32.
constexpr std::size_t cached_row_bytes(CacheType type, std::size_t width) {
  if (type == CacheType::kQ8) return round_up(width + ceil_div(width, kGroup) * sizeof(float), 16);
  return width * (type == CacheType::kF32 ? 4 : 2);
}

constexpr std::size_t head_page_bytes(CacheType type, std::size_t width) {
  return kPageTokens * (cached_row_bytes(type, width) + sizeof(float));
}

}  // namespace sluice::cuda
