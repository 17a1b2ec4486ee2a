#pragma once

#include <memory>

#include "layers/gqa.h"

namespace sluice {

// A multi-token prediction (MTP) head, for speculative decoding. It is one more decoder layer. From the
// model's final hidden state at one position and the token at the next, it predicts the token after that. The
// pair's keys and values lie at that token's position in the KV cache, so position 0 has none.
class MtpHead {
 public:
  struct Weights {
    const Matrix* embedding = nullptr;
    Norm embedding_norm;
    Norm hidden_norm;
    const Matrix* fc = nullptr;  // [hidden, 2 * hidden], the embedding first
    Norm attention_norm;
    std::unique_ptr<const Gqa> attention;  // which must skip the first position
    Norm mlp_norm;
    std::unique_ptr<const Sublayer> mlp;
    Norm output_norm;
    const Matrix* lm_head = nullptr;
  };

  MtpHead(Weights weights, StateLayout& state);

  const Matrix* lm_head() const { return weights_.lm_head; }
  std::size_t scratch_width() const { return widths().total(); }
  std::size_t work_width() const {
    return std::max(weights_.attention->work_width(), weights_.mlp->work_width());
  }
  std::size_t intermediate_width() const { return weights_.mlp->intermediate_width(); }

  // Extends the head's KV cache by a batch that the model has run, given the model's final `hidden_states`.
  // Each sequence keeps the last of them for its next token.
  void extend(const Batch& batch, Tensor hidden_states) const;
  // Keeps the hidden state of each span's last accepted draft token instead.
  void replay(const Batch& batch) const;
  // Runs one step of drafting, and returns the inputs of lm_head(). Each span is one token: its sequence's
  // next if `is_first`, or else the previous step's draft, in the same row and scratch.
  Tensor propose(const Batch& batch, bool is_first) const;

 private:
  std::size_t hidden_size() const { return weights_.fc->rows; }
  Widths<5> widths() const;
  Tensor kept_hidden_state(const SpanState& span) const;
  // Applies `fc`. `pairs` is [T, 2 * hidden], and its second half has the hidden states before the tokens.
  void combine(const Batch& batch, Tensor pairs, Tensor out) const;

  Weights weights_;
  StateLayout::RecurrentSlot slot_;
};

}  // namespace sluice
