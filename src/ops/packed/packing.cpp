#include "ops/packed/packing.h"

#include <algorithm>

#include "base/error.h"
#include "ops/packed/layout.h"
#include "ops/packed/transposing.h"

namespace sluice::packed {
namespace {

using Byte = std::uint8_t;
using PlaceList = std::vector<std::size_t>;

// Where in a tile the first row's values lie.
struct Places {
  Places(const Scheme& scheme, std::size_t cols);

  PlaceList codes;  // of each plain float, pair of 8-bit floats, or group of integers
  PlaceList scales;
  PlaceList offsets;
};

Places::Places(const Scheme& scheme, std::size_t cols) {
  std::size_t end = 0;
  const auto add = [&](PlaceList& places, std::size_t count, std::size_t bytes) {
    for (; count > 0; --count) places.push_back(std::exchange(end, end + bytes));
  };
  const std::size_t scalar_bytes = kTileRows * byte_size(scheme.scalar);
  if (scheme.is_plain()) {
    add(codes, cols, scalar_bytes);
    return;
  }
  for (std::size_t col = 0; col < cols; col += scheme.block) {
    add(scales, 1, scalar_bytes);
    add(offsets, scheme.has_offset ? 1 : 0, kTileRows * scheme.offset_bytes());
    if (scheme.is_integral()) {
      add(codes, scheme.block / kGroup, group_bytes(scheme));
    } else {
      add(codes, scheme.block / 2, 2 * kTileRows);
    }
  }
}

// One group of four rows.
struct Quads {
  Words operator[](std::size_t quad) const { return halves[quad / 4][quad % 4]; }

  std::array<Square<4>, 2> halves;
};

void put_words(Words words, Byte* at) { std::memcpy(at, &words, sizeof(words)); }

// Stores the field of kWidth bits at bit kAt of the quads.
template <std::size_t kWidth, std::size_t kAt>
void pack_field(const Quads& quads, Byte* planes) {
  constexpr std::uint32_t kMask = 0x01010101U * ((1U << kWidth) - 1);
  for (std::size_t plane = 0; plane < kWidth; ++plane) {
    Words words{};
    for (std::size_t quad = plane; quad < kQuads; quad += kWidth)
      words |= ((quads[quad] >> kAt) & kMask) << (quad - plane);
    put_words(words, planes + plane * kPlaneBytes);
  }
}

template <std::size_t kBits>
void pack_bits(const Quads& quads, std::size_t row, Byte* planes) {
  constexpr std::size_t kLow = low_field_bits(kBits);
  planes += 4 * row;
  if constexpr (kBits == 3) {
    const Words tops[] = {quads[6] & 0x03030303U, quads[7] & 0x03030303U,
                          (quads[6] >> 2 & 0x01010101U) | (quads[7] >> 1 & 0x02020202U)};
    for (std::size_t i = 0; i < 3; ++i)
      put_words(quads[i] | quads[3 + i] << 3 | tops[i] << 6, planes + i * kPlaneBytes);
  } else {
    pack_field<kLow, 0>(quads, planes);
    if constexpr (kBits > kLow) pack_field<kBits - kLow, kLow>(quads, planes + kLow * kPlaneBytes);
  }
}

// The rows must come in order, since later ones are added to the bytes of earlier ones.
void pack_ternary(const Quads& quads, std::size_t row, Byte* planes) {
  Words numbers{};
  for (std::size_t quad = 0; quad < kDigitsInAByte; ++quad) numbers = 3 * numbers + quads[quad];
  // The fraction is rounded up, so that no digit falls short.
  for (std::size_t i = 0; i < sizeof(Words); ++i)
    planes[4 * row + i] = static_cast<Byte>(ceil_div(256 * (numbers[i / 4] >> i % 4 * 8 & 0xFF), 243));
  const std::size_t shift = kTernaryQuad.shift_of(4 * row);
  Byte* at = planes + kPlaneBytes + kTernaryQuad.byte_of(4 * row);
  for (std::size_t quad = kDigitsInAByte; quad < kQuads; ++quad, at += kTernaryQuad.bytes())
    put_words(shift == 0 ? quads[quad] : load_unaligned<Words>(at) | quads[quad] << shift, at);
}

template <void (*kPackQuads)(const Quads&, std::size_t, Byte*)>
[[gnu::flatten]] void pack_groups(const Byte* codes, std::size_t rows, std::span<const std::size_t> places,
                                  Byte* planes) {
  const std::size_t cols = places.size() * kGroup;
  for (const std::size_t place : places) {
    for (std::size_t row = 0; row < rows; row += 4) {
      const Byte* first = codes + row * cols;
      kPackQuads(
          {load_columns<4>(first, cols, rows - row), load_columns<4>(first + kGroup / 2, cols, rows - row)},
          row, planes + place);
    }
    codes += kGroup;
  }
}

// Codes of 4 bits are joined into their bytes first, which leaves half as much to transpose.
void pack_nibbles(const Byte* codes, std::size_t rows, std::span<const std::size_t> places, Byte* planes) {
  const std::size_t cols = places.size() * kGroup;
  for (const std::size_t place : places) {
    for (std::size_t row = 0; row < rows; row += 4) {
      Square<4> joined{};
      for (std::size_t i = 0; i < 4 && row + i < rows; ++i) {
        const Byte* first = codes + (row + i) * cols;
        joined[i] = load_unaligned<Words>(first) | load_unaligned<Words>(first + kGroup / 2) << 4;
      }
      const Square<4> quads = transposed<4>(joined);
      for (std::size_t plane = 0; plane < 4; ++plane)
        put_words(quads[plane], planes + place + plane * kPlaneBytes + 4 * row);
    }
    codes += kGroup;
  }
}

using Pack = void (*)(const Byte*, std::size_t, std::span<const std::size_t>, Byte*);
constexpr std::array<Pack, 9> kPackGroupsByBits = {nullptr,
                                                   pack_groups<pack_bits<1>>,
                                                   pack_groups<pack_bits<2>>,
                                                   pack_groups<pack_bits<3>>,
                                                   pack_nibbles,
                                                   pack_groups<pack_bits<5>>,
                                                   pack_groups<pack_bits<6>>,
                                                   nullptr,
                                                   pack_groups<pack_bits<8>>};
constexpr std::array<Pack, 5> kTransposeByWidth = {nullptr, transpose<1>, transpose<2>, nullptr,
                                                   transpose<4>};

// Stores bits [at, at + fields.bits) of the values, which are in order.
template <class Value>
void put_fields(const Value* __restrict values, std::size_t at, Fields fields, Byte* __restrict out) {
  const std::size_t bytes = fields.bytes();
  const auto mask = static_cast<Byte>((1U << fields.bits) - 1);
  std::fill_n(out, bytes, 0);
  for (std::size_t shift = 0; bytes != 0 && shift < 8; shift += fields.bits, values += bytes) {
    for (std::size_t i = 0; i < bytes; ++i) out[i] |= static_cast<Byte>((values[i] >> at & mask) << shift);
  }
}

// Packs the tiles of one matrix, one after the other.
class TilePacker {
 public:
  TilePacker(const Scheme& scheme, std::size_t cols)
      : scheme_(scheme), places_(scheme, cols), group_(coding_of(scheme)) {}

