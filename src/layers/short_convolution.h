#pragma once

#include <memory>

#include "layers/sublayer.h"
#include "state/state_layout.h"

namespace sluice {

// A causal convolution of each channel over the latest few tokens, without an activation.
class ShortConvolution {
 public:
  struct Weights {
    const Tensor* taps = nullptr;  // [taps, width]
    // Projects a token to ConvolutionArgs::dynamic_taps, unless it is null.
    const Matrix* dynamic_proj = nullptr;
    float dynamic_scale = 1;
  };

  ShortConvolution(const Weights& weights, StateLayout& state)
      : weights_(weights), history_(state.reserve_history(weights.taps->rows - 1, weights.taps->cols)) {}

  std::size_t width() const { return history_.width; }
  void apply(const Batch& batch, Tensor in, Tensor out, Tensor dynamic_taps = {}) const {
    batch.backend.convolve({in, *weights_.taps, 1, history_, out, dynamic_taps, weights_.dynamic_scale},
                           batch.spans);
  }

 private:
  Weights weights_;
  RowHistory history_;
};

// A sublayer whose output passes through a short convolution. The inner one must have no drafts to replay.
class ConvolvedSublayer : public Sublayer {
 public:
  ConvolvedSublayer(std::shared_ptr<const Sublayer> inner, const ShortConvolution::Weights& weights,
                    StateLayout& state)
      : inner_(std::move(inner)), convolution_(weights, state) {}

  std::string_view kind() const override { return inner_->kind(); }
  void check_supported(const Backend& backend) const override { inner_->check_supported(backend); }
  std::size_t scratch_width() const override { return widths().total(); }
  std::size_t work_width() const override { return inner_->work_width(); }
  std::size_t intermediate_width() const override { return inner_->intermediate_width(); }
  void forward(const Batch& batch, Tensor in, Tensor out) const override {
    const auto [inner_out, rest] = widths().carve(batch.scratch);
    inner_->forward(batch.with_scratch(rest), in, inner_out);
    convolution_.apply(batch, inner_out, out);
  }

 private:
  Widths<2> widths() const { return {{convolution_.width(), inner_->scratch_width()}}; }

  std::shared_ptr<const Sublayer> inner_;
  ShortConvolution convolution_;
};

}  // namespace sluice
