// Takes the tiles of integer codes apart, one vector of rows at a time. See ops/packed/layout.h.
#pragma once

#include <cstdlib>

#include "ops/cpu/kernels/entries.h"

namespace sluice::cpu::SLUICE_ISA {

// The kernels of one Coding. The scalar type, the block's length and zero points are left to run time.
template <Coding kCoding>
struct Format {
  static constexpr Levels kLevels = kCoding.levels;
  static constexpr bool kHasOffset = kCoding.has_offset();
  static constexpr bool kHasCodebook = has_codebook(kLevels);
  static constexpr bool kHasTable = has_table(kLevels);
  static constexpr GroupLayout kLayout{kCoding};
  static constexpr std::size_t kGroupBytes = kLayout.bytes;
  // The number of runs of a group's columns that have their own scale.
  static constexpr std::size_t kParts = kCoding.sub_block == 16 ? 2 : 1;

  // Unpacked codes are unsigned: level = kUnit * (code - kZero).
  static constexpr float kUnit = unit_of(kLevels);
  static constexpr int kZero = zero_of(kCoding);
  static constexpr unsigned kMaxCode = kHasOffset ? (1U << kCoding.bits) - 1 : std::max(2 * kZero - 1, 2);
  // Codes that are too large for the instruction set are multiplied a nibble at a time.
  static constexpr std::size_t kSlices = kMaxCode > kLargestCode ? 2 : 1;

  // If the instruction takes signed bytes, 128 is subtracted from full-range codes.
  static constexpr bool kLowered = kSignedCodes && kMaxCode > 127;
  static constexpr int kDotZero = kLowered ? kZero - 128 : kZero;

  // weight = scale * (code - kZero) + offset, for one vector of rows and one group of columns.
  struct Factors {
    Floats scales[kParts];
    Floats offsets[kParts];
  };

  // Calls visit(block's scales, the group's bytes, its first column, index of the tile) for each group in
  // turn.
  template <class Visit>
  [[gnu::always_inline]] static void walk(const Tile& tile, Visit visit) {
    const std::size_t header_bytes = block_header_bytes(tile.scheme);
    const std::size_t stride = tile.stride;
    const std::size_t block_cols = tile.scheme.block;
    const std::size_t count = tile.count;
    const Scalar scalar = tile.scheme.scalar;
    const bool has_zero_point = tile.scheme.has_zero_point;
    const std::size_t skipped = tile.first_col / block_cols;
    const std::uint8_t* headers = tile.bytes + skipped * (header_bytes + block_cols / kGroup * kGroupBytes);
    const std::uint8_t* at = tile.bytes + skipped * header_bytes + tile.first_col / kGroup * kGroupBytes;
    for (std::size_t col = tile.first_col, end = skipped * block_cols, cols = tile.cols; col < cols;
         headers = at) {
      BlockScales blocks[kMaxTiles];
      SLUICE_KEEP_LOOP for (std::size_t i = 0; i < count; ++i) {
        const std::uint8_t* header = headers + i * stride;
        load_tile_scalars(scalar, header, blocks[i].scales);
        if (kHasOffset && !has_zero_point)
          load_tile_scalars(scalar, header + header_bytes / 2, blocks[i].offsets);
        SLUICE_UNROLL for (std::size_t v = 0; v < kTileVectors; ++v) {
          if constexpr (kUnit != 1) blocks[i].scales[v] *= kUnit;
          if (kHasOffset && kCoding.sub_block == 0 && has_zero_point) {
            const Ints zeros = load_int8(header + header_bytes - kTileRows + v * kLanes) & 0xFF;
            blocks[i].offsets[v] = -blocks[i].scales[v] * to_floats(zeros);
          }
        }
      }
      at += header_bytes;
      for (end = smaller(end + block_cols, cols); col < end; col += kGroup, at += kGroupBytes) {
        SLUICE_KEEP_LOOP for (std::size_t i = 0; i < count; ++i) visit(blocks[i], at + i * stride, col, i);
      }
    }
  }

