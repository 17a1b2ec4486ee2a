#include "checkpoint/compressed_tensors.h"

#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "checkpoint/derived.h"
#include "checkpoint/tensor_scale.h"

namespace sluice {
namespace {

std::uint64_t last_axis(const TensorEntry& tensor) { return tensor.shape.empty() ? 1 : tensor.shape.back(); }

// Unpacks the zero points to one byte per row and group, from words that hold one group of several rows.
ByteRange zero_points(const Module& module, const TensorEntry& packed, std::size_t bits, std::size_t groups) {
  const std::size_t per_word = 32 / bits;
  if (packed.type != "I32") module.refuse("has zero points, which are supported only packed");
  const std::size_t rows = module.rows() / module.matrices();
  const std::size_t lines = ceil_div(rows, per_word);
  check_shape(module.name + ".weight_zero_point", packed, {module.matrices(), lines, groups});
  ByteRange range = computed_rows(
      module.rows(), groups,
      [=, bytes = packed.bytes](std::size_t first, std::size_t count, std::span<std::uint8_t> out) {
        std::vector<std::uint8_t> words(4 * groups);
        for (std::size_t i = 0; i < count; ++i) {
          const std::size_t row = (first + i) % rows;
          if (i == 0 || row % per_word == 0)
            bytes.source->read(bytes.offset + ((first + i) / rows * lines + row / per_word) * words.size(),
                               words);
          for (std::size_t group = 0; group < groups; ++group) {
            out[i * groups + group] = static_cast<std::uint8_t>(
                load_unaligned<std::uint32_t>(&words[4 * group]) >> (row % per_word * bits) &
                ((1U << bits) - 1));
          }
        }
      });
  range.stored_share = static_cast<double>(packed.bytes.size) / static_cast<double>(range.size);
  return range;
}

StoredMatrix read_integers(const Module& module, const TensorEntry& scales) {
  const std::size_t cols = module.cols();
  const std::uint64_t words = last_axis(module.weight);
  const std::uint64_t groups = last_axis(scales);
  const std::size_t bits = words * 32 / cols;
  if ((bits != 4 && bits != 8) || bits * cols != words * 32 || groups == 0 || cols % groups != 0 ||
      cols / groups % kGroupUnit != 0) {
    module.refuse(
        fmt::format("has a shape that is not {} columns of 4 or 8 bits in groups that are a multiple of {}",
                    cols, kGroupUnit));
  }
  if (scales.encoding == nullptr)
    module.refuse(fmt::format("has {} scales; they must be F32, F16 or BF16", scales.type));
  if (module.take(".weight_g_idx") != nullptr)
    module.refuse("has reordered groups (actorder), which are not supported");
  module.take(".weight_shape");
  module.check_columns(module.weight, ".weight_packed", words);
  module.check_columns(scales, ".weight_scale", groups);

  const Scheme scheme{bits, scales.encoding->scheme.scalar, Levels::kCentered, false, cols / groups};
  StoredMatrix matrix{module.rows(),
                      cols,
                      {fmt::format("int{}/{}", bits, scheme.block), scheme},
                      module.weight.bytes,
                      scales.bytes};
  if (const TensorEntry* zeros = module.take(".weight_zero_point")) {
    matrix.encoding = {matrix.encoding.name + " with zero points",
                       zero_point_scheme(bits, scheme.scalar, scheme.block)};
    matrix.offsets = zero_points(module, *zeros, bits, groups);
  }
  return matrix;
}

bool is_e8m0(const TensorEntry& scales) { return scales.type == "U8" || scales.type == "F8_E8M0"; }

StoredMatrix read_mxfp8(const Module& module, const TensorEntry& scales, std::string_view suffix) {
  module.check_columns(scales, suffix, module.cols() / kMxfp8.block);
  return {module.rows(), module.cols(), {"MXFP8", kMxfp8}, module.weight.bytes, scales.bytes};
}

// Reads MXFP4 or NVFP4; the type of the scales tells which.
StoredMatrix read_4_bit_floats(const Module& module, std::string_view suffix, std::string_view writer,
                               const TensorScale& tensor_scale) {
  const TensorEntry& scales = *module.take(".weight_scale");
  if (module.weight.type != "U8" || (!is_e8m0(scales) && scales.type != "F8_E4M3")) {
    module.refuse(fmt::format("is {} with {} scales, which is not supported; supported are {}",
                              module.weight.type, scales.type, DeclaredQuantization::kSupported));
  }
  module.check_columns(module.weight, suffix, module.cols() / 2);
  if (!is_e8m0(scales)) {
    if (module.take(tensor_scale.suffix) == nullptr)
      module.refuse(fmt::format("is NVFP4, but its {} is missing", tensor_scale.suffix));
    return read_nvfp4(module, fmt::format("{} NVFP4", writer), ".weight_scale", tensor_scale);
  }
  if (module.cols() % kMxfp4.block != 0) module.refuse("cannot be MXFP4: its rows are not whole blocks");
  module.check_columns(scales, ".weight_scale", module.cols() / kMxfp4.block);
  return {module.rows(),
          module.cols(),
          {fmt::format("{} MXFP4", writer), kMxfp4},
          module.weight.bytes,
          scales.bytes};
}

}  // namespace

StoredMatrix read_packed_module(const Module& module) {
  const TensorEntry* scales = module.take(".weight_scale");
  if (scales == nullptr) module.refuse("is packed, but its weight_scale is missing");
  if (module.weight.type == "I32") return read_integers(module, *scales);
  return read_4_bit_floats(module, ".weight_packed", "packed",
                           {".weight_global_scale", [](float divisor) { return 1 / divisor; }});
}

StoredMatrix read_modelopt_module(const Module& module) {
  return read_4_bit_floats(module, ".weight", "ModelOpt", {".weight_scale_2"});
}

StoredMatrix read_scaled_parameter(const Module& parameter) {
  const TensorEntry& scales = *parameter.take("_scale");
  if (parameter.weight.type == "F8_E4M3" && is_e8m0(scales) && parameter.cols() % kMxfp8.block == 0) {
    parameter.check_columns(parameter.weight, "", parameter.cols());
    return read_mxfp8(parameter, scales, "_scale");
  }
  if (parameter.weight.type != "U8" || scales.type != "F8_E4M3") {
    parameter.refuse(fmt::format("is {} with {} scales, which is neither NVFP4 nor MXFP8 in whole blocks",
                                 parameter.weight.type, scales.type));
  }
  const TensorScale scale{.suffix = "_amax", .divisor_suffix = "_outer_scale_denominator"};
  for (const std::string_view suffix : {scale.suffix, scale.divisor_suffix}) {
    if (parameter.take(suffix) == nullptr)
      parameter.refuse(fmt::format("is NVFP4, but its {} is missing", suffix));
  }
  parameter.check_columns(parameter.weight, "", parameter.cols() / 2);
  return read_nvfp4(parameter, "Inkling NVFP4", "_scale", scale);
}

StoredMatrix read_fp8_module(const Module& module, const DeclaredQuantization& declared) {
  module.check_columns(module.weight, ".weight", module.cols());
  const std::size_t rows = module.rows();
  const std::size_t cols = module.cols();
  const char* suffix = ".weight_scale_inv";  // a multiplier too, despite its name
  const TensorEntry* scales = module.take(suffix);
  if (scales == nullptr) scales = module.take(suffix = ".weight_scale");
  if (scales == nullptr) module.refuse("is F8_E4M3, but its scales are missing");
  if (scales->encoding == nullptr && !is_e8m0(*scales)) {
    module.refuse(fmt::format("has {} scales; they must be F32, F16, BF16 or E8M0", scales->type));
  }

  const std::uint64_t scale_count = checked_product(scales->shape, 1).value();
  if (is_e8m0(*scales) && cols % kMxfp8.block == 0 && scale_count == rows * (cols / kMxfp8.block))
    return read_mxfp8(module, *scales, suffix);

  // Blocks start afresh in each matrix of a stack.
  const std::size_t matrices = scale_count == 1 ? 1 : module.matrices();
  const std::size_t matrix_rows = rows / matrices;
  DeclaredQuantization::Block block = declared.fp8_block.value_or(DeclaredQuantization::Block{1, cols});
  if (scale_count == matrices) block = {matrix_rows, cols};
  if (scale_count == rows && (last_axis(*scales) == 1 || scales->shape.size() < module.shape.size()))
    block = {1, cols};
  const std::size_t block_rows = ceil_div(matrix_rows, block.rows);
  const Encoding scale_encoding =
      scales->encoding != nullptr ? *scales->encoding : Encoding{"E8M0", {.scalar = Scalar::kE8M0}};
  const StoredMatrix grid{matrices * block_rows, ceil_div(cols, block.cols), scale_encoding, scales->bytes};
  check_shape(module.name + suffix, *scales, {matrices, block_rows, grid.cols});

  // Each row gets its own copy of its scales, so that rows can be taken apart like any others.
  const Scheme scheme{8, Scalar::kF32, Levels::kE4M3, false, std::gcd(cols, block.cols)};
  if (scheme.block % kGroupUnit != 0)
    module.refuse(fmt::format("is FP8 in rows or blocks that are not a multiple of {} wide", kGroupUnit));
  const std::size_t per_row = cols / scheme.block;
  ByteRange spread = computed_rows(
      rows, per_row * sizeof(float), [=](std::size_t first, std::size_t count, std::span<std::uint8_t> out) {
        std::vector<float> shared;
        for (std::size_t row = first; row < first + count; ++row) {
          const std::size_t within = row % matrix_rows;
          if (row == first || within % block.rows == 0)
            shared = grid.slice(row / matrix_rows * block_rows + within / block.rows, 1).read_floats();
          for (std::size_t i = 0; i < per_row; ++i) {
            std::memcpy(&out[((row - first) * per_row + i) * sizeof(float)],
                        &shared[i * scheme.block / block.cols], sizeof(float));
          }
        }
      });
  spread.stored_share = static_cast<double>(scales->bytes.size) / static_cast<double>(spread.size);
  return {rows, cols, {"FP8", scheme}, module.weight.bytes, spread};
}

}  // namespace sluice
