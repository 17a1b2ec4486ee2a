#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "engine/draw.h"
#include "engine/sampling.h"

namespace sluice {

// Changes the logits after the penalties are applied. Minus infinity masks a token; at least one token must
// stay unmasked.
using LogitsProcessor = std::function<void(std::span<float> logits)>;

// The token with the highest logit; ties go to the lowest id. The logits must be finite.
Token argmax(std::span<const float> logits);
// The same, given at least one of the largest logits.
Token argmax(const TopLogits& top);

// Chooses the tokens of one reply. A choice depends on the logits, the tokens so far and the seed
// alone, so it is the same however those logits were computed. Ties go to the lower id.
class Sampler {
 public:
  Sampler(const Sampling& settings, std::span<const Token> prompt);

  // An upper bound on a sampler's memory for each token of the vocabulary.
  static constexpr std::size_t kBytesPerToken = 28;

  // Chooses the next token from finite logits, and counts it as part of the reply.
  Token next(std::span<const float> logits, const LogitsProcessor& process_logits = {});
  // Chooses the same token from the largest logits, and the others' sum at the settings' temperature. If that
  // leaves the choice open, it returns nothing and changes nothing. The processor may only mask tokens and
  // add to their logits, or leave a single token. It may be called again for the same position.
  std::optional<Token> next(const TopLogits& top, const LogitsProcessor& process_logits = {});

 private:
  bool has_window() const { return settings_.penalty_window != SIZE_MAX && settings_.has_penalties(); }
  // Counts the tokens in the penalties' window afresh.
  void count_window();
  void remember(Token token, std::uint32_t count);
  // Applies the penalties and the processor to the logits in `scores_`.
  void adjust(const LogitsProcessor& process_logits);
  void penalize();
  void apply_top_k(std::size_t count);
  // Draws from what top-k has left.
  Token draw_from_scores();
  // Draws without top-k. `scores_` must be adjusted, from the bound wherever `top` has no logit.
  std::optional<Token> draw_from_largest(const TopLogits& top);
  // Requires that only the unknown tokens are unmasked in `scores_`.
  UnknownWeights bound_unknown_weights(const TopLogits& top, float best, float best_unknown);
  Token accept(Token token);

  Sampling settings_;
  std::size_t position_;
  std::vector<Token> prompt_;  // without a window, kept only until the vocabulary's size is known
  std::vector<Token> reply_;   // only with a window
  // The vectors below are sized at the first token, so that later tokens allocate nothing.
  std::vector<Token> seen_;
  std::vector<std::uint32_t> counts_;  // by token: 0 if not seen, else 1 + its count in the reply
  // Logits, and later weights. They are indexed by token, or like `candidates_`.
  std::vector<float> scores_;
  std::vector<Candidate> candidates_;
  std::vector<Candidate> scratch_;
};

}  // namespace sluice