  [[gnu::always_inline]] static Factors factors(const BlockScales& block, const std::uint8_t* group,
                                                std::size_t vector) {
    Factors result;
    SLUICE_UNROLL for (std::size_t part = 0; part < kParts; ++part) {
      result.scales[part] = block.scales[vector];
      result.offsets[part] = kHasOffset ? block.offsets[vector] : Floats{};
      if constexpr (kCoding.sub_block != 0) {
        result.scales[part] *= sub_factors(group, part, vector);
        if constexpr (kHasOffset)
          result.offsets[part] *= sub_factors(group + kLayout.sub_offsets_at, part, vector);
      }
    }
    return result;
  }

  // The codes of one group.
  class Codes {
   public:
    [[gnu::always_inline]] explicit Codes(const std::uint8_t* group)
        : group_(group), entries_(entries_of<kCoding>(group)) {}

    // The codes are the sum of slice << (4 * index) over the slices.
    [[gnu::always_inline]] Words slice(std::size_t vector, std::size_t quad, std::size_t index) const {
      const Words codes = stored(vector, quad);
      if constexpr (kHasTable) return look_up(kTable.slices[index], codes);
      return kSlices == 1 ? codes : (codes >> (4 * index)) & 0x0F0F0F0FU;
    }

   private:
    [[gnu::always_inline]] Words stored(std::size_t vector, std::size_t quad) const {
      const std::uint8_t* planes = group_ + kLayout.planes_at;
      if constexpr (kHasCodebook) {
        constexpr Codebook kCodebook = codebook_of(kLevels);
        // Eight weights with signs have only three magnitudes.
        const Words nibbles =
            entries_.nibbles(vector, quad) & byte_mask(kCodebook.width == 8 && kCodebook.has_signs ? 2 : 3);
        return kCodebook.has_signs ? nibbles | plane_field<1, 3>(planes, vector, quad) : nibbles;
      } else if constexpr (kLevels == Levels::kBinary) {
        return plane_field<1, 1>(planes, vector, quad);
      } else if constexpr (kLevels == Levels::kTernary) {
        return ternary_codes(planes, vector, quad);
      } else {
        return integer_codes<kCoding.bits>(planes, vector, quad);
      }
    }

    const std::uint8_t* group_;
    decltype(entries_of<kCoding>(nullptr)) entries_;
  };

 private:
  [[gnu::always_inline]] static Floats sub_factors(const std::uint8_t* array, std::size_t part,
                                                   std::size_t vector) {
    constexpr Fields kFields = kLayout.sub_scales;
    const std::size_t first = part * kTileRows + vector * kLanes;
    if constexpr (kLevels == Levels::kE2M1) return unsigned_e4m3(load_int8(array + first));
    if constexpr (kFields.bits == 8) return to_floats(load_int8(array + first));
    const Ints nibbles = (load_int8(array + kFields.byte_of(first)) >> kFields.shift_of(first)) & 15;
    return to_floats(kHasCodebook ? 2 * nibbles + 1 : nibbles);
  }

  struct Table {
    std::uint8_t slices[kSlices][16];
  };
  static constexpr Table kTable = [] {
    Table table{};
    for (std::size_t i = 0; kHasTable && i < 16; ++i) {
      const int code = table_of(kLevels)[i] + kZero;
      for (std::size_t index = 0; index < kSlices; ++index)
        table.slices[index][i] = static_cast<std::uint8_t>(kSlices == 1 ? code : code >> (4 * index) & 15);
    }
    return table;
  }();
};

// Calls action(format) with the Format of the scheme's coding. A scheme without one was refused at loading.
template <class Action>
void with_format(const Scheme& scheme, Action action) {
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...> /*all*/) {
    const auto is_scheme = [&](const Coding& coding) {
      return coding.bits == scheme.bits && coding.levels == scheme.levels &&
             coding.sub_block == scheme.sub_block;
    };
    if (!((is_scheme(kCodings[kIndex]) && (action(Format<kCodings[kIndex]>()), true)) || ...)) std::abort();
  }
  (std::make_index_sequence<std::size(kCodings)>());
}

}  // namespace sluice::cpu::SLUICE_ISA
