#pragma once

#include <array>
#include <string>
#include <string_view>

namespace sluice {

using Sha256 = std::array<unsigned char, 32>;

Sha256 sha256(std::string_view bytes);
// The first half of the SHA-256 in hexadecimal, for naming a file after its subject.
std::string short_digest(std::string_view bytes);

}  // namespace sluice
