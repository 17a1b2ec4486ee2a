#pragma once

#include <optional>

#include "layers/sublayer.h"

namespace sluice {

class DenseMlp : public Sublayer {
 public:
  explicit DenseMlp(const Mlp& weights) : weights_(weights) {}

  std::string_view kind() const override { return "dense MLP"; }
  bool has_state() const override { return false; }
  std::size_t scratch_width() const override { return 0; }
  std::size_t work_width() const override { return weights_.gate->cols + intermediate_width(); }
  std::size_t intermediate_width() const override { return weights_.gate->rows; }
  void forward(const Batch& batch, Tensor in, Tensor out) const override {
    batch.backend.mlp(weights_, in, out);
  }

 private:
  Mlp weights_;
};

class MixtureOfExperts : public Sublayer {
 public:
  // The routed experts may work in a narrower space than the model's.
  struct Latent {
    const Matrix* down = nullptr;
    Norm norm;  // of the experts' sum
    const Matrix* up = nullptr;
  };

  struct Weights {
    const Matrix* router = nullptr;
    const Tensor* selection_bias = nullptr;  // or none
    const ExpertProvider* experts = nullptr;
    std::optional<Latent> latent;
    std::optional<Mlp> shared;
    const Matrix* shared_gate = nullptr;  // [1, hidden], or none; not with a latent
  };

  MixtureOfExperts(const Routing& routing, const Weights& weights) : routing_(routing), weights_(weights) {}

  std::string_view kind() const override { return "mixture of experts"; }
  bool has_state() const override { return false; }
  std::size_t scratch_width() const override { return widths().total(); }
  void check_supported(const Backend& backend) const override { backend.check_router(weights_.router->rows); }
  std::size_t work_width() const override;
  std::size_t intermediate_width() const override;
  void forward(const Batch& batch, Tensor in, Tensor out) const override;

 private:
  Widths<7> widths() const;

  Routing routing_;
  Weights weights_;
};

}  // namespace sluice
