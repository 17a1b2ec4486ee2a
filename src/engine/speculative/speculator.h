#pragma once

#include "engine/speculative/drafter.h"

namespace sluice {

// Drives speculative decoding: decides how many draft tokens each sequence of a batch gets and from which
// source, has them proposed, and learns from the outcome.
class Speculator {
 public:
  Speculator(const DraftOptions& options, Runner& runner, PrefixCache& cache, std::function<double()> clock);

  // Sets each sequence's draft tokens and how many of them to verify: at most its `count`, and at most `room`
  // over all sequences. Their proposals must have been cleared. This may reorder `streams`.
  void propose(std::span<DecodingSequence> streams, std::size_t room);
  void follow(const DecodingSequence& stream);

  // Updates the acceptance estimates. `actual` are the tokens that the forward pass generated.
  static void learn(DraftState& draft_state, std::span<const Token> actual);
  // Records the time of a forward pass that had no prefill.
  void learn_cost(std::size_t rows, double seconds) { cost_.learn(rows, seconds); }

 private:
  // These choose each sequence's source and number of drafts, before the drafter has run.
  void choose_fixed(std::span<const DecodingSequence> streams, std::size_t room) const;
  void choose_by_gain(std::span<const DecodingSequence> streams, std::size_t room) const;
  void propose_and_time(std::span<DecodingSequence> streams);

  std::unique_ptr<Drafter> drafter_;
  bool has_ngrams_;
  std::size_t fixed_length_;
  std::function<double()> clock_;
  BatchCostModel cost_;
  double draft_seconds_ = 0;  // the time to propose one draft token
};

}  // namespace sluice
