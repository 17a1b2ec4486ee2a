#pragma once

#include <algorithm>
#include <array>

#include "ops/backend.h"

namespace sluice {

// The tokens of one forward pass, from any number of sequences, as a layer sees them.
struct Batch {
  Backend& backend;
  Spans spans;
  Tensor scratch;  // has a row for each token
  // `tokens` and `positions` have an entry for each token, except while accepted draft tokens are replayed.
  std::span<const Token> tokens = {};
  std::span<const Position> positions = {};
  // The latest indexer's selection, if the model has layers that reuse one. Otherwise it is empty.
  Selection selection = {};

  // Returns the same batch with other scratch.
  Batch with_scratch(Tensor other) const { return {backend, spans, other, tokens, positions, selection}; }

  // Runs independent matmuls together. Those without a matrix are left out, which is how a layer skips a part
  // that it lacks.
  template <class... Matmuls>
  void matmul(const Matmuls&... matmuls) const {
    std::array<MatmulArgs, sizeof...(matmuls)> list{matmuls...};
    const auto end = std::remove_if(list.begin(), list.end(),
                                    [](const MatmulArgs& each) { return each.matrix == nullptr; });
    if (end != list.begin()) backend.matmul({list.begin(), end});
  }

  // Copies the draft tokens' rows of `values` into their spans' records, from column `offset` on.
  void record_drafts(Tensor values, std::size_t offset) const {
    for (const SpanState& span : spans) {
      if (span.drafts == 0) continue;
      backend.assign(values.slice(span.first_row + span.committed_rows(), span.drafts),
                     span.record.columns(offset, values.cols));
    }
  }
};

}  // namespace sluice
