// What the name of a GGUF file says of it, in a folder or on the hub.
#pragma once

#include <string>
#include <string_view>

namespace sluice {

inline constexpr std::string_view kGgufExtension = ".gguf";
// The stem of each part of a split file ends like this, where '#' stands for a digit.
inline constexpr std::string_view kGgufPartNumber = "-#####-of-#####";

inline std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool ends_with_part_number(std::string_view stem);

// The last word of `stem` that names a quantization, whole and with any "UD-" before it, so that
// Q4_K, Q4_K_M and UD-Q4_K_M all differ.
std::string find_quant_type(const std::string& stem);

// Whether `path` names a GGUF file with a vision tower.
bool is_mmproj(const std::string& path);

// Whether `path` names a GGUF model. Vision projectors, MTP heads and importance matrices are GGUF files too,
// but do not count.
bool is_gguf_model(const std::string& path);

}  // namespace sluice
