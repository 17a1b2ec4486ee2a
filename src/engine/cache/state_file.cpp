#include "engine/cache/state_file.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include <cstring>

#include "base/error.h"
#include "engine/cache/state_pieces.h"

namespace sluice {
namespace {

struct Header {
  std::array<char, 12> magic = {'s', 'l', 'u', 'i', 'c', 'e', '-', 's', 't', 'a', 't', 'e'};
  std::uint32_t version = 2;
  std::array<unsigned char, 8> salt = {};  // random
};
static_assert(sizeof(Header) == 24);

using Tag = std::array<std::byte, 16>;

constexpr std::size_t kSegmentBytes = std::size_t{8} << 20;

// Derives a key from a link of the hash chain. The letter separates the different uses of one link.
StateKey derived(const StateKey& link, char letter, std::string_view more = {}) {
  return sha256((std::string(link.begin(), link.end()) += letter) += more);
}

void check_openssl(bool has_worked) {
  if (!has_worked) fail("OpenSSL cannot encrypt with AES-256-GCM");
}

// AES-256-GCM for one segment. The tag also covers the header.
class Cipher {
 public:
  enum Direction { kDecrypt, kEncrypt };

  Cipher(Direction direction, const StateKey& key, const Header& header, std::uint32_t segment) {
    std::array<unsigned char, sizeof(Header::salt) + sizeof(segment)> nonce{};
    std::ranges::copy(header.salt, nonce.begin());
    std::memcpy(&nonce[sizeof(Header::salt)], &segment, sizeof(segment));
    int size = 0;
    check_openssl(context_ &&
                  EVP_CipherInit_ex(context_.get(), EVP_aes_256_gcm(), nullptr, key.data(), nonce.data(),
                                    direction) == 1 &&
                  EVP_CipherUpdate(context_.get(), nullptr, &size,
                                   reinterpret_cast<const unsigned char*>(&header), sizeof(Header)) == 1);
  }

  void apply(std::span<std::byte> piece) {
    auto* const bytes = reinterpret_cast<unsigned char*>(piece.data());
    int size = static_cast<int>(piece.size());
    check_openssl(EVP_CipherUpdate(context_.get(), bytes, &size, bytes, size) == 1);
  }

  Tag make_tag() {
    Tag tag{};
    check_openssl(finish() &&
                  EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_GET_TAG, sizeof(Tag), tag.data()) == 1);
    return tag;
  }

  bool has_tag(Tag tag) {
    return EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_SET_TAG, sizeof(Tag), tag.data()) == 1 &&
           finish();
  }

 private:
  bool finish() {
    unsigned char nothing = 0;  // GCM holds no bytes back
    int size = 0;
    return EVP_CipherFinal_ex(context_.get(), &nothing, &size) == 1;
  }

  std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context_{EVP_CIPHER_CTX_new(),
                                                                           EVP_CIPHER_CTX_free};
};

}  // namespace

std::string FileSecret::file_name() const {
  return fmt::format("{:02x}.{}", fmt::join(derived(link_, 'n'), ""),
                     kind_ == Kind::kPage ? "page" : "snapshot");
}

StateKey FileSecret::cipher_key() const { return derived(link_, 'k'); }

PrefixChain::PrefixChain(std::string_view identity, SaltedTokens prompt)
    : prompt_(prompt),
      links_{sha256(fmt::format("{}\n{}\n{}{}", Header().version, identity.size(), identity, prompt.salt))} {
  for (std::size_t page = 0; page < prompt.tokens.size() / kPageTokens; ++page)
    links_.push_back(extended(page, 'p', (page + 1) * kPageTokens));
}

// An image is hashed as -2, its digest, and -1 for each further token.
StateKey PrefixChain::extended(std::size_t page, char letter, std::size_t end) const {
  std::string bytes;
  auto image = std::ranges::lower_bound(prompt_.images, page * kPageTokens, {}, &ImageKey::start);
  for (std::size_t at = page * kPageTokens; at < end; ++at) {
    const bool starts_image = image != prompt_.images.end() && image->start == at;
    const Token token = starts_image ? -2 : std::max(prompt_.tokens[at], -1);
    bytes.append(reinterpret_cast<const char*>(&token), sizeof(token));
    if (starts_image) bytes.append(reinterpret_cast<const char*>(image++->digest.data()), sizeof(Sha256));
  }
  return derived(links_[page], letter, bytes);
}

FileSecret PrefixChain::snapshot(std::size_t position) const {
  return {FileSecret::Kind::kSnapshot, extended(position / kPageTokens, 's', position)};
}

std::vector<StateFile::Segment> StateFile::segments() const {
  std::vector<Segment> all;
  std::uint64_t offset = sizeof(Header);
  for (const Buffer* part : parts) {
    for (std::size_t done = 0; done < part->bytes(); done += kSegmentBytes) {
      all.push_back({static_cast<std::uint32_t>(all.size()), offset, part->address() + done,
                     std::min(kSegmentBytes, part->bytes() - done)});
      offset += all.back().bytes + sizeof(Tag);
    }
  }
  return all;
}

std::uint64_t StateFile::bytes() const {
  std::uint64_t sum = sizeof(Header);
  for (const Segment& segment : segments()) sum += segment.bytes + sizeof(Tag);
  return sum;
}

// Nothing is synced: after a power cut, the authentication tags detect lost data.
void StateFile::write(const StateMemory& memory) const {
  Header header;
  check_openssl(RAND_bytes(header.salt.data(), sizeof(header.salt)) == 1);
  OutputFile file(path, 0600);
  file.write(std::as_bytes(std::span(&header, 1)));
  for (const Segment& segment : segments()) {
    Cipher cipher(Cipher::kEncrypt, secret.cipher_key(), header, segment.index);
    in_pieces(segment.address, segment.bytes, memory, [&](Address address, std::span<std::byte> piece) {
      memory.save(address, piece);
      cipher.apply(piece);
      file.write(piece);
    });
    file.write(cipher.make_tag());
  }
  file.commit();
}

void StateFile::read(const Segment& segment, StateMemory& memory) const {
  const File file(path);
  if (file.size() != bytes()) fail("{}: is not the saved state that its name promises", path.string());
  Header header;
  file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  Cipher cipher(Cipher::kDecrypt, secret.cipher_key(), header, segment.index);
  std::uint64_t offset = segment.offset;
  in_pieces(segment.address, segment.bytes, memory, [&](Address address, std::span<std::byte> piece) {
    file.read(std::exchange(offset, offset + piece.size()), piece);
    cipher.apply(piece);
    memory.restore(piece, address);
  });
  Tag tag{};
  file.read(offset, tag);
  if (!cipher.has_tag(tag)) fail("{}: is damaged, by its authentication tag", path.string());
}

}  // namespace sluice
