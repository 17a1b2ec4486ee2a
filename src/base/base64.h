#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sluice {

std::string to_base64(std::string_view bytes);
// Returns nothing unless the text is base64. It may be broken into lines.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace sluice
