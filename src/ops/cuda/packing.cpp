#include "ops/cuda/packing.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::cuda {
namespace {

using Byte = std::uint8_t;

Form form_of(const Scheme& scheme) {
  using enum Form;
  if (scheme.is_plain())
    return scheme.scalar == Scalar::kF32 ? kF32 : scheme.scalar == Scalar::kF16 ? kF16 : kBF16;
  if (scheme.levels == Levels::kE4M3) return kFp8;
  if (scheme.levels == Levels::kE2M1 || scheme.levels == Levels::kNonLinear) return kTable;
  if (scheme.sub_block == 16) return scheme.bits == 2 ? kHalves2 : scheme.bits == 3 ? kHalves3 : kHalves6;
  return std::array{kBits2, kBits3, kBits4, kBits5, kBits6, kBits8, kBits8}.at(scheme.bits - 2);
}

// One row of a tile, and where its lanes' data go.
struct RowSlot {
  explicit RowSlot(std::size_t row) : pair(row % 8), side(row / 8) {}

  std::size_t lane(std::size_t t) const { return 4 * pair + t; }
  std::size_t quad(std::size_t half) const { return 2 * half + side; }

  std::size_t pair;
  std::size_t side;
};

void pack_plain(const Weights& w, const Byte* values, RowSlot row, Byte* tile) {
  const auto cols = static_cast<std::size_t>(w.cols);
  for (std::size_t col = 0; col < cols; col += 4) {
    const std::size_t place = row.quad(col % kGroup / 16) * kLanes + row.lane(col % 16 / 4);
    std::copy_n(values + col * w.scalar_bytes, std::min<std::size_t>(4, cols - col) * w.scalar_bytes,
                tile + col / kGroup * w.group_bytes + place * 4 * w.scalar_bytes);
  }
}

template <class T>
void merge_bits(Byte* at, T bits) {
  bits |= load_unaligned<T>(at);
  std::memcpy(at, &bits, sizeof(bits));
}

template <int kWidth>
void put_field(std::uint32_t codes, std::size_t lane, std::size_t quad, Byte* field) {
  const std::uint32_t bits = (codes & 0x01010101U * ((1U << kWidth) - 1)) << quad * kWidth % 8;
  if constexpr (kWidth == 1) {
    merge_bits(field + 2 * lane, static_cast<std::uint16_t>(bits | bits >> 12));
  } else {
    merge_bits(field + 2 * kWidth * lane + quad * kWidth / 8 * 4, bits);
  }
}

template <int kBits>
void pack_codes(const Weights& w, const Byte* codes, RowSlot row, Byte* tile) {
  constexpr int kLow = low_field_bits(kBits);
  for (int group = 0; group < w.groups; ++group, tile += w.group_bytes) {
    for (std::size_t i = 0; i < kGroup / 4; ++i, codes += 4) {
      const auto quad = load_unaligned<std::uint32_t>(codes);
      put_field<kLow>(quad, row.lane(i % 4), row.quad(i / 4), tile);
      if constexpr (kBits > kLow)
        put_field<kBits - kLow>(quad >> kLow, row.lane(i % 4), row.quad(i / 4), tile + field_bytes(kLow));
    }
  }
}

using PackCodes = void (*)(const Weights&, const Byte*, RowSlot, Byte*);
constexpr std::array<PackCodes, 9> kPackCodesByBits = {nullptr,       nullptr,       pack_codes<2>,
                                                       pack_codes<3>, pack_codes<4>, pack_codes<5>,
                                                       pack_codes<6>, nullptr,       pack_codes<8>};

void pack_factors(const Scheme& scheme, const Weights& w, const CodedRows& coded, std::size_t index,
                  RowSlot row, Byte* tile) {
  const std::size_t halves = scheme.sub_block == 0 ? 0 : kGroup / scheme.sub_block;
  const std::size_t subs = w.groups * halves;
  for (std::size_t sub = 0; sub < subs; ++sub) {
    Byte* to = tile + sub / halves * w.group_bytes + field_bytes(static_cast<int>(scheme.bits)) +
               2 * (row.pair * halves + sub % halves) + row.side;
    *to = coded.sub_scales[index * subs + sub];
    if (w.has_offset) to[kTileRows * halves] = coded.sub_offsets[index * subs + sub];
  }
  const std::size_t blocks = w.cols / scheme.block;
  Byte* to = tile + w.groups * w.group_bytes + (2 * row.pair + row.side) * w.scalar_bytes;
  for (std::size_t block = index * blocks; block < (index + 1) * blocks; ++block) {
    for (const std::vector<Byte>* scalars : {&coded.scales, &coded.offsets}) {
      if (scalars->empty()) continue;
      std::copy_n(&(*scalars)[block * w.scalar_bytes], w.scalar_bytes, to);
      to += kTileRows * w.scalar_bytes;
    }
  }
}

}  // namespace

