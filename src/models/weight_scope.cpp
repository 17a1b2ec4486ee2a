#include "models/weight_scope.h"

namespace sluice {

WeightScope WeightScope::within(std::string_view prefix) const {
  return {tensors_.within(prefix), *store_, hidden_size_, rms_norm_eps_};
}

const Tensor* WeightScope::add(const FloatTensor& tensor) const {
  for (const StoredMatrix& source : tensor.sources) store_->count(source);
  return store_->add_floats(tensor.values);
}

const Matrix* WeightScope::matrix(const std::string& name, std::size_t rows, std::size_t cols) const {
  return add(tensors_.matrix({name, {rows, cols}}));
}

const Tensor* WeightScope::parameter(const std::string& name, std::size_t size) const {
  return add(tensors_.parameter({name, {size}}));
}

const Tensor* WeightScope::parameter(const std::string& name, std::size_t rows, std::size_t cols) const {
  return add(tensors_.parameter({name, {rows, cols}}));
}

Norm WeightScope::unweighted_norm(std::size_t size) const {
  return {constants(computed_floats(1, size, [size] { return std::vector<float>(size, 1); })), rms_norm_eps_};
}

Norm WeightScope::norm(const std::string& name, std::size_t size, std::optional<float> epsilon) const {
  return norm(tensors_.norm_weight({name, {size}}), epsilon);
}

Norm WeightScope::norm(const FloatTensor& weight, std::optional<float> epsilon) const {
  return {add(weight), epsilon.value_or(rms_norm_eps_)};
}

Norm WeightScope::stream_norm(const std::string& name, std::size_t streams) const {
  Norm grouped = norm(name, streams * hidden_size_);
  grouped.groups = streams;
  return grouped;
}

Mlp WeightScope::mlp(std::size_t intermediate_size, Activation activation) const {
  const Shape shape = {intermediate_size, hidden_size_};
  const std::vector<MatrixStack> gate_up = tensors_.matrices({{"gate_proj", shape}, {"up_proj", shape}});
  return {add(gate_up[0].front()), add(gate_up[1].front()),
          matrix("down_proj", hidden_size_, intermediate_size), activation};
}

Mlp WeightScope::dense_mlp(std::size_t intermediate_size, Activation activation) const {
  const Mlp weights = mlp(intermediate_size, activation);
  store_->mark_dense_mlp(activation);
  return weights;
}

const ExpertProvider* WeightScope::experts(std::size_t count, std::size_t width,
                                           std::size_t intermediate_size, Activation activation,
                                           std::size_t top_k) const {
  const ExpertTensors stacks = tensors_.experts(count, width, intermediate_size);
  std::vector<std::array<StoredMatrix, 3>> each;
  for (std::size_t i = 0; i < count; ++i)
    each.push_back({stacks.gate_proj[i], stacks.up_proj[i], stacks.down_proj[i]});
  return store_->add_experts(std::move(each), activation, top_k);
}

}  // namespace sluice
