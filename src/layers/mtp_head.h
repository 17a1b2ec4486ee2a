#pragma once

#include "layers/residual_stream.h"
#include "state/state_layout.h"

namespace sluice {

// A multi-token prediction (MTP) head, for speculative decoding. It is one more decoder layer. From the
// model's final hidden state at one position and the token at the next, it predicts the token after that. The
// pair's keys and values lie at that token's position in the KV cache, so position 0 has none.
//
// The hidden state is what the LM head reads. For a head that has hyper-connections of its own, it is all the
// residual streams instead.
class MtpHead {
 public:
  struct Weights {
    const Matrix* embedding = nullptr;
    Norm embedding_norm;
    Norm hidden_norm;
    const Matrix* fc = nullptr;  // [hidden, 2 * hidden], the embedding first; for each stream
    Connection attention_input;
    std::unique_ptr<const CachedAttention> attention;  // which must skip the first position
    Connection mlp_input;
    std::unique_ptr<const Sublayer> mlp;
    Connection output;
    const Matrix* lm_head = nullptr;
  };

  MtpHead(Weights weights, StateLayout& state);

  const Matrix* lm_head() const { return weights_.lm_head; }
  std::size_t scratch_width() const { return widths().total(); }
  std::size_t work_width() const {
    return std::max(weights_.attention->work_width(), weights_.mlp->work_width());
  }
  std::size_t intermediate_width() const { return weights_.mlp->intermediate_width(); }

  // Extends the head's KV cache by a batch that the model has run, given the model's final `stream` and how
  // its LM head reads that into `read`. Each sequence keeps its last hidden state for its next token.
  void extend(const Batch& batch, const ResidualStream& stream, const ResidualConnection& output,
              Tensor read) const;
  // Keeps the hidden state of each span's last accepted draft token instead.
  void replay(const Batch& batch) const;
  // Runs one step of drafting, and returns the inputs of lm_head(). Each span is one token: its sequence's
  // next if `is_first`, or else the previous step's draft, in the same row and scratch.
  Tensor propose(const Batch& batch, bool is_first) const;

 private:
  std::size_t hidden_size() const { return weights_.fc->rows; }
  std::size_t streams() const { return weights_.hidden_norm.groups; }
  std::size_t state_width() const { return streams() * hidden_size(); }
  bool takes_streams() const { return streams() > 1; }
  Widths<7> widths() const;
  Tensor kept_hidden_state(const SpanState& span) const;
  // Starts the head's residual stream from the tokens and the hidden states before them, which must be in the
  // scratch.
  ResidualStream combine(const Batch& batch) const;

  Weights weights_;
  StateLayout::RecurrentSlot slot_;
};

}  // namespace sluice
