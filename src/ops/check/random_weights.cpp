#include "ops/check/random_weights.h"

#include <cmath>
#include <limits>

#include "checkpoint/gguf_types.h"

namespace sluice::check {
namespace {

using Bytes = std::vector<std::uint8_t>;

ByteRange range_of(Bytes bytes) {
  const std::size_t size = bytes.size();
  return {memory_source(std::move(bytes)), 0, size};
}

// `count` units of random bytes, each drawn again until `accept` takes it.
template <class Accept>
ByteRange draw(std::size_t count, std::size_t unit_bytes, std::mt19937& random, Accept accept) {
  Bytes all;
  Bytes unit(unit_bytes);
  while (all.size() < count * unit_bytes) {
    for (std::uint8_t& byte : unit) byte = static_cast<std::uint8_t>(random());
    if (accept(unit)) all.insert(all.end(), unit.begin(), unit.end());
  }
  return range_of(std::move(all));
}

}  // namespace

std::vector<Encoding> all_encodings() {
  std::vector<Encoding> encodings;
  for (std::uint32_t type = 0; type < 64; ++type) {
    if (const Encoding* encoding = gguf_encoding(type)) encodings.push_back(*encoding);
  }
  for (const std::size_t bits : {2, 3, 4, 5, 6, 8}) {
    const Scheme scheme{bits, static_cast<Scalar>(bits % 3), Levels::kUnsigned, true,
                        std::size_t{32} << (bits / 3)};
    encodings.push_back({"MLX " + std::to_string(bits), scheme});
  }
  encodings.push_back({"MLX mxfp4", kMxfp4});
  encodings.push_back({"int4", {4, Scalar::kBF16, Levels::kCentred, false, 128}});
  encodings.push_back({"int4 with zero points", {4, Scalar::kBF16, Levels::kUnsigned, true, 64, 32}});
  encodings.push_back({"FP8", {8, Scalar::kF32, Levels::kE4M3, false, 64}});
  return encodings;
}

StoredMatrix random_matrix(const Encoding& encoding, std::size_t rows, std::size_t cols,
                           std::mt19937& random) {
  const Scheme& scheme = encoding.scheme;
  const std::size_t blocks = rows * cols / scheme.block;
  const auto scalars = [&](float largest) {
    return draw(blocks, byte_size(scheme.scalar), random, [&](const Bytes& unit) {
      const float size = std::abs(read_scalar(scheme.scalar, unit.data()));
      return size <= largest && size >= largest / 64;
    });
  };
  if (scheme.is_plain()) return {rows, cols, encoding, scalars(1)};
  if (encoding.block_bytes == 0) {
    const ByteRange codes = draw(rows * cols * scheme.bits / 8, 1, random, [&](const Bytes& unit) {
      return scheme.is_integral() || unit[0] % 128 != 127;
    });
    return {rows,
            cols,
            encoding,
            codes,
            scalars(1 / static_cast<float>(1U << scheme.bits)),
            scheme.sub_block != 0 ? draw(blocks, 1, random, [](const Bytes& zero) { return zero[0] < 16; })
            : scheme.has_offset   ? scalars(0.5)
                                  : ByteRange()};
  }
  // A few sound blocks are enough, and far quicker to find than a fresh one for every place.
  constexpr std::size_t kDistinct = 61;
  const ByteRange sound = draw(kDistinct, encoding.block_bytes, random, [&](const Bytes& unit) {
    const float size =
        largest_magnitude(StoredMatrix{1, scheme.block, encoding, range_of(unit)}.read_floats());
    return size <= 1 && size >= 1.0F / 64;
  });
  Bytes data(blocks * encoding.block_bytes);
  for (std::size_t at = 0; at < data.size(); at += encoding.block_bytes) {
    sound.source->read(random() % kDistinct * encoding.block_bytes,
                       std::span(data).subspan(at, encoding.block_bytes));
  }
  return {rows, cols, encoding, range_of(std::move(data))};
}

StoredMatrix float_matrix(std::size_t cols, const Floats& values) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(values.data());
  return {values.size() / cols, cols, plain_encoding(Scalar::kF32),
          range_of({bytes, bytes + values.size() * sizeof(float)})};
}

float largest_magnitude(const Floats& values) {
  float largest = 0;
  for (const float value : values) {
    largest =
        std::isfinite(value) ? std::max(largest, std::abs(value)) : std::numeric_limits<float>::infinity();
  }
  return largest;
}

}  // namespace sluice::check