Weights describe(const Matrix& matrix) {
  // Far above any model's, and it keeps all offsets within a tile to 31 bits.
  constexpr std::size_t kMostCols = std::size_t{1} << 20;
  if (matrix.cols > kMostCols || matrix.rows > INT32_MAX - kTileRows)
    fail("a matrix of {} by {} is too large for the CUDA backend", matrix.rows, matrix.cols);
  const Scheme& scheme = matrix.scheme;
  const std::size_t groups = ceil_div(matrix.cols, kGroup);
  const std::size_t scalar_bytes = byte_size(scheme.scalar);
  const std::size_t factors = kTileRows * std::size_t{scheme.has_offset ? 2U : 1U};
  const std::size_t group_bytes =
      field_bytes(static_cast<int>(scheme.is_plain() ? 8 * scalar_bytes : scheme.bits)) +
      (scheme.sub_block == 0 ? 0 : factors * kGroup / scheme.sub_block);
  const std::size_t header_bytes =
      scheme.is_plain() ? 0 : matrix.cols / scheme.block * factors * scalar_bytes;
  const Form form = form_of(scheme);
  const std::size_t zero = form == Form::kTable                ? 128
                           : scheme.levels == Levels::kCentred ? 1U << (scheme.bits - 1)
                                                               : 0;
  return {.data = matrix.data.as<Byte>(),
          .rows = static_cast<int>(matrix.rows),
          .cols = static_cast<int>(matrix.cols),
          .groups = static_cast<int>(groups),
          .group_bytes = static_cast<int>(group_bytes),
          .tile_bytes = static_cast<int>(groups * group_bytes + header_bytes),
          .block_reciprocal = static_cast<std::uint32_t>(ceil_div(1U << 31, ceil_div(scheme.block, kGroup))),
          .zero = static_cast<std::uint16_t>(zero),
          .scalar_bytes = static_cast<std::uint16_t>(scalar_bytes),
          .form = form,
          .scalar = scheme.scalar,
          .has_offset = scheme.has_offset,
          .has_sub_scales = scheme.sub_block != 0};
}

void pack_tiles(const StoredMatrix& stored, RowReader& reader, std::vector<Byte>& tiles) {
  constexpr std::size_t kReadWeights = 1U << 16;  // few reads, yet within the second-level cache
  const Scheme& scheme = stored.encoding.scheme;
  const Weights w = describe({stored.rows, stored.cols, scheme, {}});
  tiles.assign(static_cast<std::size_t>(w.tiles()) * w.tile_bytes, 0);
  const std::size_t read_rows = ceil_div(kReadWeights, stored.cols);
  for (std::size_t first = 0; first < stored.rows; first += read_rows) {
    const std::size_t count = std::min(read_rows, stored.rows - first);
    const CodedRows& coded = reader.read(stored.slice(first, count));
    for (std::size_t i = 0; i < count; ++i) {
      const RowSlot row((first + i) % kTileRows);
      const Byte* codes = &coded.codes[i * (coded.codes.size() / count)];
      Byte* tile = &tiles[(first + i) / kTileRows * w.tile_bytes];
      if (scheme.is_plain()) {
        pack_plain(w, codes, row, tile);
      } else {
        kPackCodesByBits.at(scheme.bits)(w, codes, row, tile);
        pack_factors(scheme, w, coded, i, row, tile);
      }
    }
  }
}

}  // namespace sluice::cuda
