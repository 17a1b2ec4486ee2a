#include "layers/draft_head.h"

namespace sluice {

DraftHead::DraftHead(Weights weights, StateLayout& state)
    : weights_(std::move(weights)), place_(state.reserve(hidden(), hidden())) {}

Widths<5> DraftHead::widths() const {
  return {{2 * hidden(), hidden(), hidden(), hidden(),
           std::max(weights_.attention->scratch_width(), weights_.feed_forward->scratch_width())}};
}

Tensor DraftHead::kept_state(const SpanState& span) const {
  return {span.recurrent + place_.state * sizeof(float), 1, hidden(), hidden()};
}

void DraftHead::fuse(const Pass& pass, std::span<const Token> tokens, Tensor pairs, Tensor out) const {
  pass.backend.embed(*weights_.embedding, tokens, 1, pairs.part(0, 2));
  weights_.embedding_norm.apply(pass.backend, pairs.part(0, 2));
  weights_.state_norm.apply(pass.backend, pairs.part(1, 2));
  pass.matmul(Product{pairs, weights_.fuse, out});
}

void DraftHead::follow(const Pass& pass, std::span<const Token> tokens, Tensor states) const {
  const auto [pairs, sum, normed, update, rest] = widths().carve(pass.scratch);
  const Tensor before = pairs.part(1, 2);
  for (const SpanState& span : pass.spans) {
    pass.backend.assign(kept_state(span), before.slice(span.first_row, 1));
    pass.backend.assign(states.slice(span.first_row, span.rows - 1),
                        before.slice(span.first_row + 1, span.rows - 1));
    pass.backend.assign(states.slice(span.first_row + span.certain_rows() - 1, 1), kept_state(span));
  }
  pass.record_drafts(states, place_.record);
  fuse(pass, tokens, pairs, sum);
  weights_.attention_norm.apply(pass.backend, sum);
  weights_.attention->remember({pass.backend, pass.spans, rest}, sum);
}

void DraftHead::replay(const Pass& pass) const {
  for (const SpanState& span : pass.spans)
    pass.backend.assign(span.record.slice(span.rows - 1, 1).columns(place_.record, hidden()),
                        kept_state(span));
}

Tensor DraftHead::guess(const Pass& pass, std::span<const Token> tokens, bool is_first) const {
  const Weights& w = weights_;
  const auto [pairs, sum, normed, update, rest] = widths().carve(pass.scratch);
  for (const SpanState& span : pass.spans) {
    pass.backend.assign(is_first ? kept_state(span) : sum.slice(span.first_row, 1),
                        pairs.part(1, 2).slice(span.first_row, 1));
  }
  fuse(pass, tokens, pairs, sum);
  using Step = std::pair<Norm, const Sublayer*>;
  for (const auto& [norm, sublayer] :
       {Step{w.attention_norm, w.attention.get()}, Step{w.feed_forward_norm, w.feed_forward.get()}}) {
    pass.backend.rms_norm(sum, *norm.gain, norm.epsilon, normed);
    sublayer->forward({pass.backend, pass.spans, rest}, normed, update);
    pass.backend.add(update, sum);
  }
  w.output_norm.apply(pass.backend, sum);
  return sum;
}

}  // namespace sluice
