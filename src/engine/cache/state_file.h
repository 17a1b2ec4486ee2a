// The files of the disk tier: what names them, and what is in one. docs/cache.md has the format.
#pragma once

#include <array>
#include <string>

#include "base/file.h"
#include "base/token.h"
#include "ops/state_memory.h"

namespace sluice {

using StateKey = std::array<unsigned char, 32>;

StateKey sha256(std::string_view bytes);

// The keys of every start of some tokens. Each page's tokens are hashed with the key before them, so prompts
// that share pages share their keys. SHA-256 keeps one prompt from being made to pass for another.
class PrefixKeys {
 public:
  // `identity` names the weights and all else that the state's bits depend on. The tokens must outlive this.
  PrefixKeys(std::string_view identity, std::span<const Token> tokens);

  const StateKey& of_page(std::size_t index) const { return chain_[index + 1]; }
  StateKey of_snapshot(std::size_t position) const;

 private:
  std::span<const Token> tokens_;
  std::vector<StateKey> chain_;
};

std::string hex(std::span<const unsigned char> bytes);

std::uint64_t state_file_bytes(std::span<const Buffer* const> parts);
// The file appears whole or not at all, and only its owner can read it.
void write_state_file(const Path& path, const StateKey& key, std::span<const Buffer* const> parts,
                      const StateMemory& memory);
// Throws unless the file is whole, and is the one that the key names. The parts may then hold anything.
void read_state_file(const Path& path, const StateKey& key, std::span<const Buffer* const> parts,
                     StateMemory& memory);

}  // namespace sluice
