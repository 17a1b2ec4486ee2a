#pragma once

#include <optional>
#include <vector>

#include "layers/residual_stream.h"

namespace sluice {

// Attention residuals, as in Kimi K3 and Inkling: a learned query attends to the sums of the blocks of layers
// so far. A sublayer may take several inputs, each with a query of its own.
class AttentionResidual : public ResidualConnection {
 public:
  // In a looped layer's later passes, a query attends to the previous pass's sums, and two low-rank gates
  // blend that message into the input.
  struct MessageGate {
    const Tensor* query = nullptr;
    Norm norm;                     // of the input and of the message; its weights are ones
    const Matrix* down = nullptr;  // takes those two side by side
    const Matrix* forget = nullptr;
    const Matrix* gain = nullptr;
  };
  struct Input {
    const Tensor* query = nullptr;  // null where the input is the running sum itself
    Norm norm;
    std::optional<MessageGate> message = {};
  };
  // See AttentionResidualArgs.
  struct Settings {
    float epsilon = 0;
    float scale = 1;
    bool averages_normalized = false;
  };

  AttentionResidual(const Settings& settings, std::vector<Input> inputs)
      : settings_(settings), inputs_(std::move(inputs)) {}

  std::size_t inputs() const override { return inputs_.size(); }
  std::size_t scratch_width() const override;
  void read(const Batch& batch, const ResidualStream& stream, Tensor out) const override;

 private:
  static Widths<5> widths(const MessageGate& gate);
  void attend(Backend& backend, Tensor entries, Tensor query, Tensor out) const;
  void blend_message(const Batch& batch, const MessageGate& gate, Tensor messages, Tensor input) const;

  Settings settings_;
  std::vector<Input> inputs_;
};

}  // namespace sluice
