#include "layers/ngram_embedding.h"

namespace sluice {
namespace {

static_assert(sizeof(Token) == sizeof(float));

// Returns a span's history of tokens, indexed by position % its size. The result is valid until this thread's
// next call.
std::span<Token> read_tokens(const Backend& backend, const RowHistory& history, const SpanState& span) {
  thread_local std::vector<Token> tokens;
  tokens.resize(history.rows());
  backend.save(history.row(span, 0).data, std::as_writable_bytes(std::span(tokens)));
  return tokens;
}

}  // namespace

NgramEmbedding::NgramEmbedding(Weights weights, StateLayout& state)
    : weights_(std::move(weights)),
      tokens_(state.reserve_history(longest() - 1, 1)),
      conv_inputs_(
          state.reserve_history((weights_.conv_weight->rows - 1) * longest(), weights_.conv_weight->cols)) {}

Widths<4> NgramEmbedding::widths() const {
  const Weights& w = weights_;
  return {{w.key_proj->cols, w.key_proj->rows, w.key_proj->rows, w.value_proj->rows}};
}

std::span<const std::size_t> NgramEmbedding::table_rows(const Batch& batch) const {
  const Hash& hash = weights_.hash;
  const std::size_t heads_per_length = hash.sizes.size() / (longest() - 1);
  thread_local std::vector<std::size_t> rows;
  rows.clear();
  for (const SpanState& span : batch.spans) {
    const std::span<const Token> earlier = read_tokens(batch.backend, tokens_, span);
    const auto token_at = [&](std::size_t position) {
      return position < span.position ? earlier[position % earlier.size()]
                                      : batch.tokens[span.first_row + position - span.position];
    };
    for (std::size_t position = span.position; position < span.position + span.rows; ++position) {
      std::uint64_t mixed = static_cast<std::uint64_t>(hash.multipliers[0]) * token_at(position);
      bool has_met_boundary = false;
      for (std::size_t back = 1; back < longest(); ++back) {
        has_met_boundary = has_met_boundary || back > position || token_at(position - back) == hash.boundary;
        mixed ^= static_cast<std::uint64_t>(hash.multipliers[back]) *
                 (has_met_boundary ? hash.boundary : token_at(position - back));
        for (std::size_t head = (back - 1) * heads_per_length; head < back * heads_per_length; ++head)
          rows.push_back(hash.offsets[head] + mixed % hash.sizes[head]);
      }
    }
  }
  return rows;
}

void NgramEmbedding::remember_tokens(const Batch& batch) const {
  for (const SpanState& span : batch.spans) {
    const std::span<Token> tokens = read_tokens(batch.backend, tokens_, span);
    for (std::size_t i = 0; i < span.rows; ++i)
      tokens[(span.position + i) % tokens.size()] = batch.tokens[span.first_row + i];
    batch.backend.restore(std::as_bytes(tokens), tokens_.row(span, 0).data);
  }
}

void NgramEmbedding::prefetch(const Batch& batch) const {
  for (const std::size_t row : table_rows(batch)) weights_.table.prefetch_row(row);
}

void NgramEmbedding::forward(const Batch& batch, Tensor in, Tensor out) const {
  const Weights& w = weights_;
  Backend& backend = batch.backend;
  const auto [embedded, keys, queries, value] = widths().carve(batch.scratch);
  backend.look_up(w.table, table_rows(batch), embedded);
  remember_tokens(batch);
  batch.matmul(MatmulArgs{embedded, w.key_proj, keys}, MatmulArgs{embedded, w.value_proj, value});
  w.key_norm.apply(backend, keys);
  w.query_norm.apply(backend, in, queries);

  const Tensor gated = keys;
  const Tensor convolved = queries;
  backend.match_gate({keys, queries, value, gated});
  backend.add(gated, out);
  w.conv_norm.apply(backend, gated);
  backend.convolve({gated, *w.conv_weight, longest(), conv_inputs_, convolved}, batch.spans);
  backend.silu(1, convolved);
  backend.add(convolved, out);
}

}  // namespace sluice
