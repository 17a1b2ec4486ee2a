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
  // For each token, the position of the first token in its group, if the model's indexer has groups.
  std::span<const Position> group_positions = {};
  // For each token of an image, its embedding in main memory, and null for the others. It may be empty.
  std::span<const float* const> image_rows = {};
  // The latest indexer's selection, if the model has layers that reuse one. Otherwise it is empty.
  Selection selection = {};

  // Returns the same batch with other scratch.
  Batch with_scratch(Tensor other) const {
    return {backend, spans, other, tokens, positions, group_positions, image_rows, selection};
  }

  // Returns `count` rows of the batch, which have these spans.
  Batch slice(Spans within, std::size_t first, std::size_t count) const {
    const auto part = [&](auto all) { return all.empty() ? all : all.subspan(first, count); };
    return {backend,         within,          scratch.slice(first, count),
            part(tokens),    part(positions), part(group_positions),
            part(image_rows)};
  }

  // Writes the tokens' rows of the table, times `scale`, and the images' embeddings in place of their
  // tokens'.
  void embed(const Matrix& table, float scale, Tensor out) const {
    backend.embed(table, tokens, scale, out);
    for (std::size_t first = 0, end = 1; first < image_rows.size(); first = end++) {
      if (image_rows[first] == nullptr) continue;
      while (end < image_rows.size() && image_rows[end] == image_rows[end - 1] + out.cols) ++end;
      backend.upload({image_rows[first], (end - first) * out.cols}, out.slice(first, end - first));
    }
  }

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
