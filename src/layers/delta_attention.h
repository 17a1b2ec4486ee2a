#pragma once

#include "layers/sublayer.h"
#include "state/state_layout.h"

namespace sluice {

// A gated delta rule. Its state decays by key channel in Kimi Delta Attention, and by head in Gated
// DeltaNet; the width of the decay's projection tells which.
class DeltaAttention : public Sublayer {
 public:
  struct Stream {
    const Matrix* projection = nullptr;
    const Tensor* taps = nullptr;  // [taps, width]
  };

  struct Weights {
    Stream query, key, value;
    Projection decay;
    const Tensor* decay_bias = nullptr;
    const Tensor* decay_rate = nullptr;  // -exp(A_log)
    float decay_bound = 0;
    const Matrix* beta = nullptr;
    Projection output_gate;
    DeltaRule::Gate gate = DeltaRule::Gate::kSigmoid;
    Norm output_norm;
    const Matrix* output = nullptr;
  };

  DeltaAttention(const DeltaShape& shape, const Weights& weights, StateLayout& state);

  std::string_view kind() const override { return "delta attention"; }
  std::size_t scratch_width() const override { return widths().total(); }
  void forward(const Pass& pass, Tensor in, Tensor out) const override;
  void replay(const Pass& pass) const override;

 private:
  Widths<9> widths() const;
  // Of the scratch's first columns, which hold all that the state depends on.
  std::size_t record_width() const;
  DeltaRule operands(Tensor scratch) const;

  DeltaShape shape_;
  Weights weights_;
  StateLayout::Place place_;
};

}  // namespace sluice