  // Packs one tile, starting at row `first` of the `count` rows in `coded`.
  void pack(const CodedRows& coded, std::size_t count, std::size_t first, Byte* tile) {
    rows_ = std::min(kTileRows, count - first);
    tile_ = tile;
    const auto from_first = [&](const auto& array) {
      return reinterpret_cast<const Byte*>(array.data() + array.size() / count * first);
    };
    const Pack scalars = kTransposeByWidth[byte_size(scheme_.scalar)];
    if (scheme_.is_plain()) return scalars(from_first(coded.codes), rows_, places_.codes, tile);

    scalars(from_first(coded.scales), rows_, places_.scales, tile);
    if (scheme_.has_offset)
      kTransposeByWidth[scheme_.offset_bytes()](from_first(coded.offsets), rows_, places_.offsets, tile);
    if (!scheme_.is_integral()) {
      transpose<2>(from_first(coded.codes), rows_, places_.codes, tile);
      return mark_nans(from_first(coded.codes), scheme_.block);
    }
    if (const Pack planes = planes_packer())
      planes(from_first(coded.codes), rows_, places_.codes, tile + group_.planes_at);
    if (!coded.indices.empty()) pack_indices(from_first(coded.indices));
    if (!coded.sub_scales.empty()) pack_factors(from_first(coded.sub_scales), 0);
    if (!coded.sub_offsets.empty()) pack_factors(from_first(coded.sub_offsets), group_.sub_offsets_at);
    if (scheme_.has_float_sub_scales())
      mark_nans(from_first(coded.sub_scales), scheme_.block / scheme_.sub_block);
  }

 private:
  Pack planes_packer() const {
    if (scheme_.levels == Levels::kTernary) return pack_groups<pack_ternary>;
    if (!has_codebook(scheme_.levels)) return kPackGroupsByBits[scheme_.bits];
    return kPackGroupsByBits[codebook_of(scheme_.levels).has_signs ? 1 : 0];
  }

