#include "checkpoint/tensor_scale.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "checkpoint/derived.h"
#include "checkpoint/gguf_scalar_blocks.h"

namespace sluice {
namespace {

// Reading throws if a sub-scale is negative or NaN. Each run of kStride bytes starts with kCount of them.
template <std::size_t kCount, std::size_t kStride>
ByteRange with_sound_sub_scales(const Module& module, const ByteRange& bytes) {
  return checked(bytes, [place = module.place()](std::span<const std::uint8_t> read) {
    constexpr std::uint8_t kNan = 0x7F;
    std::uint8_t largest = 0;
    for (std::size_t at = 0; at < read.size(); at += kStride) {
      for (std::size_t i = 0; i < kCount; ++i) largest = std::max(largest, read[at + i]);
    }
    if (largest >= kNan) fail("{} has an NVFP4 block scale that is negative or NaN", place);
  });
}

// Unpacks blocks without writing the scales, since there is one scale per row rather than per file block.
template <class Type>
[[gnu::flatten]] void unpack_without_scales(std::span<const std::uint8_t> blocks, CodedRows& out) {
  constexpr Scheme kScheme = Type::kScheme;
  gguf::Block block{};
  for (std::size_t i = 0; i < blocks.size() / Type::kBytes; ++i) {
    Type::unpack(&blocks[i * Type::kBytes], block);
    std::memcpy(&out.codes[i * kScheme.block], block.codes.data(), kScheme.block);
    if constexpr (kScheme.sub_block != 0) {
      constexpr std::size_t kSubs = kScheme.block / kScheme.sub_block;
      std::memcpy(&out.sub_scales[i * kSubs], block.sub_scales.data(), kSubs);
    }
  }
}

// Returns one value for each of the module's matrices, or one for all, or none if the tensor is absent.
StoredMatrix stored_scales(const Module& module, std::string_view suffix) {
  const TensorEntry* entry = suffix.empty() ? nullptr : module.take(suffix);
  if (entry == nullptr) return {};
  if (entry->encoding == nullptr || !entry->encoding->scheme.is_plain())
    module.refuse(fmt::format("has a {} of type {}; it must be F32, F16 or BF16", suffix, entry->type));
  const std::size_t count = entry->bytes.size / entry->encoding->bytes_of(1);
  if (count != 1) check_shape(module.name + std::string(suffix), *entry, {module.matrices()});
  return {count, 1, *entry->encoding, entry->bytes};
}

float scale_of(const StoredMatrix& scales, std::size_t matrix) {
  return scales.slice(matrix % scales.rows, 1).read_floats().front();
}

}  // namespace

ByteRange row_scales(const Module& module, const TensorScale& scale) {
  const std::size_t rows = module.rows();
  const StoredMatrix stored = stored_scales(module, scale.suffix);
  const auto factor_of = [stored, divisors = stored_scales(module, scale.divisor_suffix),
                          to_factor = scale.to_factor, place = module.place()](std::size_t matrix) {
    float factor = stored.rows == 0 ? 1 : to_factor(scale_of(stored, matrix));
    if (divisors.rows != 0) factor /= scale_of(divisors, matrix);
    if (!std::isfinite(factor)) fail("{} has a tensor scale that is not finite", place);
    return factor;
  };
  const std::size_t sharing = rows / module.matrices();
  ByteRange range = computed_rows(rows, sizeof(float),
                                  [=](std::size_t first, std::size_t count, std::span<std::uint8_t> out) {
                                    float factor = 0;
                                    for (std::size_t i = 0; i < count; ++i) {
                                      if (i == 0 || (first + i) % sharing == 0)
                                        factor = factor_of((first + i) / sharing);
                                      std::memcpy(&out[i * sizeof(float)], &factor, sizeof(float));
                                    }
                                  });
  range.stored_share = static_cast<double>(stored.data.size) / static_cast<double>(range.size);
  return range;
}

StoredMatrix read_nvfp4(const Module& module, std::string encoding_name, std::string_view sub_scale_suffix,
                        const TensorScale& scale) {
  const Scheme scheme = nvfp4_scheme(module.cols());
  if (module.cols() % kGroupUnit != 0)
    module.refuse(fmt::format("is NVFP4 in rows that are not a multiple of {} wide", kGroupUnit));
  const TensorEntry& sub_scales = *module.take(sub_scale_suffix);
  module.check_columns(sub_scales, sub_scale_suffix, module.cols() / scheme.sub_block);
  return {.rows = module.rows(),
          .cols = module.cols(),
          .encoding = {std::move(encoding_name), scheme},
          .data = module.weight.bytes,
          .scales = row_scales(module, scale),
          .sub_scales = with_sound_sub_scales<1, 1>(module, sub_scales.bytes)};
}

StoredMatrix with_gguf_scale(const Module& module, StoredMatrix matrix) {
  using gguf::Fp8Block;
  using gguf::Nvfp4Block;
  constexpr std::string_view kSuffix = ".scale";
  Encoding& encoding = matrix.encoding;
  if (encoding.scheme == Nvfp4Block::kScheme) {
    encoding.unpack_blocks = unpack_without_scales<Nvfp4Block>;
    matrix.data = with_sound_sub_scales<4, Nvfp4Block::kBytes>(module, matrix.data);
  } else if (encoding.scheme == Fp8Block::kScheme) {
    encoding.unpack_blocks = unpack_without_scales<Fp8Block>;
  } else {
    if (module.take(kSuffix) == nullptr) return matrix;
    module.refuse(fmt::format("is {} and has a {}, which is supported only for NVFP4 and F8_E4M3",
                              encoding.name, kSuffix));
  }
  encoding.block_bytes = encoding.bytes_of(matrix.cols);
  encoding.scheme.block = matrix.cols;
  matrix.scales = row_scales(module, {kSuffix});
  return matrix;
}

}  // namespace sluice
