#pragma once

#include <array>
#include <vector>

#include "base/token.h"

namespace sluice {

// Finds where the end of a growing list of tokens has occurred before.
class SuffixIndex {
 public:
  // Longer matches are not told apart.
  static constexpr std::size_t kLongest = 32;

  struct Match {
    std::size_t length = 0;  // 0 if not even the last two tokens have occurred
    std::size_t next = 0;    // the position of the token that followed them
  };

  // Each call's tokens start with those of the last. Takes the longest match; among equals the last call's,
  // continued, or else the latest.
  Match find(std::span<const Token> tokens);

 private:
  // Links each position to the last one before which the same `order` tokens stood, or ones with the same
  // hash.
  struct Chains {
    std::size_t order;
    std::vector<std::uint32_t> heads = {};
    std::vector<std::uint32_t> links = {};

    void extend(std::span<const Token> tokens);
  };

  // Frequent pairs have long chains, which are only followed so far. A longer order reaches further back.
  std::array<Chains, 2> chains_ = {Chains{6}, Chains{2}};
  std::size_t distance_ = 0;  // of the last match, back from the end
};

}  // namespace sluice
