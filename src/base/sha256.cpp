#include "base/sha256.h"

#include <fmt/ranges.h>
#include <openssl/sha.h>

namespace sluice {

Sha256 sha256(std::string_view bytes) {
  Sha256 digest;
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return digest;
}

std::string short_digest(std::string_view bytes) {
  const Sha256 digest = sha256(bytes);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + digest.size() / 2, ""));
}

}  // namespace sluice
