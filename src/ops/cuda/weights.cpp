#include "ops/cuda/weights.h"

#include "base/error.h"
#include "ops/arithmetic.h"

namespace sluice::cuda {
namespace {

Form form_of(const Scheme& scheme) {
  using enum Form;
  if (scheme.is_plain())
    return scheme.scalar == Scalar::kF32 ? kF32 : scheme.scalar == Scalar::kF16 ? kF16 : kBF16;
  if (!scheme.is_integral()) return kFp8;
  const bool has_halves = scheme.sub_block == kGroup / 2;
  if (has_codebook(scheme.levels)) return has_halves ? kCodebookHalves : kCodebook;
  if (packed::has_table(scheme.levels)) return has_halves ? kTableHalves : kTable;
  if (scheme.levels == Levels::kTernary) return kTernary;
  if (scheme.bits == 8) return kBytes;
  if (scheme.bits == 3) return has_halves ? kThreeBitHalves : kThreeBit;
  if (scheme.bits > 4) return has_halves ? kSplitHalves : kSplit;
  return has_halves ? kNarrowHalves : kNarrow;
}

std::size_t zero_of(const Scheme& scheme) {
  if (packed::has_table(scheme.levels)) return kTableZero;
  if (scheme.levels == Levels::kCentered) return std::size_t{1} << (scheme.bits - 1);
  return scheme.levels == Levels::kBinary || scheme.levels == Levels::kTernary ? 1 : 0;
}

// Float weights need not match the CPU, and flat ones such as routers need all the slices that they can have.
std::size_t slice_cols(const Matrix& matrix) {
  if (matrix.scheme.is_integral()) return arithmetic::slice_cols(matrix.cols);
  return round_up(ceil_div(matrix.cols, arithmetic::kMaxSlices), arithmetic::kSliceUnit);
}

}  // namespace

Weights describe(const Matrix& matrix) {
  // This limit is far above any model's width, and keeps all offsets within a tile to 31 bits.
  constexpr std::size_t kMaxCols = std::size_t{1} << 20;
  if (matrix.cols > kMaxCols || matrix.rows > INT32_MAX - packed::kTileRows)
    fail("a matrix of {} by {} is too large for the CUDA backend", matrix.rows, matrix.cols);
  const Scheme& scheme = matrix.scheme;
  const packed::GroupLayout group(packed::coding_of(scheme));
  const std::size_t block_groups = ceil_div(scheme.block, kGroup);
  const std::size_t group_bytes = packed::group_bytes(scheme);
  const std::size_t header_bytes = packed::block_header_bytes(scheme);
  return {.data = matrix.data.as<std::uint8_t>(),
          .rows = static_cast<int>(matrix.rows),
          .cols = static_cast<int>(matrix.cols),
          .groups = static_cast<int>(ceil_div(matrix.cols, kGroup)),
          .group_bytes = static_cast<int>(group_bytes),
          .slice_groups = static_cast<int>(slice_cols(matrix) / kGroup),
          .slices = static_cast<int>(ceil_div(matrix.cols, slice_cols(matrix))),
          .block_bytes = static_cast<int>(header_bytes + block_groups * group_bytes),
          .tile_bytes = static_cast<int>(packed::tile_bytes(scheme, matrix.cols)),
          .block_reciprocal = static_cast<std::uint32_t>(ceil_div(1U << 31, block_groups)),
          .header_bytes = static_cast<std::uint16_t>(header_bytes),
          .indices_at = static_cast<std::uint16_t>(group.indices_at),
          .high_indices_at = static_cast<std::uint16_t>(group.high_indices_at),
          .planes_at = static_cast<std::uint16_t>(group.planes_at),
          .bits = static_cast<std::uint8_t>(scheme.bits),
          .zero = static_cast<std::uint8_t>(zero_of(scheme)),
          .scalar_bytes = static_cast<std::uint8_t>(byte_size(scheme.scalar)),
          .sub_scale_bytes = static_cast<std::uint8_t>(group.sub_scales.bytes()),
          .entries = static_cast<std::uint8_t>(group.high_indices.count / packed::kTileRows),
          .high_index_bits = static_cast<std::uint8_t>(group.high_indices.bits),
          .form = form_of(scheme),
          .scalar = scheme.scalar,
          .levels = scheme.levels,
          .has_offset = scheme.has_offset,
          .has_zero_point = scheme.has_zero_point,
          .has_planes = group.bytes > group.planes_at};
}

ExpertWeights describe(const Mlp& mlp) {
  return {describe(*mlp.gate), describe(*mlp.up), describe(*mlp.down), mlp.activation};
}

}  // namespace sluice::cuda
