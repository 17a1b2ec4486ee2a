// Top-p, min-p and the random draw. A token's weight is its probability over that of the likeliest token.
//
// Tokens are ranked by weight. Top-p and min-p each keep the first few, and the draw takes the token at which
// the running sum reaches a random share of what they keep. So most draws need only the largest weights, and
// the sum of the others.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "engine/sampling.h"

namespace sluice {

struct Candidate {
  float score;  // a logit or a weight
  Token token;
};

inline constexpr auto kRanksHigher = [](const Candidate& a, const Candidate& b) {
  return a.score != b.score ? a.score > b.score : a.token < b.token;
};

// Requires at least one value.
float largest(std::span<const float> values);

// Turns logits of at most `top` into weights.
void weigh(std::span<float> scores, float top, float temperature);

// Returns the index that `share`, which is in [0, 1), draws. `scratch` may grow to the size of `weights`.
std::size_t draw(std::span<const float> weights, const Sampling& settings, double share,
                 std::vector<Candidate>& scratch);

// Bounds on the weights of the tokens whose logits are not known.
struct UnknownWeights {
  double least_sum = 0;
  double most_sum = 0;
  double ceiling = 0;  // no single weight is larger
};

// Returns the token that draw() gives for all weights within these bounds, or nothing if they may differ. It
// sorts `known`.
std::optional<Token> draw_within(std::span<Candidate> known, UnknownWeights unknown, const Sampling& settings,
                                 double share);

}  // namespace sluice
