#include "layers/attention_residual.h"

namespace sluice {

Widths<5> AttentionResidual::widths(const MessageGate& gate) {
  const std::size_t hidden = gate.gain->rows;
  return {{hidden, 2 * hidden, gate.down->rows, hidden, hidden}};
}

std::size_t AttentionResidual::scratch_width() const {
  std::size_t widest = 0;
  for (const Input& input : inputs_)
    widest = std::max(widest, input.message ? widths(*input.message).total() : 0);
  return widest;
}

void AttentionResidual::attend(Backend& backend, Tensor entries, Tensor query, Tensor out) const {
  backend.attention_residual(
      {entries, query, settings_.epsilon, out, settings_.scale, settings_.averages_normalized});
}

void AttentionResidual::blend_message(const Batch& batch, const MessageGate& gate, Tensor messages,
                                      Tensor input) const {
  const auto [message, normed, middle, forget, gain] = widths(gate).carve(batch.scratch);
  attend(batch.backend, messages, *gate.query, message);
  gate.norm.apply(batch.backend, input, normed.part(0, 2));
  gate.norm.apply(batch.backend, message, normed.part(1, 2));
  batch.matmul(MatmulArgs{normed, gate.down, middle});
  batch.matmul(MatmulArgs{middle, gate.forget, forget}, MatmulArgs{middle, gate.gain, gain});
  batch.backend.blend_message(forget, gain, message, input);
}

void AttentionResidual::read(const Batch& batch, const ResidualStream& stream, Tensor out) const {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Input& input = inputs_[i];
    const Tensor own = out.part(i, inputs_.size());
    if (input.query == nullptr) {
      batch.backend.assign(stream.sum(), own);
    } else {
      attend(batch.backend, stream.live_entries(), *input.query, own);
    }
    if (input.message) blend_message(batch, *input.message, stream.messages, own);
    input.norm.apply(batch.backend, own);
  }
}

}  // namespace sluice
