#include "base/gguf_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/unicode.h"

namespace sluice {
namespace {

// Whether `text` starts with `pattern`, in which '#' stands for a digit.
bool starts_like(std::string_view text, std::string_view pattern) {
  return text.size() >= pattern.size() &&
         std::equal(pattern.begin(), pattern.end(), text.begin(),
                    [](char wanted, char c) { return wanted == '#' ? c >= '0' && c <= '9' : wanted == c; });
}

}  // namespace

GgufName GgufName::parse(std::string_view path) {
  constexpr std::string_view kPartNumber = "-#####-of-#####";
  path.remove_suffix(kGgufExtension.size());
  std::size_t parts = 0;
  if (path.size() > kPartNumber.size() &&
      starts_like(path.substr(path.size() - kPartNumber.size()), kPartNumber))
    parts = std::stoul(std::string(path.substr(path.rfind('-') + 1)));
  if (parts > 0) path.remove_suffix(kPartNumber.size());
  return {std::string(path), parts};
}

std::vector<std::string> GgufName::files() const {
  if (parts == 0) return {fmt::format("{}{}", stem, kGgufExtension)};
  std::vector<std::string> paths;
  for (std::size_t part = 1; part <= parts; ++part)
    paths.push_back(fmt::format("{}-{:05}-of-{:05}{}", stem, part, parts, kGgufExtension));
  return paths;
}

std::string find_quant_type(const std::string& stem) {
  constexpr std::array kStarts = {"q#", "iq#", "tq#", "f16", "f32", "bf16", "fp16", "fp32", "mxfp#", "nvfp#"};
  const std::string lower = ascii_lower(stem);
  const auto starts_word = [&](std::size_t at) {
    return at == 0 || std::string_view("/-._").find(lower[at - 1]) != std::string_view::npos;
  };
  std::string recipe;
  for (std::size_t at = 0; at < lower.size(); ++at) {
    const auto is_here = [&](const char* start) { return starts_like(&lower[at], start); };
    if (!starts_word(at) || std::none_of(kStarts.begin(), kStarts.end(), is_here)) continue;
    const bool dynamic = at >= 3 && lower.compare(at - 3, 3, "ud-") == 0 && starts_word(at - 3);
    const std::size_t first = dynamic ? at - 3 : at;
    at = std::min(lower.find_first_of("/-.", at), lower.size());
    recipe = stem.substr(first, at - first);
  }
  return recipe;
}

bool is_mmproj(const std::string& path) {
  return path.ends_with(kGgufExtension) && ascii_lower(file_name(path)).find("mmproj") != std::string::npos;
}

bool is_gguf_model(const std::string& path) {
  if (!path.ends_with(kGgufExtension)) return false;
  const std::string name = ascii_lower(file_name(path));
  if (is_mmproj(path) || name.starts_with("mtp-")) return false;
  // A model quantized with an importance matrix may have "imatrix" in its name, next to its quantization
  // type.
  return name.find("imatrix") == std::string::npos || !find_quant_type(name).empty();
}

}  // namespace sluice
