// Takes the tiles of integer codes apart, one vector of rows at a time.
#pragma once

#include "ops/cpu/kernels/tiles.h"

namespace sluice::cpu::SLUICE_ISA {

// A family of Schemes that share kernels. The scalar type and the block's length are left to run time.
template <std::size_t kBits, Levels kLevels, std::size_t kSubBlock = 0>
struct Format {
  static constexpr bool kHasOffset = kLevels == Levels::kUnsigned;
  static constexpr Scheme kScheme = {kBits, Scalar::kF16, kLevels, kHasOffset, kGroup, kSubBlock};
  static constexpr std::size_t kGroupBytes = group_bytes(kScheme);
  // Runs of a group's columns that have a scale of their own.
  static constexpr std::size_t kParts = kSubBlock == 16 ? 2 : 1;

  // Unpacked codes are unsigned: level = code - kZero, in halves for E2M1.
  static constexpr int kZero = kLevels == Levels::kCentred     ? 1 << (kBits - 1)
                               : kLevels == Levels::kNonLinear ? 128
                               : kLevels == Levels::kE2M1      ? 16
                                                               : 0;
  static constexpr unsigned kMaxCode = kHasOffset ? (1U << kBits) - 1 : 2 * kZero - 1;
  // Codes that are too large for the instruction set are multiplied a nibble at a time.
  static constexpr std::size_t kSlices = kMaxCode > kLargestCode ? 2 : 1;

  // Where the instruction takes signed bytes, full-range codes go in less 128.
  static constexpr bool kLowered = kSignedCodes && kMaxCode > 127;
  static constexpr int kDotZero = kLowered ? kZero - 128 : kZero;

  // weight = scale * (code - kZero) + offset, for one vector of rows and one group of columns.
  struct Factors {
    Floats scales[kParts];
    Floats offsets[kParts];
  };

  struct Block {
    Floats scales[kTileVectors];
    Floats offsets[kTileVectors];
  };

  static bool serves(const Scheme& scheme) {
    return scheme.bits == kBits && scheme.levels == kLevels && scheme.sub_block == kSubBlock &&
           scheme.has_offset == kHasOffset;
  }

  // Calls visit(block, the group's bytes, its first column, index of the tile) for each group in turn.
  template <class Visit>
  [[gnu::always_inline]] static void walk(const Tile& tile, Visit visit) {
    const Scalar scalar = tile.scheme.scalar;
    const std::size_t header_bytes = block_header_bytes(tile.scheme);
    const std::size_t stride = tile.stride;
    const std::size_t block_cols = tile.scheme.block;
    const std::size_t count = tile.count;
    const std::uint8_t* at = tile.bytes;
    for (std::size_t col = 0, cols = tile.cols; col < cols;) {
      Block blocks[kMaxTiles];
      SLUICE_KEEP_LOOP for (std::size_t i = 0; i < count; ++i) {
        SLUICE_UNROLL for (std::size_t v = 0; v < kTileVectors; ++v) {
          blocks[i].scales[v] = load_scalars(scalar, at + i * stride, v);
          if constexpr (kLevels == Levels::kE2M1) blocks[i].scales[v] *= 0.5F;
          if constexpr (kHasOffset)
            blocks[i].offsets[v] = load_scalars(scalar, at + i * stride + header_bytes / 2, v);
        }
      }
      at += header_bytes;
      for (const std::size_t end = col + block_cols; col < end; col += kGroup, at += kGroupBytes) {
        SLUICE_KEEP_LOOP for (std::size_t i = 0; i < count; ++i) visit(blocks[i], at + i * stride, col, i);
      }
    }
  }

  [[gnu::always_inline]] static Factors factors(const Block& block, const std::uint8_t* group,
                                                std::size_t vector) {
    Factors result;
    SLUICE_UNROLL for (std::size_t part = 0; part < kParts; ++part) {
      result.scales[part] = block.scales[vector];
      result.offsets[part] = kHasOffset ? block.offsets[vector] : Floats{};
      if constexpr (kSubBlock != 0) {
        const std::uint8_t* subs = group + part * kTileRows + vector * kLanes;
        result.scales[part] *= to_floats(load_int8(subs));
        if constexpr (kHasOffset) result.offsets[part] *= to_floats(load_int8(subs + kParts * kTileRows));
      }
    }
    return result;
  }

  // The codes are the sum of slice << (4 * index) over the slices.
  [[gnu::always_inline]] static Words slice(const std::uint8_t* group, std::size_t vector, std::size_t quad,
                                            std::size_t index) {
    constexpr std::size_t kLow = low_field_bits(kBits);
    const std::uint8_t* planes = group + group_header_bytes(kScheme) + vector * sizeof(Words);
    Words result = field<kLow, 0>(planes, quad);
    if constexpr (kBits > kLow) result |= field<kBits - kLow, kLow>(planes + kLow * kPlaneBytes, quad);
    if constexpr (kLevels == Levels::kNonLinear || kLevels == Levels::kE2M1)
      return look_up(kTable.slices[index], result);
    return kSlices == 1 ? result : (result >> (4 * index)) & 0x0F0F0F0FU;
  }

 private:
  // A field of kWidth bits, moved to bit kAt of each byte.
  template <std::size_t kWidth, std::size_t kAt>
  [[gnu::always_inline]] static Words field(const std::uint8_t* planes, std::size_t quad) {
    const auto plane = load<Words>(planes + quad % kWidth * kPlaneBytes);
    const std::size_t from = quad / kWidth * kWidth;
    return (from >= kAt ? plane >> (from - kAt) : plane << (kAt - from)) &
           (0x01010101U * ((1U << kWidth) - 1) << kAt);
  }

  struct Table {
    std::uint8_t slices[kSlices][16];
  };
  static constexpr Table kTable = [] {
    Table table{};
    for (std::size_t i = 0; i < 16; ++i) {
      const std::int8_t level = kLevels == Levels::kE2M1 ? kDoubledE2M1Levels[i] : kNonLinearLevels[i];
      for (std::size_t index = 0; index < kSlices; ++index) {
        table.slices[index][i] =
            static_cast<std::uint8_t>(kSlices == 1 ? level + kZero : (level + kZero) >> (4 * index) & 15);
      }
    }
    return table;
  }();
};

// Calls action(format) with the Format that serves `scheme`.
template <class Action>
void with_format(const Scheme& scheme, Action action) {
  using enum Levels;
  const auto among = [&](auto... formats) {
    return ((decltype(formats)::serves(scheme) && (action(formats), true)) || ...);
  };
  [[maybe_unused]] const bool served =
      among(Format<4, kUnsigned, 32>(), Format<6, kCentred, 16>(), Format<5, kUnsigned, 32>(),
            Format<3, kCentred, 16>(), Format<2, kUnsigned, 16>(),                   // K-quants
            Format<4, kCentred>(), Format<8, kCentred>(), Format<5, kCentred>(),     // symmetric
            Format<4, kUnsigned>(), Format<8, kUnsigned>(), Format<6, kUnsigned>(),  // affine
            Format<5, kUnsigned>(), Format<3, kUnsigned>(), Format<2, kUnsigned>(),  //
            Format<4, kE2M1>(), Format<4, kNonLinear>(), Format<4, kNonLinear, 32>());
  assert(served);
}

}  // namespace sluice::cpu::SLUICE_ISA
