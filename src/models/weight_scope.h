#pragma once

#include "formats/tensor_scope.h"
#include "layers/sublayer.h"
#include "weights/weight_store.h"

namespace sluice {

// The weights under one prefix of a model, by canonical name. Each call checks a tensor's shape, adds the
// tensor to the model's store, and returns the handle that a layer keeps. The weights are loaded later.
class WeightScope {
 public:
  WeightScope(TensorScope tensors, WeightStore& store, std::size_t hidden_size, float rms_norm_eps)
      : tensors_(std::move(tensors)),
        store_(&store),
        hidden_size_(hidden_size),
        rms_norm_eps_(rms_norm_eps) {}

  // The scope of the names that start with `prefix`, such as "self_attn.".
  WeightScope within(std::string_view prefix) const;
  std::size_t hidden_size() const { return hidden_size_; }
  float rms_norm_eps() const { return rms_norm_eps_; }
  // The underlying scope, for tensors that a layer takes in parts. Pass each part to add().
  const TensorScope& tensors() const { return tensors_; }
  const Matrix* add(const StoredMatrix& matrix) const { return store_->add_matrix(matrix); }
  const Tensor* add(const FloatTensor& tensor) const;
  // Adds values that no file holds.
  const Tensor* constants(const StoredMatrix& values) const { return store_->add_floats(values); }
  const Tensor* key_scales(const StoredMatrix& scales) const { return store_->add_key_scales(scales); }

  // The weight of a linear module, [rows, cols].
  const Matrix* matrix(const std::string& name, std::size_t rows, std::size_t cols) const;
  // A parameter that is a vector, as [1, size].
  const Tensor* parameter(const std::string& name, std::size_t size) const;
  // A parameter that is a small matrix.
  const Tensor* parameter(const std::string& name, std::size_t rows, std::size_t cols) const;
  // An RMSNorm over `size` values whose weights are all 1.
  Norm unweighted_norm(std::size_t size) const;
  // An RMSNorm over the hidden size.
  Norm norm(const std::string& name) const { return norm(name, hidden_size_); }
  // An RMSNorm over `size` values, with the config's epsilon unless one is given.
  Norm norm(const std::string& name, std::size_t size, std::optional<float> epsilon = {}) const;
  Norm norm(const FloatTensor& weight, std::optional<float> epsilon) const;
  // An RMSNorm over each of several residual streams.
  Norm stream_norm(const std::string& name, std::size_t streams) const;
  // The modules gate_proj, up_proj and down_proj.
  Mlp mlp(std::size_t intermediate_size, Activation activation = {}) const;
  // Like mlp(), for an MLP that is a whole sublayer, and so may be offloaded from a GPU.
  Mlp dense_mlp(std::size_t intermediate_size, Activation activation) const;
  // The routed experts within an MLP's scope. Their inputs and outputs have `width` values.
  const ExpertProvider* experts(std::size_t count, std::size_t width, std::size_t intermediate_size,
                                Activation activation, std::size_t top_k) const;

 private:
  TensorScope tensors_;
  WeightStore* store_;
  std::size_t hidden_size_;
  float rms_norm_eps_;
};

}  // namespace sluice
