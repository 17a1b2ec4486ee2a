// These functions read the names of GGUF files, in a folder or on the hub.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sluice {

inline constexpr std::string_view kGgufExtension = ".gguf";

inline std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

struct GgufName {
  std::string stem;       // the path without part number and extension
  std::size_t parts = 0;  // zero if the file has no part number

  // `path` must end in .gguf. A part of a split file has a number such as -00001-of-00003 before that.
  static GgufName parse(std::string_view path);
  // Returns the paths of all the parts in order, or the one path of a file that is not split.
  std::vector<std::string> files() const;
};

// Returns the last word of `stem` that names a quantization, whole and with any "UD-" before it, so that
// Q4_K, Q4_K_M and UD-Q4_K_M all differ.
std::string find_quant_type(const std::string& stem);

// Whether `path` names a GGUF file with a vision tower.
bool is_mmproj(const std::string& path);

// Whether `path` names a GGUF model. Vision projectors, MTP heads and importance matrices are GGUF files too,
// but do not count.
bool is_gguf_model(const std::string& path);

}  // namespace sluice
