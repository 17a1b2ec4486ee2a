#pragma once

#include <memory>

#include "layers/grouped_attention.h"

namespace sluice {

// A multi-token prediction head: one more decoder layer, which guesses the token after the next from the
// model's final state at one position and the token at the next. The pair's cached row lies at that token's
// position, so it is part of the sequence like any other. Position 0 has no pair.
class DraftHead {
 public:
  struct Weights {
    const Matrix* embedding = nullptr;
    Norm embedding_norm;
    Norm state_norm;
    const Matrix* fuse = nullptr;  // [hidden, 2 * hidden], the embedding first
    Norm attention_norm;
    std::unique_ptr<const GroupedAttention> attention;  // which must skip the first position
    Norm feed_forward_norm;
    std::unique_ptr<const Sublayer> feed_forward;
    Norm output_norm;
    const Matrix* head = nullptr;
  };

  DraftHead(Weights weights, StateLayout& state);

  const Matrix* head() const { return weights_.head; }
  std::size_t scratch_width() const { return widths().total(); }
  std::size_t work_width() const {
    return std::max(weights_.attention->work_width(), weights_.feed_forward->work_width());
  }

  // Takes in a pass of the model, given its final `states`, [T, hidden]. The last one is kept in the
  // sequence.
  void follow(const Pass& pass, std::span<const Token> tokens, Tensor states) const;
  void replay(const Pass& pass) const;

  // Each span is one token: the next of its sequence if `is_first`, or else the last step's guess, in the
  // same row and scratch. Returns the inputs of head().
  Tensor guess(const Pass& pass, std::span<const Token> tokens, bool is_first) const;

 private:
  std::size_t hidden() const { return weights_.fuse->rows; }
  Widths<5> widths() const;
  Tensor kept_state(const SpanState& span) const;
  // `pairs` is [T, 2 * hidden], with the states before the tokens in its second half.
  void fuse(const Pass& pass, std::span<const Token> tokens, Tensor pairs, Tensor out) const;

  Weights weights_;
  StateLayout::Place place_;
};

}  // namespace sluice
