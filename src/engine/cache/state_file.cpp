#include "engine/cache/state_file.h"

#include <openssl/sha.h>
#include <xxhash.h>

#include <bit>
#include <cstring>

#include "base/error.h"

namespace sluice {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Header {
  std::array<char, 12> magic = {'s', 'l', 'u', 'i', 'c', 'e', '-', 's', 't', 'a', 't', 'e'};
  std::uint32_t version = 1;
  StateKey key = {};
  std::uint64_t file_bytes = 0;

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == 56);

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

class Checksum {
 public:
  Checksum() {
    if (!state_) throw std::bad_alloc();
    XXH3_64bits_reset(state_.get());
  }

  void add(std::span<const std::byte> bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }
  std::uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(), XXH3_freeState};
};

// Calls move(address, piece) for all of the parts in order.
template <class Move>
void in_pieces(std::span<const Buffer* const> parts, const StateMemory& memory, const Move& move) {
  std::vector<std::byte> piece(std::min(memory.piece_bytes(), state_file_bytes(parts)));
  for (const Buffer* part : parts) {
    for (std::size_t done = 0; done < part->bytes(); done += piece.size())
      move(part->address() + done, std::span(piece).first(std::min(piece.size(), part->bytes() - done)));
  }
}

StateKey sha256(std::string_view bytes) {
  StateKey key;
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), key.data());
  return key;
}

// The letter keeps a page's key apart from that of a snapshot at its end.
StateKey extended(const StateKey& key, char letter, std::span<const Token> tokens) {
  std::string bytes(key.begin(), key.end());
  bytes += letter;
  bytes.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  return sha256(bytes);
}

}  // namespace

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

// Nothing is synced: after a power cut, the checksum finds what did not reach the disk.
void write_state_file(const Path& path, const StateKey& key, std::span<const Buffer* const> parts,
                      const StateMemory& memory) {
  OutputFile file(path, 0600);
  Checksum checksum;
  Header header{.key = key, .file_bytes = state_file_bytes(parts)};
  checksum.add(bytes_of(header));
  file.write(bytes_of(header));
  in_pieces(parts, memory, [&](Address address, std::span<std::byte> piece) {
    memory.save(address, piece);
    checksum.add(piece);
    file.write(piece);
  });
  std::uint64_t sum = checksum.value();
  file.write(bytes_of(sum));
  file.commit();
}

void read_state_file(const Path& path, const StateKey& key, std::span<const Buffer* const> parts,
                     StateMemory& memory) {
  const File file(path);
  Checksum checksum;
  std::uint64_t offset = 0;
  const auto read = [&](std::span<std::byte> bytes) {
    file.read(std::exchange(offset, offset + bytes.size()), bytes);
    checksum.add(bytes);
  };
  Header header;
  read(bytes_of(header));
  if (header != Header{.key = key, .file_bytes = state_file_bytes(parts)} || header.file_bytes != file.size())
    fail("{}: is not the saved state that its name promises", path.string());
  in_pieces(parts, memory, [&](Address address, std::span<std::byte> piece) {
    read(piece);
    memory.restore(piece, address);
  });
  std::uint64_t sum = 0;
  file.read(offset, bytes_of(sum));
  if (sum != checksum.value()) fail("{}: is damaged, by its checksum", path.string());
}

}  // namespace sluice
