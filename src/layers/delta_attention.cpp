#include "layers/delta_attention.h"

namespace sluice {

DeltaAttention::DeltaAttention(const DeltaShape& shape, const Weights& weights, StateLayout& state)
    : shape_(shape), weights_(weights), place_(state.reserve(shape.state_floats(), record_width())) {}

Widths<9> DeltaAttention::widths() const {
  const Weights& w = weights_;
  return {{shape_.key_width(), shape_.key_width(), shape_.value_width(), shape_.heads, w.decay.width(),
           w.decay.middle_width(), w.output_gate.middle_width(), shape_.value_width(), shape_.value_width()}};
}

std::size_t DeltaAttention::record_width() const { return widths().total(5); }

DeltaRule DeltaAttention::operands(Tensor scratch) const {
  const Weights& w = weights_;
  const auto [query, key, value, beta, decay, decay_rank, gate_rank, gate, mixed] = widths().carve(scratch);
  return {.shape = shape_,
          .state_offset = place_.state,
          .query = {query, *w.query.taps},
          .key = {key, *w.key.taps},
          .value = {value, *w.value.taps},
          .decay = {decay, *w.decay_bias, *w.decay_rate, w.decay_bound},
          .beta = beta,
          .output_gate = gate,
          .gate = w.gate,
          .norm_gain = *w.output_norm.gain,
          .norm_epsilon = w.output_norm.epsilon,
          .out = mixed};
}

void DeltaAttention::forward(const Pass& pass, Tensor in, Tensor out) const {
  const Weights& w = weights_;
  const auto [query, key, value, beta, decay, decay_rank, gate_rank, gate, mixed] =
      widths().carve(pass.scratch);

  pass.matmul(Product{in, w.query.projection, query}, Product{in, w.key.projection, key},
              Product{in, w.value.projection, value}, Product{in, w.beta, beta},
              w.decay.begin(in, decay_rank, decay), w.output_gate.begin(in, gate_rank, gate));
  pass.matmul(w.decay.end(decay_rank, decay), w.output_gate.end(gate_rank, gate));
  pass.record_drafts(pass.scratch.columns(0, record_width()), place_.record);
  pass.backend.delta_rule(operands(pass.scratch), pass.spans);
  pass.matmul(Product{mixed, w.output, out});
}

// The same operation on the same inputs, so it gives the same bits.
void DeltaAttention::replay(const Pass& pass) const {
  for (const SpanState& span : pass.spans) {
    pass.backend.assign(span.record.slice(0, span.rows).columns(place_.record, record_width()),
                        pass.scratch.slice(span.first_row, span.rows).columns(0, record_width()));
  }
  DeltaRule state_only = operands(pass.scratch);
  state_only.output_gate = {};
  pass.backend.delta_rule(state_only, pass.spans);
}

}  // namespace sluice
