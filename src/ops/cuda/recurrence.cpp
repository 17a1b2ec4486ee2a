#include "ops/cuda/recurrence.h"

#include <algorithm>

#include "base/error.h"
#include "ops/cuda/thresholds.h"

namespace sluice::cuda {
namespace {

DeltaCall call_for(const DeltaRule& op) {
  const DeltaShape& shape = op.shape;
  if (std::max(shape.key_dim, shape.value_dim) > kMostDeltaDim) {
    fail("the CUDA backend takes delta heads of up to {0} by {0}, and this model's are {1} by {2}",
         kMostDeltaDim, shape.key_dim, shape.value_dim);
  }
  return {.query = {op.query.in, op.query.taps},
          .key = {op.key.in, op.key.taps},
          .value = {op.value.in, op.value.taps},
          .decay = op.decay.in,
          .decay_bias = op.decay.bias.row(0),
          .decay_rate = op.decay.rate.row(0),
          .beta = op.beta,
          .output_gate = op.output_gate,
          .norm_gain = op.norm_gain.row(0),
          .out = op.out,
          .spans = nullptr,
          .steps = nullptr,
          .step_count = 0,
          .heads = static_cast<int>(shape.heads),
          .key_heads = static_cast<int>(shape.key_heads),
          .key_dim = static_cast<int>(shape.key_dim),
          .value_dim = static_cast<int>(shape.value_dim),
          .taps = static_cast<int>(shape.taps),
          .decay_bound = op.decay.bound,
          .norm_epsilon = op.norm_epsilon,
          .decays_by_head = op.decay.in.cols == shape.heads,
          .is_tiled = shape.tiled,
          .gates_by_silu = op.gate == DeltaRule::Gate::kSilu};
}

}  // namespace

void Recurrence::run(const DeltaRule& op, Spans spans) {
  assert(op.state_offset % 4 == 0);
  DeltaCall call = call_for(op);
  short_spans_.clear();
  long_spans_.clear();
  std::size_t longest = 0;
  for (const SpanState& span : spans) {
    const bool is_long = span.rows > kMostFusedRows;
    (is_long ? long_spans_ : short_spans_)
        .push_back({span.recurrent.as<float>() + op.state_offset, static_cast<int>(span.first_row),
                    static_cast<int>(span.rows), static_cast<int>(span.certain_rows()), call.step_count});
    if (is_long) call.step_count += static_cast<int>(span.rows);
    longest = std::max(longest, span.rows);
  }
  if (!long_spans_.empty()) {
    call.steps =
        queue_.work(op.shape.heads * call.step_count * call.step_floats() * sizeof(float)).as<float>();
    call.spans = queue_.stage(long_spans_);
    for (const Launch& launch : delta_in_phases(call, long_spans_.size(), longest)) queue_.add(launch);
  }
  call.spans = queue_.stage(short_spans_);
  queue_.add(delta_fused(call, short_spans_.size()));
}

}  // namespace sluice::cuda
