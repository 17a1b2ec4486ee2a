#pragma once

#include "checkpoint/checkpoint.h"
#include "formats/file_layout.h"
#include "formats/recipe.h"

namespace sluice {

// What all the scopes of one model have in common.
struct TensorContext {
  const FileLayout& layout;
  const ModelConfig& config;
  const Recipe* recipe = nullptr;    // quantizes matrices as they are loaded, unless it is null
  GgufContents* exported = nullptr;  // receives every tensor in GGUF's form, unless it is null
  bool has_zero_centered_norms = false;
};

// The routed experts of one layer. Each stack has one matrix for each expert.
struct ExpertTensors {
  MatrixStack gate_proj;
  MatrixStack up_proj;
  MatrixStack down_proj;
};

// The tensors under one prefix of a checkpoint, by canonical name. Each call checks the tensor's shape, and
// marks it as used. None reads any weights.
class TensorScope {
 public:
  // `hf_prefix` and `gguf_prefix` stand before the names of the layout's rows. The context and the checkpoint
  // must outlive the scope.
  TensorScope(const TensorContext& context, Checkpoint& checkpoint, const std::string& hf_prefix,
              const std::string& gguf_prefix);

  // The scope of the names that start with `prefix`, such as "self_attn.".
  TensorScope within(std::string_view prefix) const;
  bool has_module(std::string_view name) const;

  // A module's weight, as it is to be loaded.
  StoredMatrix matrix(const TensorRequest& request) const { return matrices({request}).front().front(); }
  // The weights of modules that a file may hold as one fused matrix.
  std::vector<MatrixStack> matrices(const std::vector<TensorRequest>& requests) const;
  // Like matrix(), for a module whose left and right halves a file may hold as modules of their own.
  StoredMatrix matrix_or_halves(const TensorRequest& request, std::string_view left,
                                std::string_view right) const;
  // Like matrices(), for small modules that are never quantized, such as convolutions.
  std::vector<FloatTensor> float_matrices(const std::vector<TensorRequest>& requests) const;
  // A parameter that is not a module's weight or bias, such as "dt_bias".
  FloatTensor parameter(const TensorRequest& request) const;
  // The weight of an RMSNorm, with any implicit 1 added.
  FloatTensor norm_weight(const TensorRequest& request) const;
  // The bias of a linear module.
  FloatTensor bias(const TensorRequest& request) const;
  // The experts within an MLP's scope, whether the file has them one by one, stacked or fused.
  ExpertTensors experts(std::size_t count, std::size_t hidden_size, std::size_t intermediate_size) const;

  // Only src/formats uses the members below.

  Checkpoint& checkpoint() const { return *checkpoint_; }
  const ModelConfig& config() const { return context_->config; }
  // The first of the name's spellings that the file has with `suffix` after it, or else the most common. The
  // suffix is not part of the result.
  std::string path_of(std::string_view name, std::string_view suffix = {}) const;
  // The first of the module's spellings that the file has, or else the most common.
  std::string module_path(std::string_view name) const;
  // Exports the stack as the module `name`, and returns it as it is to be loaded.
  MatrixStack declare(const TensorRequest& request, MatrixStack stack) const;

 private:
  // The full names that a file may have for these spellings, which are relative to the layer.
  std::vector<std::string> paths(const Spellings& gguf, const Spellings& hf) const;
  std::vector<std::string> paths(std::string_view name) const;
  const TensorRow* row_of(std::string_view name) const;
  std::string gguf_name(std::string_view name, std::string_view suffix) const;
  void export_tensor(const TensorRequest& request, std::string_view suffix, const StoredMatrix& values) const;
  FloatTensor vector(const TensorRequest& request, std::string_view suffix, Transform::FromHf fallback) const;

  struct Found {
    std::vector<MatrixStack> stacks;
    bool is_exported = false;  // already, as one fused tensor
  };
  Found find(const std::vector<TensorRequest>& requests) const;
  MatrixStack quantized(std::string_view name, MatrixStack stack) const;

  const TensorContext* context_;
  Checkpoint* checkpoint_;
  std::string file_prefix_;
  std::string gguf_prefix_;
  std::string path_;  // the canonical prefix within the layer
};

// Cuts a matrix into `count` equal runs of rows.
MatrixStack unstack(const StoredMatrix& matrix, std::size_t count);

}  // namespace sluice
