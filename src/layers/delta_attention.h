#pragma once

#include "layers/sublayer.h"
#include "state/state_layout.h"

namespace sluice {

// Linear attention by the gated delta rule. The recurrent state decays by key channel in Kimi Delta Attention
// (KDA), and by head in Gated DeltaNet. The width of the decay's projection tells which.
class DeltaAttention : public Sublayer {
 public:
  struct Input {
    const Matrix* projection = nullptr;
    const Tensor* conv_weight = nullptr;  // [conv_size, width]
  };

  struct Weights {
    Input query, key, value;
    LowRankProjection decay;
    const Tensor* decay_bias = nullptr;
    const Tensor* decay_rate = nullptr;  // -exp(A_log)
    float decay_bound = 0;
    const Matrix* beta = nullptr;
    LowRankProjection output_gate;
    DeltaRuleArgs::Gate gate = DeltaRuleArgs::Gate::kSigmoid;
    Norm output_norm;
    const Matrix* output = nullptr;
  };

  DeltaAttention(const DeltaShape& shape, const Weights& weights, StateLayout& state);

  std::string_view kind() const override { return "delta attention"; }
  void check_supported(const Backend& backend) const override { backend.check_delta_rule(shape_); }
  std::size_t scratch_width() const override { return widths().total(); }
  // Each head has its query, key, decay and value, and a vector for its beta.
  std::size_t intermediate_width() const override {
    return shape_.heads * (3 * shape_.key_dim + shape_.value_dim + 4);
  }
  void forward(const Batch& batch, Tensor in, Tensor out) const override;
  void replay(const Batch& batch) const override;

 private:
  Widths<9> widths() const;
  // The width of the scratch's first columns, which hold all that the state depends on.
  std::size_t record_width() const;
  DeltaRuleArgs operands(Tensor scratch) const;

  DeltaShape shape_;
  Weights weights_;
  StateLayout::RecurrentSlot slot_;
};

}  // namespace sluice