  // Turns [row][value] into [value][row] in `out`, with zeros for absent rows.
  template <class Value>
  void transpose_groups(const Byte* values, std::size_t per_group, std::vector<Value>& out) {
    out.assign(places_.codes.size() * per_group, 0);
    columns_.resize(out.size() / kTileRows);
    for (std::size_t i = 0; i < columns_.size(); ++i) columns_[i] = i * kTileRows * sizeof(Value);
    transpose<sizeof(Value)>(values, rows_, columns_, reinterpret_cast<Byte*>(out.data()));
  }

  void pack_factors(const Byte* factors, std::size_t at) {
    const Fields fields = group_.sub_scales;
    const std::size_t dropped_bits = has_codebook(scheme_.levels) ? 1 : 0;
    transpose_groups(factors, fields.count, factors_);
    for (const Byte* next = factors_.data(); const std::size_t place : places_.codes) {
      if (fields.bits == 8) {
        std::copy_n(next, fields.count, tile_ + place + at);
      } else {
        put_fields(next, dropped_bits, fields, tile_ + place + at);
      }
      next += fields.count;
    }
  }

  void pack_indices(const Byte* indices) {
    const Fields high = group_.high_indices;
    transpose_groups(indices, high.count, indices_);
    for (const std::uint16_t* next = indices_.data(); const std::size_t place : places_.codes) {
      put_fields(next, 0, {high.count, 8}, tile_ + place + group_.indices_at);
      put_fields(next, 8, high, tile_ + place + group_.high_indices_at);
      next += high.count;
    }
  }

  // The kernels cannot tell an 8-bit NaN from a large number, so its block's scale is set to NaN. Every type
  // of scale is NaN when all its bits are set.
  void mark_nans(const Byte* floats, std::size_t per_block) const {
    const std::size_t width = byte_size(scheme_.scalar);
    for (std::size_t row = 0; row < rows_; ++row) {
      for (const std::size_t place : places_.scales) {
        Byte largest = 0;
        for (std::size_t i = 0; i < per_block; ++i) largest = std::max<Byte>(largest, *floats++ & 0x7F);
        if (largest == 0x7F) std::fill_n(tile_ + place + width * row, width, 0xFF);
      }
    }
  }

  Scheme scheme_;
  Places places_;
  GroupLayout group_;
  std::size_t rows_ = 0;
  Byte* tile_ = nullptr;
  PlaceList columns_;
  std::vector<Byte> factors_;
  std::vector<std::uint16_t> indices_;
};

bool has_layout(const Scheme& scheme, std::size_t cols) {
  if (scheme.is_plain()) return scheme.scalar != Scalar::kE8M0;
  const Coding coding = coding_of(scheme);
  return (coding == coding_of(kMxfp8) || std::ranges::count(kCodings, coding) != 0) &&
         scheme.has_offset == coding.has_offset() &&
         (!scheme.has_zero_point || (scheme.has_offset && scheme.sub_block == 0)) &&
         scheme.block % kGroup == 0 && cols % scheme.block == 0;
}

}  // namespace

std::size_t packed_bytes(const StoredMatrix& stored) {
  const Scheme& scheme = stored.encoding.scheme;
  if (!has_layout(scheme, stored.cols)) {
    fail("there are no kernels for {} weights of {} bits, in blocks of {} and rows of {}",
         stored.encoding.name, scheme.bits, scheme.block, stored.cols);
  }
  return ceil_div(stored.rows, kTileRows) * tile_bytes(scheme, stored.cols);
}

void pack_tiles(const StoredMatrix& stored, RowReader& reader, Byte* tiles) {
  constexpr std::size_t kReadWeights = 1U << 16;  // few reads, yet within the L2 cache
  const Scheme& scheme = stored.encoding.scheme;
  const std::size_t bytes = packed_bytes(stored);
  if (stored.rows % kTileRows != 0 || stored.cols % kGroup != 0) std::fill_n(tiles, bytes, 0);  // the padding
  TilePacker packer(scheme, stored.cols);
  const std::size_t read_rows = round_up(ceil_div(kReadWeights, stored.cols), kTileRows);
  for (std::size_t first = 0; first < stored.rows; first += read_rows) {
    const std::size_t rows = std::min(read_rows, stored.rows - first);
    const CodedRows& coded = reader.read(stored.slice(first, rows));
    for (std::size_t row = 0; row < rows; row += kTileRows, tiles += tile_bytes(scheme, stored.cols))
      packer.pack(coded, rows, row, tiles);
  }
}

}  // namespace sluice::packed
