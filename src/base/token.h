#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace sluice {

using Token = std::int32_t;

// Returns the length of the longest common prefix of `a` and `b`.
inline std::size_t common_prefix(std::span<const Token> a, std::span<const Token> b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

struct Logit {
  float value;
  Token token;
};

// The largest of one position's logits, in no order. All others are at most `bound`. There are none if any
// logit is not finite.
struct TopLogits {
  std::span<const Logit> largest;
  float bound = 0;
  std::size_t vocabulary = 0;
  // The sum of exp((logit - bound) / temperature) over all others, to within 1e-5 of itself, if a temperature
  // was given.
  double others = 0;
};

}  // namespace sluice
