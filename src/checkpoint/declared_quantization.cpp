#include "checkpoint/declared_quantization.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"

namespace sluice {
namespace {

using Packing = DeclaredQuantization::Packing;

void allow_only(const Config& config, std::string_view key, std::initializer_list<std::string_view> choices) {
  const auto choice = config.find<std::string>(key);
  if (!choice || std::ranges::find(choices, *choice) != choices.end()) return;
  config.refuse(key, fmt::format("is '{}', which is not supported; supported are {}", *choice,
                                 DeclaredQuantization::kSupported));
}

void check_format(const Config& config) {
  allow_only(config, "format",
             {"mxfp4-pack-quantized", "nvfp4-pack-quantized", "mxfp8-quantized", "pack-quantized",
              "float-quantized", "naive-quantized", "mixed-precision", "dense"});
}

void read_block(const Config& config, std::string_view key, DeclaredQuantization& declared) {
  const auto sizes = config.find<std::vector<std::int64_t>>(key);
  if (!sizes) return;
  if (sizes->size() != 2 || std::ranges::min(*sizes) < 1 ||
      std::ranges::max(*sizes) > std::int64_t{Config::kMaxSize}) {
    config.refuse(key, "must be two positive sizes");
  }
  const DeclaredQuantization::Block block{static_cast<std::size_t>(sizes->front()),
                                          static_cast<std::size_t>(sizes->back())};
  if (declared.fp8_block &&
      (declared.fp8_block->rows != block.rows || declared.fp8_block->cols != block.cols)) {
    config.refuse(key, "differs between groups, which is not supported");
  }
  declared.fp8_block = block;
}

void read_group(const Config& group, DeclaredQuantization& declared) {
  check_format(group);
  if (!group.has("weights")) return;
  const Config weights = group.section("weights");
  const std::size_t bits = weights.size("num_bits", 8);
  if (bits != 4 && bits != 8) weights.refuse("num_bits", fmt::format("is {}; supported are 4 and 8", bits));
  if (bits == 4 && weights.get<std::string>("type", "int") == "float") {
    if (const std::size_t size = weights.size("group_size", 32); size != 16 && size != 32)
      weights.refuse("group_size", fmt::format("is {}, but NVFP4 has groups of 16, and MXFP4 of 32", size));
  }
  read_block(weights, "block_structure", declared);
}

void read_cache_scheme(const Config& scheme, DeclaredQuantization& declared) {
  declared.cache_scheme =
      fmt::format("{}-bit {}", scheme.size("num_bits", 8), scheme.get<std::string>("type", "int"));
}

void read_compressed_tensors(const Config& config, DeclaredQuantization& declared) {
  check_format(config);
  if (config.has_section("transform_config") && !config.section("transform_config").keys().empty()) {
    config.refuse("transform_config", "asks for rotations at run time, which are not supported");
  }
  if (config.has_section("sparsity_config"))
    allow_only(config.section("sparsity_config"), "format", {"dense"});
  if (config.has("config_groups")) {
    const Config groups = config.section("config_groups");
    for (const std::string& name : groups.keys()) {
      if (groups.has_section(name)) read_group(groups.section(name), declared);
    }
  }
  if (config.has("kv_cache_scheme")) read_cache_scheme(config.section("kv_cache_scheme"), declared);
}

void read_modelopt_algorithm(const Config& config, DeclaredQuantization& declared) {
  allow_only(config, "quant_algo",
             {"NVFP4", "W4A16_NVFP4", "W4A8_NVFP4_FP8", "MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8", "MXFP8",
              "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "MIXED_PRECISION"});
  if (config.get<std::string>("quant_algo", "") == "FP8_PB_WO") {
    const std::size_t side = config.size("group_size", 128);
    declared.fp8_block = {side, side};
  }
}

void read_modelopt(const Config& outer, DeclaredQuantization& declared) {
  const Config config = outer.has_section("quantization") ? outer.section("quantization") : outer;
  read_modelopt_algorithm(config, declared);
  if (config.has("quantized_layers")) {
    const Config layers = config.section("quantized_layers");
    for (const std::string& name : layers.keys()) read_modelopt_algorithm(layers.section(name), declared);
  }
  declared.cache_scheme = config.get<std::string>("kv_cache_quant_algo", "");
  if (config.has_section("kv_cache_scheme")) read_cache_scheme(config.section("kv_cache_scheme"), declared);
}

// Reads the bits and group size from the global settings or from a per-module override.
void read_groups(const Config& config, std::int64_t default_size, DeclaredQuantization& declared) {
  const std::size_t bits = config.size("bits", 4);
  if (bits < 2 || (bits > 4 && bits != 8 && bits < 16))  // from 16 on, a module is not quantized
    config.refuse("bits", fmt::format("is {}; supported are 2, 3, 4 and 8", bits));
  if (config.get<std::int64_t>("group_size", default_size) == -1) return;  // a row is one group
  declared.group_sizes.insert(config.size("group_size", static_cast<std::size_t>(default_size)));
  if (config.get<bool>("desc_act", false) && !config.get<bool>("static_groups", false))
    config.refuse("desc_act", "asks for reordered groups (g_idx), which are not supported");
}

// Reads the settings that AWQ, GPTQ and AutoRound share. The tensors tell which override a module has.
void read_integer_settings(const Config& config, DeclaredQuantization& declared) {
  const auto default_size =
      config.get<std::int64_t>("group_size", static_cast<std::int64_t>(config.size("q_group_size", 128)));
  read_groups(config, default_size, declared);
  for (const char* key : {"dynamic", "extra_config"}) {
    if (!config.has_section(key)) continue;
    const Config overrides = config.section(key);
    for (const std::string& pattern : overrides.keys()) {
      if (overrides.has_section(pattern)) read_groups(overrides.section(pattern), default_size, declared);
    }
  }
  for (const char* key : {"rotation", "rotation_config", "rotation_configs", "hadamard_config"}) {
    if (config.has(key) && !config.json().at(key).empty())
      config.refuse(key, "asks for rotations at run time, which are not supported");
  }
  if (config.has("adapter")) config.refuse("adapter", "names an adapter, which is not supported");
}

void read_awq(const Config& config, DeclaredQuantization& declared) {
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    const auto layout = config.get<std::string>(key, "gemm");
    if (layout != "gemm" && layout != "GEMM")
      config.refuse(key, fmt::format("is '{}', but AWQ is supported only in its GEMM packing", layout));
  }
  if (config.get<std::string>("backend", "") == "llm-awq")
    config.refuse("backend", "is 'llm-awq', but AWQ is supported only in its GEMM packing");
  for (const char* key : {"bits", "w_bit"}) {
    if (config.size(key, 4) != 4) config.refuse(key, "must be 4 for AWQ");
  }
  declared.packing = Packing::kAwq;
  read_integer_settings(config, declared);
}

// The major and minor version of GPTQModel, if it wrote the checkpoint.
std::optional<std::pair<int, int>> gptqmodel_version(const Config& config) {
  if (!config.has_section("meta") || !config.section("meta").has("quantizer")) return std::nullopt;
  const Config meta = config.section("meta");
  constexpr std::string_view kPrefix = "gptqmodel:";
  for (const std::string& writer : meta.has_list("quantizer")
                                       ? meta.get<std::vector<std::string>>("quantizer")
                                       : std::vector{meta.get<std::string>("quantizer")}) {
    if (!writer.starts_with(kPrefix)) continue;
    std::pair<int, int> version;
    char dot = 0;
    std::istringstream(writer.substr(kPrefix.size())) >> version.first >> dot >> version.second;
    return version;
  }
  return std::nullopt;
}

void read_gptq(const Config& config, DeclaredQuantization& declared) {
  for (const char* key : {"checkpoint_format", "format"}) allow_only(config, key, {"gptq", "gptq_v2"});
  if (config.get<bool>("is_marlin_format", false))
    config.refuse("is_marlin_format", "is true, but Marlin's packing is not supported");
  declared.packing = Packing::kGptq;
  if (config.get("checkpoint_format", config.get<std::string>("format", "gptq")) == "gptq_v2") {
    declared.packing = Packing::kGptqV2;
  } else if (const auto version = gptqmodel_version(config)) {
    if (*version <= std::pair{7, 7}) declared.packing = Packing::kGptqWithBorrow;
    declared.has_faulty_3_bit_zeros = *version < std::pair{6, 0};
  }
  read_integer_settings(config, declared);
}

void read_auto_round(const Config& config, DeclaredQuantization& declared) {
  const char* key = config.has("packing_format") ? "packing_format" : "backend";  // the key's older name
  allow_only(config, key,
             {"auto_round:auto_gptq", "auto_round:auto_awq", "auto_round:gptqmodel", "auto_round"});
  const auto format = config.get<std::string>(key, "auto_round:auto_gptq");
  declared.packing = format.ends_with("auto_gptq")  ? Packing::kGptq
                     : format.ends_with("auto_awq") ? Packing::kAwq
                                                    : Packing::kGptqV2;
  read_integer_settings(config, declared);
}

DeclaredQuantization read_declaration(const Config& config, const std::string& default_method) {
  DeclaredQuantization declared;
  allow_only(config, "quant_method",
             {"compressed-tensors", "fp8", "mxfp8", "modelopt", "awq", "gptq", "auto-round", "inkling2"});
  const auto method = config.get("quant_method", default_method);
  if (method == "compressed-tensors") read_compressed_tensors(config, declared);
  if (method == "modelopt") read_modelopt(config, declared);
  if (method == "awq") read_awq(config, declared);
  if (method == "gptq") read_gptq(config, declared);
  if (method == "auto-round") read_auto_round(config, declared);
  if (method == "fp8") {
    allow_only(config, "fmt", {"e4m3"});
    read_block(config, "weight_block_size", declared);
  }
  return declared;
}

}  // namespace

DeclaredQuantization DeclaredQuantization::read(const Config& config, const Path& folder) {
  constexpr std::string_view kKey = "quantization_config";
  if (config.has(kKey)) {
    // MLX's declaration names no method, and neither do those of older ModelOpt versions.
    const Config section = config.section(kKey);
    return read_declaration(section, section.has("quant_algo") ? "modelopt" : "");
  }
  // MLX's converter keeps the original's other declarations, which no longer describe the tensors.
  if (config.has("quantization")) return {};
  if (config.has_section("text_config")) return read(config.section("text_config"), folder);
  for (const auto& [file, method] : {std::pair{"hf_quant_config.json", "modelopt"},
                                     {"quantize_config.json", "gptq"},
                                     {"quant_config.json", "awq"}}) {
    if (exists(folder / file)) return read_declaration(Config::read(folder / file), method);
  }
  return {};
}

}  // namespace sluice
