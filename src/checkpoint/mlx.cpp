#include "checkpoint/mlx.h"

#include "base/error.h"
#include "checkpoint/tensor_scale.h"

namespace sluice {
namespace {

void check_declaration(const std::string& module, const Scheme& scheme, const Config& config) {
  if (!config.has_section("quantization")) return;
  Config declared = config.section("quantization");
  if (declared.has_section(module)) declared = declared.section(module);
  for (const auto& [key, actual] : {std::pair{"bits", scheme.bits}, std::pair{"group_size", scheme.block}}) {
    if (declared.size(key, actual) != actual) {
      declared.refuse(
          key, fmt::format("is {}, but the shapes of '{}' imply {}", declared.size(key), module, actual));
    }
  }
}

}  // namespace

StoredMatrix read_mlx_module(const Module& module, const Config& config) {
  const TensorEntry& codes = module.weight;
  const TensorEntry& scales = *module.take(".scales");
  const TensorEntry* biases = module.take(".biases");
  const std::size_t cols = module.cols();
  if (codes.type != "U32")
    module.refuse(fmt::format("has scales, but its weight is {} and not U32", codes.type));
  const std::uint64_t words = codes.shape.empty() ? 0 : codes.shape.back();
  const std::uint64_t groups = scales.shape.empty() ? 0 : scales.shape.back();
  if (words == 0 || groups == 0 || words * 32 % cols != 0 || cols % groups != 0) {
    module.refuse(fmt::format("has a shape that does not fit the {} columns that the config implies", cols));
  }
  Scheme scheme{.bits = words * 32 / cols, .block = cols / groups};

  std::string name;
  if (biases != nullptr) {
    if (scales.encoding == nullptr || biases->type != scales.type) {
      module.refuse(fmt::format("has {} scales and {} biases; both must be F32, F16 or BF16", scales.type,
                                biases->type));
    }
    if (scheme.bits < 2 || scheme.bits == 7 || scheme.bits > 8 || scheme.block % 32 != 0) {
      module.refuse(fmt::format("has a shape that implies {} bits in groups of {}, which MLX does not write",
                                scheme.bits, scheme.block));
    }
    module.check_columns(*biases, ".biases", groups);
    scheme.scalar = scales.encoding->scheme.scalar;
    scheme.has_offset = true;
    name = fmt::format("MLX {}-bit/{}", scheme.bits, scheme.block);
  } else {
    if (scales.type != "U8") module.refuse(fmt::format("has {} scales but no biases", scales.type));
    if (scheme.bits == 4 && scheme.block == 16) {
      check_declaration(module.name, scheme, config);
      module.check_columns(codes, ".weight", words);
      // mlx-vlm keeps the scale of a matrix that was NVFP4 already.
      if (module.take(".weight_scale_2") != nullptr)
        return read_nvfp4(module, "MLX nvfp4", ".scales", {".weight_scale_2"});
      // MLX stores the largest weight, which corresponds to the largest code times the largest sub-scale.
      return read_nvfp4(module, "MLX nvfp4", ".scales",
                        {".global_scale", [](float largest) { return largest / (6 * 448); }});
    }
    if ((scheme.bits != 4 && scheme.bits != 8) || scheme.block != 32) {
      module.refuse(
          fmt::format("has a shape that implies floats of {} bits in groups of {}, which is none of mxfp4, "
                      "mxfp8 and nvfp4",
                      scheme.bits, scheme.block));
    }
    name = fmt::format("MLX mxfp{}", scheme.bits);
    scheme = scheme.bits == 4 ? kMxfp4 : kMxfp8;
  }
  check_declaration(module.name, scheme, config);
  module.check_columns(codes, ".weight", words);
  module.check_columns(scales, ".scales", groups);
  return {module.rows(), cols,         {name, scheme},
          codes.bytes,   scales.bytes, biases != nullptr ? biases->bytes : ByteRange{}};
}

}  // namespace sluice
