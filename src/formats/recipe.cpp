#include "formats/recipe.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/unicode.h"
#include "checkpoint/derived.h"
#include "checkpoint/gguf_types.h"

namespace sluice {
namespace {

struct Mix {
  std::string_view name;
  std::uint32_t file_type;
  std::string_view usual;
  std::string_view wider;  // for the few matrices whose errors cost most
  std::string_view head;
};

constexpr Mix kMixes[] = {{"Q4_0", 2, "Q4_0", "Q4_0", "Q6_K"},    {"Q4_K_S", 14, "Q4_K", "Q4_K", "Q6_K"},
                          {"Q4_K_M", 15, "Q4_K", "Q6_K", "Q6_K"}, {"Q5_0", 8, "Q5_0", "Q5_0", "Q6_K"},
                          {"Q5_K_S", 16, "Q5_K", "Q5_K", "Q6_K"}, {"Q5_K_M", 17, "Q5_K", "Q6_K", "Q6_K"},
                          {"Q6_K", 18, "Q6_K", "Q6_K", "Q6_K"},   {"Q8_0", 7, "Q8_0", "Q8_0", "Q8_0"},
                          {"F16", 1, "F16", "F16", "F16"},        {"BF16", 32, "BF16", "BF16", "BF16"},
                          {"F32", 0, "F32", "F32", "F32"}};

const Encoding& named(std::string_view name) { return *gguf_encoding(gguf_type(name).value()); }

bool has_role(std::string_view tensor, std::initializer_list<std::string_view> roles) {
  return std::ranges::any_of(
      roles, [&](std::string_view role) { return tensor.find(role) != std::string_view::npos; });
}

std::size_t bits_of(const Scheme& scheme) {
  return scheme.is_plain() ? 8 * byte_size(scheme.scalar) : scheme.bits;
}

// Requantizing a matrix that is narrow enough would only lose precision. Between two float types, though, the
// choice is the user's.
bool is_narrow_enough(const StoredMatrix& matrix, const Encoding& wanted) {
  return !matrix.encoding.scheme.is_plain() && matrix.encoding.scheme.bits <= bits_of(wanted.scheme);
}

}  // namespace

std::vector<std::string> Recipe::names() {
  std::vector<std::string> all;
  for (const Mix& mix : kMixes) all.emplace_back(mix.name);
  return all;
}

Recipe::Recipe(std::string_view name) {
  std::string lower = ascii_lower(name);
  if (lower == "q4_k" || lower == "q5_k") lower += "_m";
  index_ = std::ranges::find(kMixes, lower, [](const Mix& mix) { return ascii_lower(mix.name); }) -
           std::begin(kMixes);
  if (index_ == std::size(kMixes))
    fail("cannot quantize to '{}'; the types are {}", name, fmt::join(names(), ", "));
}

std::uint32_t Recipe::file_type() const { return kMixes[index_].file_type; }

const Encoding& Recipe::encoding_for(std::string_view tensor, const StoredMatrix& matrix) const {
  if (matrix.rows == 1 || matrix.cols == 1 ||
      has_role(tensor,
               {"ffn_gate_inp", "conv1d", "_conv.", "_clip.", "_query.", "_rel_bias.", "_ape.", "cls."}))
    return named("F32");
  const Mix& mix = kMixes[index_];
  std::string_view name = mix.usual;
  if (named(name).scheme.is_plain()) return named(name);
  if (has_role(tensor, {"attn_v.", "ffn_down.", "ffn_down_shexp"})) name = mix.wider;
  if (tensor == "output.weight") name = mix.head;
  // Gates and latent projections are small, and their errors stay in the state.
  if (has_role(tensor,
               {"ssm_alpha", "ssm_beta", "ssm_ba", "ssm_f_", "ssm_g_", "attn_k_b", "attn_v_b", "attn_kv_"}))
    name = "Q8_0";
  // Hyper-connections, indexers, message gates, biases and sinks are small too, and steer whole layers.
  if (has_role(tensor, {"hc_", "indexer", "loop_", "attn_rel.", "attn_sink_proj", "_conv_proj"}))
    name = "Q8_0";
  if (matrix.cols % named(name).scheme.block != 0)
    name = name == "Q4_K" ? "Q5_0" : name == "Q5_K" ? "Q5_1" : "Q8_0";
  return named(matrix.cols % named(name).scheme.block == 0 ? name : "F16");
}

StoredMatrix Recipe::for_memory(std::string_view tensor, const StoredMatrix& matrix) const {
  const Encoding& wanted = encoding_for(tensor, matrix);
  return bits_of(matrix.encoding.scheme) <= bits_of(wanted.scheme) ? matrix : converted(matrix, wanted);
}

StoredMatrix Recipe::for_file(std::string_view tensor, const StoredMatrix& matrix) const {
  const Encoding& wanted = encoding_for(tensor, matrix);
  if (is_narrow_enough(matrix, wanted) && !has_role(tensor, {"ffn_gate_inp"})) {
    if (gguf_type(matrix.encoding.name)) return matrix;
    if (matrix.encoding.scheme == kMxfp4) return converted(matrix, named("MXFP4"));
  }
  return converted(matrix, wanted);
}

}  // namespace sluice
