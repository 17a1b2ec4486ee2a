#include "layers/mtp_head.h"

namespace sluice {

MtpHead::MtpHead(Weights weights, StateLayout& state)
    : weights_(std::move(weights)), slot_(state.reserve_recurrent(state_width(), state_width())) {}

Widths<7> MtpHead::widths() const {
  const Weights& w = weights_;
  return {{state_width(), 2 * hidden_size(), state_width(),
           std::max(w.attention_input->mixing_width(), w.mlp_input->mixing_width()), hidden_size(),
           hidden_size(),
           std::max({w.attention->scratch_width(), w.mlp->scratch_width(), w.attention_input->scratch_width(),
                     w.mlp_input->scratch_width(), w.output->scratch_width()})}};
}

Tensor MtpHead::kept_hidden_state(const SpanState& span) const {
  return {span.recurrent + slot_.state * sizeof(float), 1, state_width(), state_width()};
}

ResidualStream MtpHead::combine(const Batch& batch) const {
  const auto [before, pairs, sum, mixing, normed, update, rest] = widths().carve(batch.scratch);
  batch.embed(*weights_.embedding, 1, pairs.part(0, 2));
  weights_.embedding_norm.apply(batch.backend, pairs.part(0, 2));
  weights_.hidden_norm.apply(batch.backend, before);
  for (std::size_t stream = 0; stream < streams(); ++stream) {
    batch.backend.assign(before.part(stream, streams()), pairs.part(1, 2));
    batch.matmul(MatmulArgs{pairs, weights_.fc, sum.part(stream, streams())});
  }
  return {sum, sum.cols, 0, mixing};
}

void MtpHead::extend(const Batch& batch, const ResidualStream& stream, const ResidualConnection& output,
                     Tensor read) const {
  if (!takes_streams()) output.read(batch, stream, read);
  const Tensor hidden_states = takes_streams() ? stream.sum() : read;
  const auto [before, pairs, sum, mixing, normed, update, rest] = widths().carve(batch.scratch);
  for (const SpanState& span : batch.spans) {
    batch.backend.assign(kept_hidden_state(span), before.slice(span.first_row, 1));
    batch.backend.assign(hidden_states.slice(span.first_row, span.rows - 1),
                         before.slice(span.first_row + 1, span.rows - 1));
    batch.backend.assign(hidden_states.slice(span.first_row + span.committed_rows() - 1, 1),
                         kept_hidden_state(span));
  }
  batch.record_drafts(hidden_states, slot_.record);
  weights_.attention_input->read(batch.with_scratch(rest), combine(batch), normed);
  weights_.attention->append_kv(batch.with_scratch(rest), normed);
}

void MtpHead::replay(const Batch& batch) const {
  for (const SpanState& span : batch.spans)
    batch.backend.assign(span.record.slice(span.rows - 1, 1).columns(slot_.record, state_width()),
                         kept_hidden_state(span));
}

Tensor MtpHead::propose(const Batch& batch, bool is_first) const {
  const Weights& w = weights_;
  const auto [before, pairs, sum, mixing, normed, update, rest] = widths().carve(batch.scratch);
  const Tensor last_step = takes_streams() ? sum : normed;
  for (const SpanState& span : batch.spans)
    batch.backend.assign(is_first ? kept_hidden_state(span) : last_step.slice(span.first_row, 1),
                         before.slice(span.first_row, 1));
  const ResidualStream stream = combine(batch);
  const Batch inner = batch.with_scratch(rest);
  using Step = std::pair<const ResidualConnection&, const Sublayer&>;
  for (const auto& [connection, sublayer] :
       {Step{*w.attention_input, *w.attention}, Step{*w.mlp_input, *w.mlp}}) {
    connection.read(inner, stream, normed);
    sublayer.forward(inner, normed, update);
    connection.add(batch.backend, stream, update);
  }
  w.output->read(inner, stream, normed);
  return normed;
}

}  // namespace sluice
