// The names and contents of the disk tier's files. docs/internals.md has the format.
#pragma once

#include <array>
#include <string>

#include "base/file.h"
#include "engine/cache/state.h"

namespace sluice {

using StateKey = Sha256;

// The secret from which a file's name and encryption key are derived. Only someone who has the tokens can
// compute it, and the name reveals nothing about the key.
class FileSecret {
 public:
  enum class Kind { kPage, kSnapshot };

  FileSecret(Kind kind, const StateKey& link) : kind_(kind), link_(link) {}

  std::string file_name() const;
  StateKey cipher_key() const;

 private:
  Kind kind_;
  StateKey link_;
};

// A hash chain that gives the FileSecret of every prefix of a prompt. Each page's tokens are hashed with the
// previous link, so prompts that share pages share their files. SHA-256 keeps an attacker from crafting a
// prompt that collides with another.
class PrefixChain {
 public:
  // `identity` names the weights and everything else that the state's exact values depend on. The tokens must
  // outlive this object.
  PrefixChain(std::string_view identity, SaltedTokens prompt);

  FileSecret page(std::size_t index) const { return {FileSecret::Kind::kPage, links_[index + 1]}; }
  FileSecret snapshot(std::size_t position) const;

 private:
  // Hashes the tokens from a page's start up to `end`, and the images that start among them.
  StateKey extended(std::size_t page, char letter, std::size_t end) const;

  SaltedTokens prompt_;
  std::vector<StateKey> links_;
};

// One encrypted file of the disk tier, and the state buffers that it holds.
struct StateFile {
  Path path;
  FileSecret secret;
  std::span<const Buffer* const> parts;

  // A part of the file with its own authentication tag, so that several threads can read one file.
  struct Segment {
    std::uint32_t index;
    std::uint64_t offset;  // in the file
    Address address;
    std::size_t bytes;
  };
  std::vector<Segment> segments() const;
  std::uint64_t bytes() const;
  // The file appears whole or not at all, and only its owner can read it.
  void write(const StateMemory& memory) const;
  // Reads a segment into its memory. Throws if the segment is damaged, or the file is not the one that the
  // secret names. The memory's contents are then undefined.
  void read(const Segment& segment, StateMemory& memory) const;
};

}  // namespace sluice
