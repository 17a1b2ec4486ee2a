#pragma once

#include "layers/sublayer.h"
#include "state/state_layout.h"

namespace sluice {

// Qwen's per-layer embedding (PLE). Hashes of the n-grams that end at a token choose rows of a table, which
// stays on disk. Each residual stream gets a gated projection of those rows, and a convolution of that over
// the latest tokens.
//
// Its input and its output are both the whole residual stream, to which it adds.
class NgramEmbedding : public Sublayer {
 public:
  // An n-gram's hash is the XOR of its tokens, the latest first, each times its multiplier. A head takes the
  // row offset + hash % size. The heads are divided evenly among the lengths from 2 up.
  struct Hash {
    std::vector<std::int64_t> multipliers;
    std::vector<std::int64_t> sizes;
    std::vector<std::int64_t> offsets;
    // An n-gram that reaches back to this token, or to before the start, has only this token from there on.
    Token boundary = 0;
  };

  struct Weights {
    StoredMatrix table;
    Hash hash;
    const Matrix* key_proj = nullptr;
    const Matrix* value_proj = nullptr;
    Norm key_norm, query_norm, conv_norm;
    const Tensor* conv_weight = nullptr;  // [taps, streams * hidden]; the taps lie the longest n-gram apart
  };

  NgramEmbedding(Weights weights, StateLayout& state);

  std::string_view kind() const override { return "n-gram embedding"; }
  std::size_t scratch_width() const override { return widths().total(); }
  void prefetch(const Batch& batch) const override;
  void forward(const Batch& batch, Tensor in, Tensor out) const override;

 private:
  std::size_t longest() const { return weights_.hash.multipliers.size(); }
  Widths<4> widths() const;
  // Returns the table's rows for each token and head. The result is valid until this thread's next call.
  std::span<const std::size_t> table_rows(const Batch& batch) const;
  void remember_tokens(const Batch& batch) const;

  Weights weights_;
  RowHistory tokens_;  // only the host reads and writes this one
  RowHistory conv_inputs_;
};

}  // namespace sluice
