#include "engine/cache/state_file.h"

#include <openssl/sha.h>

#include "base/error.h"
#include "engine/cache/checked_file.h"

namespace sluice {
namespace {

struct Header {
  std::array<char, 12> magic = {'s', 'l', 'u', 'i', 'c', 'e', '-', 's', 't', 'a', 't', 'e'};
  std::uint32_t version = 1;
  StateKey key = {};
  std::uint64_t file_bytes = 0;

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == 56);

// The letter keeps a page's key apart from that of a snapshot at its end.
StateKey extended(const StateKey& key, char letter, std::span<const Token> tokens) {
  std::string bytes(key.begin(), key.end());
  bytes += letter;
  bytes.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  return sha256(bytes);
}

}  // namespace

StateKey sha256(std::string_view bytes) {
  StateKey key;
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), key.data());
  return key;
}

PrefixKeys::PrefixKeys(std::string_view identity, std::span<const Token> tokens)
    : tokens_(tokens), chain_{sha256(fmt::format("{}\n{}", Header().version, identity))} {
  for (; tokens.size() >= kPageTokens; tokens = tokens.subspan(kPageTokens))
    chain_.push_back(extended(chain_.back(), 'p', tokens.first(kPageTokens)));
}

StateKey PrefixKeys::of_snapshot(std::size_t position) const {
  return extended(chain_[position / kPageTokens], 's', tokens_.first(position).last(position % kPageTokens));
}

std::string hex(std::span<const unsigned char> bytes) {
  std::string text;
  for (const unsigned char byte : bytes)
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

std::uint64_t state_file_bytes(std::span<const Buffer* const> parts) {
  std::uint64_t bytes = sizeof(Header) + sizeof(std::uint64_t);
  for (const Buffer* part : parts) bytes += part->bytes();
  return bytes;
}

void write_state_file(const Path& path, const StateKey& key, std::span<const Buffer* const> parts,
                      const StateMemory& memory) {
  CheckedWriter file(path);
  file.write_value(Header{.key = key, .file_bytes = state_file_bytes(parts)});
  file.write_state(parts, memory);
  file.write_checksum();
  file.commit();
}

void read_state_file(const Path& path, const StateKey& key, std::span<const Buffer* const> parts,
                     StateMemory& memory) {
  CheckedReader file(path);
  const Header expected{.key = key, .file_bytes = state_file_bytes(parts)};
  if (file.read_value<Header>() != expected || file.size() != expected.file_bytes)
    fail("{}: is not the saved state that its name promises", path.string());
  file.read_state(parts, memory);
  file.verify_checksum();
}

}  // namespace sluice
