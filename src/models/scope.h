#pragma once

#include <string>

#include "checkpoint/checkpoint.h"
#include "checkpoint/derived.h"
#include "layers/sublayer.h"
#include "models/settings.h"
#include "weights/recipe.h"
#include "weights/weight_store.h"

namespace sluice {

// The tensors under one prefix of a checkpoint. Checks each one's shape and lists it in the store.
// A module's name lacks the final ".weight"; a tensor's name is complete.
//
// Whatever the layout, every weight is declared in the form and under the name that GGUF gives it. That
// is how a Recipe knows its role, and how a model is exported without a second list of its tensors.
class Scope {
 public:
  // A module and its number of rows.
  struct Part {
    Name module;
    std::size_t rows = 0;
  };

  struct Context {
    Checkpoint* checkpoint = nullptr;
    WeightStore* store = nullptr;
    const Recipe* recipe = nullptr;    // or none
    GgufContents* exported = nullptr;  // or none
    bool wants_draft_head = false;
    Checkpoint* head_file = nullptr;  // or none
  };

  explicit Scope(const Context& context) : context_(context) {}

  Scope within(const Name& prefix) const;
  Scope layer(std::size_t index) const;
  // For files whose norms hold w where the gain is 1 + w.
  Scope with_centred_gains() const;
  // The root of the file that holds the multi-token head, if it has one of its own; otherwise this scope.
  Scope of_draft_head() const;

  Checkpoint& checkpoint() const { return *context_.checkpoint; }
  WeightStore& store() const { return *context_.store; }
  bool wants_draft_head() const { return context_.wants_draft_head; }
  bool is_gguf() const { return checkpoint().is_gguf(); }
  std::string path(const Name& name) const {
    return is_gguf() ? prefix_.gguf + name.gguf : prefix_.hf + name.hf;
  }
  bool has_tensor(const Name& tensor) const { return checkpoint().has(path(tensor)); }
  bool has_module(const Name& module) const { return checkpoint().has_module(path(module)); }
  // As the file has it, with at least one axis; {1} if there is no such tensor.
  Shape shape_of(const Name& tensor) const;

  // The functions named stored check a shape, but neither declare the weights nor list them.
  StoredMatrix stored(const Name& module, const Shape& shape) const {
    return checkpoint().matrix(path(module), shape);
  }
  StoredMatrix stored_tensor(const Name& tensor, const Shape& shape) const {
    return checkpoint().tensor(path(tensor), shape);
  }
  // Matrices with the same input. A file may hold them one below the other, as the module `fused`.
  std::vector<StoredMatrix> stored_parts(const Name& fused, std::initializer_list<Part> parts,
                                         std::size_t cols) const;
  // Returns the matrix as it is to be loaded, which a recipe may change.
  StoredMatrix declare(const std::string& gguf_module, const Shape& shape, const StoredMatrix& matrix) const;
  // The same for a tensor that is the parts one after another. They need not share an encoding.
  std::vector<StoredMatrix> declare(const std::string& gguf_module, const Shape& shape,
                                    std::vector<StoredMatrix> parts) const;
  // Declares small weights that are kept in f32. `sources` are what they are made of.
  StoredMatrix declare_floats(const std::string& gguf_tensor, const Shape& shape,
                              std::initializer_list<StoredMatrix> sources, ReadFloats read) const;
  // Null unless the model is being exported.
  GgufTensor* exported(const std::string& gguf_tensor) const;

  const Matrix* list(const StoredMatrix& matrix) const { return store().add_matrix(matrix); }
  const Matrix* list(const std::string& gguf_module, const StoredMatrix& matrix) const;
  const Matrix* matrix(const Name& module, std::size_t rows, std::size_t cols) const;
  // [1, size], with `convert` applied to each value if it is not null.
  const Tensor* vector(const Name& tensor, std::size_t size, float (*convert)(float) = nullptr) const;
  Norm norm(const Name& module, std::size_t size, float epsilon) const;
  // The modules gate_proj, up_proj and down_proj, or GGUF's ffn_gate and so on plus `gguf_suffix`.
  Mlp mlp(std::size_t width, std::size_t inner, const std::string& gguf_suffix = "",
          Activation activation = {}) const;

 private:
  Context context_;
  Name prefix_;
  bool centred_gains_ = false;
};

}  // namespace sluice
