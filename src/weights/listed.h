#pragma once

#include <vector>

#include "ops/backend.h"

namespace sluice {

// A matrix in the files, and the handle that layers hold. Whoever loads it sets the handle's address.
struct Listed {
  explicit Listed(StoredMatrix source)
      : stored(std::move(source)), matrix{stored.rows, stored.cols, stored.encoding.scheme, {}} {}

  StoredMatrix stored;
  Matrix matrix;
};

// Matrices that are loaded together, one after another: an expert, or the rest of a block.
using Bundle = std::vector<Listed*>;

inline std::uint64_t loaded_bytes(const Bundle& bundle, const Backend& backend) {
  std::uint64_t bytes = 0;
  for (const Listed* listed : bundle) bytes += backend.loaded_bytes(listed->stored);
  return bytes;
}

inline std::uint64_t stored_bytes(const Bundle& bundle) {
  std::uint64_t bytes = 0;
  for (const Listed* listed : bundle) bytes += listed->stored.stored_bytes();
  return bytes;
}

}  // namespace sluice
