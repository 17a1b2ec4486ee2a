// How the CUDA kernels see weights, and how they lay out the KV cache.
//
// Weights lie as ops/packed/layout.h says. A warp takes a "strip", which is half of a tile's rows. Of each
// group, lane 4g + t has four quads: quad r is in the strip's row 2g + r % 2, from column 4t + 16 * (r / 2).
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/numeric.h"
#include "checkpoint/encoding.h"
#include "ops/operands.h"
#include "ops/packed/layout.h"

namespace sluice::cuda {

inline constexpr int kLanes = 32;
inline constexpr int kStripRows = packed::kTileRows / 2;
inline constexpr int kGroup = packed::kGroup;
inline constexpr int kTableZero = 128;  // what is added to a level that comes from a table

// Schemes that share their unpacking. In "halves", each 16 columns have a sub-scale.
enum class Form : std::uint8_t {
  kNarrow,  // 1, 2 or 4 bits
  kNarrowHalves,
  kThreeBit,
  kThreeBitHalves,
  kSplit,  // 5 or 6 bits
  kSplitHalves,
  kBytes,
  kTernary,
  kTable,
  kTableHalves,
  kCodebook,
  kCodebookHalves,
  kFp8,
  kF16,
  kBF16,
  kF32
};

// A loaded matrix, as the kernels see it. Zero rows mean that the matrix is absent.
struct Weights {
  const std::uint8_t* data = nullptr;
  int rows = 0;
  int cols = 0;
  int groups = 0;
  int group_bytes = 0;
  int slice_groups = 0;
  int slices = 0;
  int block_bytes = 0;
  int tile_bytes = 0;
  std::uint32_t block_reciprocal = 0;  // 2^31 / (groups in a block), rounded up
  std::uint16_t header_bytes = 0;      // the size of a block's header
  std::uint16_t indices_at = 0;        // this and the next two are byte offsets in a group
  std::uint16_t high_indices_at = 0;
  std::uint16_t planes_at = 0;
  std::uint8_t bits = 0;
  std::uint8_t zero = 0;  // the unsigned code of level 0
  std::uint8_t scalar_bytes = 0;
  std::uint8_t sub_scale_bytes = 0;  // per group
  std::uint8_t entries = 0;          // codebook entries per row of a group
  std::uint8_t high_index_bits = 0;
  Form form = Form::kF32;
  Scalar scalar = Scalar::kF32;
  Levels levels = Levels::kUnsigned;
  bool has_offset = false;
  bool has_zero_point = false;
  bool has_planes = false;

  constexpr int strips() const { return (rows + kStripRows - 1) / kStripRows; }
  // The distance to the next matrix of an offloaded expert, which is the same as in main memory.
  constexpr std::size_t bytes() const { return round_up(ceil_div(rows, packed::kTileRows) * tile_bytes, 64); }
};
static_assert(std::has_unique_object_representations_v<Weights>);

// One key/value head's part of a page is its rows, and then a float for each: 0, or NaN in place of a row
// that the type cannot hold. Such a row is stored as zeros, so that it cannot reach a token that does not see
// it. Rows are f32; or f16 for kQ16; or for kQ8 signed bytes, and then an f32 scale for each 32.
constexpr std::size_t kv_row_bytes(KvCacheType type, std::size_t width) {
  if (type == KvCacheType::kQ8) return round_up(width + ceil_div(width, kGroup) * sizeof(float), 16);
  return width * (type == KvCacheType::kF32 ? 4 : 2);
}

constexpr std::size_t head_page_bytes(KvCacheType type, std::size_t width) {
  return kPageTokens * (kv_row_bytes(type, width) + sizeof(float));
}

}  // namespace sluice::cuda
