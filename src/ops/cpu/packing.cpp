#include "ops/cpu/packing.h"

#include <algorithm>
#include <limits>

#include "ops/cpu/layout.h"
#include "ops/cpu/transposing.h"

namespace sluice::cpu {
namespace {

using Byte = std::uint8_t;

// Where in a tile the first row's values lie, for each of CodedRows' arrays.
struct Places {
  Places(const Scheme& scheme, std::size_t cols);

  std::vector<std::size_t> codes;  // of each plain float, pair of 8-bit floats, or group of integers
  std::vector<std::size_t> scales;
  std::vector<std::size_t> offsets;
  std::vector<std::size_t> sub_scales;
  std::vector<std::size_t> sub_offsets;
};

Places::Places(const Scheme& scheme, std::size_t cols) {
  std::size_t end = 0;
  const auto add = [&](std::vector<std::size_t>& places, std::size_t count, std::size_t row_bytes) {
    for (; count > 0; --count) places.push_back(std::exchange(end, end + kTileRows * row_bytes));
  };
  const std::size_t width = byte_size(scheme.scalar);
  if (scheme.is_plain()) {
    add(codes, cols, width);
    return;
  }
  for (std::size_t col = 0; col < cols; col += scheme.block) {
    add(scales, 1, width);
    add(offsets, scheme.has_offset ? 1 : 0, width);
    if (!scheme.is_integral()) {
      add(codes, scheme.block / 2, 2);
      continue;
    }
    for (std::size_t group = 0; group < scheme.block / kGroup; ++group) {
      add(sub_scales, sub_blocks_per_group(scheme), 1);
      add(sub_offsets, scheme.has_offset ? sub_blocks_per_group(scheme) : 0, 1);
      add(codes, 1, scheme.bits * kGroup / 8);
    }
  }
}

// Stores the field of kWidth bits at bit kAt of four rows' quads.
template <std::size_t kWidth, std::size_t kAt>
void pack_field(const std::array<Square<4>, 2>& quads, Byte* planes) {
  constexpr std::uint32_t kMask = 0x01010101U * ((1U << kWidth) - 1);
  for (std::size_t plane = 0; plane < kWidth; ++plane) {
    Words words{};
    for (std::size_t quad = plane; quad < kQuads; quad += kWidth)
      words |= ((quads[quad / 4][quad % 4] >> kAt) & kMask) << (quad - plane);
    std::memcpy(planes + plane * kPlaneBytes, &words, sizeof(words));
  }
}

template <std::size_t kBits>
[[gnu::flatten]] void pack_groups(const Byte* codes, std::size_t rows, std::span<const std::size_t> places,
                                  Byte* tile) {
  constexpr std::size_t kLow = low_field_bits(kBits);
  const std::size_t cols = places.size() * kGroup;
  for (const std::size_t place : places) {
    for (std::size_t row = 0; row < rows; row += 4) {
      const Byte* first = codes + row * cols;
      const std::array quads = {load_columns<4>(first, cols, rows - row),
                                load_columns<4>(first + kGroup / 2, cols, rows - row)};
      Byte* planes = tile + place + 4 * row;
      pack_field<kLow, 0>(quads, planes);
      if constexpr (kBits > kLow) pack_field<kBits - kLow, kLow>(quads, planes + kLow * kPlaneBytes);
    }
    codes += kGroup;
  }
}

using Pack = void (*)(const Byte*, std::size_t, std::span<const std::size_t>, Byte*);
constexpr std::array<Pack, 9> kPackGroupsByBits = {nullptr,        nullptr,        pack_groups<2>,
                                                   pack_groups<3>, pack_groups<4>, pack_groups<5>,
                                                   pack_groups<6>, nullptr,        pack_groups<8>};
constexpr std::array<Pack, 5> kTransposeByWidth = {nullptr, transpose<1>, transpose<2>, nullptr,
                                                   transpose<4>};

// The kernels cannot tell an 8-bit NaN from a large number, so its block's scale says it.
void mark_nans(const Byte* codes, std::size_t block, std::size_t rows, std::span<const std::size_t> scales,
               Byte* tile) {
  constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
  for (std::size_t row = 0; row < rows; ++row) {
    for (const std::size_t place : scales) {
      Byte largest = 0;
      for (std::size_t i = 0; i < block; ++i) largest = std::max<Byte>(largest, *codes++ & 0x7F);
      if (largest == 0x7F) std::memcpy(tile + place + sizeof(kNaN) * row, &kNaN, sizeof(kNaN));
    }
  }
}

// From row `first` on of the `count` in `coded`.
void pack_tile(const Scheme& scheme, const Places& places, const CodedRows& coded, std::size_t count,
               std::size_t first, Byte* tile) {
  const std::size_t rows = std::min(kTileRows, count - first);
  const auto from_first = [&](const auto& array) {
    return reinterpret_cast<const Byte*>(array.data()) + array.size() / count * first;
  };
  const Pack scalars = kTransposeByWidth[byte_size(scheme.scalar)];
  const Pack codes = scheme.is_plain()      ? scalars
                     : scheme.is_integral() ? kPackGroupsByBits[scheme.bits]
                                            : transpose<2>;
  codes(from_first(coded.codes), rows, places.codes, tile);
  scalars(from_first(coded.scales), rows, places.scales, tile);
  scalars(from_first(coded.offsets), rows, places.offsets, tile);
  transpose<1>(from_first(coded.sub_scales), rows, places.sub_scales, tile);
  transpose<1>(from_first(coded.sub_offsets), rows, places.sub_offsets, tile);
  if (scheme.levels == Levels::kE4M3)
    mark_nans(from_first(coded.codes), scheme.block, rows, places.scales, tile);
}

}  // namespace

void pack_tiles(const StoredMatrix& stored, RowReader& reader, Byte* tiles) {
  constexpr std::size_t kReadWeights = 1U << 16;  // few reads, yet within the second-level cache
  const Scheme& scheme = stored.encoding.scheme;
  const Places places(scheme, stored.cols);
  const std::size_t read_rows = round_up(ceil_div(kReadWeights, stored.cols), kTileRows);
  for (std::size_t first = 0; first < stored.rows; first += read_rows) {
    const std::size_t rows = std::min(read_rows, stored.rows - first);
    const CodedRows& coded = reader.read(stored.slice(first, rows));
    for (std::size_t row = 0; row < rows; row += kTileRows, tiles += tile_bytes(scheme, stored.cols))
      pack_tile(scheme, places, coded, rows, row, tiles);
  }
}

}  // namespace sluice::cpu
