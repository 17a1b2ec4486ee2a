// Hyper-connections, with which sublayers read and write several residual streams.
#pragma once

#include "layers/residual_stream.h"

namespace sluice {

// Qwen's hyper-connection. A low-rank projection of the normalized streams gives each of their values a gate.
class GatedHyperConnection : public ResidualConnection {
 public:
  struct Weights {
    Norm norm;  // of each stream
    const Matrix* down = nullptr;
    const Matrix* up = nullptr;
    const Matrix* inject = nullptr;  // gives each stream its share of the output; the LM head has none
  };

  explicit GatedHyperConnection(const Weights& weights) : weights_(weights) {}

  std::size_t scratch_width() const override { return widths().total(); }
  std::size_t mixing_width() const override { return rows_of(weights_.inject); }
  void read(const Batch& batch, const ResidualStream& stream, Tensor out) const override;
  void add(Backend& backend, const ResidualStream& stream, Tensor update) const override;

 private:
  Widths<3> widths() const { return {{weights_.up->rows, weights_.down->rows, weights_.up->rows}}; }

  Weights weights_;
};

// A manifold-constrained hyper-connection (mHC), as in GLM-5.3. It also mixes the streams with each other, by
// a doubly stochastic matrix; see SinkhornArgs.
class SinkhornHyperConnection : public ResidualConnection {
 public:
  struct Settings {
    std::size_t streams = 0;
    std::size_t iterations = 0;
    float epsilon = 0;
  };
  struct Weights {
    const Matrix* projection = nullptr;  // from all streams to the logits
    const Tensor* shifts = nullptr;
    const Tensor* scales = nullptr;
    Norm norm;  // of the input
  };

  SinkhornHyperConnection(const Settings& settings, const Weights& weights)
      : settings_(settings), weights_(weights) {}

  std::size_t scratch_width() const override { return weights_.projection->rows; }
  std::size_t mixing_width() const override { return settings_.streams * (1 + settings_.streams); }
  void read(const Batch& batch, const ResidualStream& stream, Tensor out) const override;
  void add(Backend& backend, const ResidualStream& stream, Tensor update) const override;

 private:
  Settings settings_;
  Weights weights_;
};

// The LM head's input after Sinkhorn hyper-connections, which is a norm of the streams' mean.
class StreamMean : public ResidualConnection {
 public:
  explicit StreamMean(const Norm& norm) : norm_(norm) {}

  void read(const Batch& batch, const ResidualStream& stream, Tensor out) const override;

 private:
  Norm norm_;
};

}  // namespace sluice
