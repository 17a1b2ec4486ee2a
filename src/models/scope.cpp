#include "models/scope.h"

#include <algorithm>

#include "base/error.h"

namespace sluice {

Scope Scope::within(const Name& prefix) const {
  Scope inner = *this;
  inner.prefix_ = {prefix_.hf + prefix.hf, prefix_.gguf + prefix.gguf};
  return inner;
}

Scope Scope::layer(std::size_t index) const {
  return within({fmt::format("layers.{}.", index), fmt::format("blk.{}.", index)});
}

Scope Scope::with_centred_gains() const {
  Scope changed = *this;
  changed.centred_gains_ = true;
  return changed;
}

Scope Scope::of_draft_head() const {
  if (context_.head_file == nullptr) return *this;
  Context context = context_;
  context.checkpoint = context_.head_file;
  return Scope(context);
}

Shape Scope::shape_of(const Name& tensor) const {
  const auto found = checkpoint().tensors().find(path(tensor));
  return found == checkpoint().tensors().end() || found->second.shape.empty() ? Shape{1}
                                                                              : found->second.shape;
}

std::vector<StoredMatrix> Scope::stored_parts(const Name& fused, std::initializer_list<Part> parts,
                                              std::size_t cols) const {
  std::vector<StoredMatrix> matrices;
  if (!has_module(fused)) {
    for (const Part& part : parts) matrices.push_back(stored(part.module, {part.rows, cols}));
    return matrices;
  }
  std::size_t rows = 0;
  for (const Part& part : parts) rows += part.rows;
  const StoredMatrix whole = stored(fused, {rows, cols});
  std::size_t first = 0;
  for (const Part& part : parts) {
    matrices.push_back(whole.slice(first, part.rows));
    first += part.rows;
  }
  return matrices;
}

StoredMatrix Scope::declare(const std::string& gguf_module, const Shape& shape,
                            const StoredMatrix& matrix) const {
  return declare(gguf_module, shape, std::vector{matrix}).front();
}

std::vector<StoredMatrix> Scope::declare(const std::string& gguf_module, const Shape& shape,
                                         std::vector<StoredMatrix> parts) const {
  const std::string name = prefix_.gguf + gguf_module + ".weight";
  if (context_.exported != nullptr) context_.exported->tensors[name] = {shape, stacked(parts)};
  if (context_.recipe == nullptr) return parts;
  for (StoredMatrix& part : parts) part = context_.recipe->for_memory(name, part);
  return parts;
}

StoredMatrix Scope::declare_floats(const std::string& gguf_tensor, const Shape& shape,
                                   std::initializer_list<StoredMatrix> sources, ReadFloats read) const {
  for (const StoredMatrix& source : sources) store().count(source);
  StoredMatrix values =
      computed_floats(checked_product(shape, 1).value() / shape.back(), shape.back(), std::move(read));
  if (context_.exported != nullptr) context_.exported->tensors[prefix_.gguf + gguf_tensor] = {shape, values};
  return values;
}

GgufTensor* Scope::exported(const std::string& gguf_tensor) const {
  return context_.exported == nullptr ? nullptr : &context_.exported->tensors.at(prefix_.gguf + gguf_tensor);
}

const Matrix* Scope::list(const std::string& gguf_module, const StoredMatrix& matrix) const {
  return list(declare(gguf_module, {matrix.rows, matrix.cols}, matrix));
}

const Matrix* Scope::matrix(const Name& module, std::size_t rows, std::size_t cols) const {
  return list(module.gguf, stored(module, {rows, cols}));
}

const Tensor* Scope::vector(const Name& tensor, std::size_t size, float (*convert)(float)) const {
  const StoredMatrix source = stored_tensor(tensor, {size});
  return store().add_floats(declare_floats(tensor.gguf, {size}, {source}, [source, convert] {
    std::vector<float> values = source.read_floats();
    if (convert != nullptr) std::transform(values.begin(), values.end(), values.begin(), convert);
    return values;
  }));
}

Norm Scope::norm(const Name& module, std::size_t size, float epsilon) const {
  float (*const one_more)(float) = [](float value) { return 1 + value; };
  return {vector({module.hf + ".weight", module.gguf + ".weight"}, size, centred_gains_ ? one_more : nullptr),
          epsilon};
}

Mlp Scope::mlp(std::size_t width, std::size_t inner, const std::string& gguf_suffix,
               Activation activation) const {
  return {matrix({"gate_proj", "ffn_gate" + gguf_suffix}, inner, width),
          matrix({"up_proj", "ffn_up" + gguf_suffix}, inner, width),
          matrix({"down_proj", "ffn_down" + gguf_suffix}, width, inner), activation};
}

}  // namespace sluice
