// How Hugging Face folders, MLX folders and GGUF files name and arrange a family's config and tensors.
//
// A model asks for everything by a canonical name, which is transformers' wherever that has one. The rows
// here lead from that name to the files'. Export reads the same rows backwards.
#pragma once

#include <string_view>
#include <vector>

#include "checkpoint/derived.h"
#include "checkpoint/gguf_writer.h"

namespace sluice {

class Checkpoint;
class Config;
class ModelConfig;
class TensorScope;

// The names that files have for one thing, the most common first.
using Spellings = std::vector<std::string_view>;

// One key of the config. A key without a row has its canonical name in config.json, and is not in GGUF.
struct KeyRow {
  KeyRow(std::string_view canonical, std::string_view in_gguf) : KeyRow(canonical, in_gguf, {canonical}) {}
  KeyRow(std::string_view canonical, std::string_view in_gguf, Spellings in_hf)
      : name(canonical), gguf(in_gguf), hf(std::move(in_hf)) {}

  std::string_view name;
  std::string_view gguf;  // without the architecture's prefix; empty if GGUF has no such key
  Spellings hf;           // empty if config.json has no such key; "a.b" is the key b of the object a
};

// A tensor that a model asks for.
struct TensorRequest {
  std::string name;
  Shape shape;
};

// A tensor as matrices: one for each index of its first axis if it has three axes, and otherwise one.
using MatrixStack = std::vector<StoredMatrix>;

// Small weights, which are kept in f32.
struct FloatTensor {
  StoredMatrix values;
  std::vector<StoredMatrix> sources;  // the stored tensors that the values are computed from
};

// How the values in a file differ from those that the layers take. Null means that they do not.
struct Transform {
  // Computes a small tensor from what a Hugging Face or MLX folder stores. The request has the full name
  // there.
  using FromHf = FloatTensor (*)(const TensorScope& scope, const TensorRequest& request);
  // Rearranges a tensor for export. The kernels read GGUF's arrangement too, so loading needs no inverse.
  using ToGguf = GgufTensor (*)(GgufTensor tensor, const ModelConfig& config);

  FromHf from_hf = nullptr;
  ToGguf to_gguf = nullptr;
};

// One tensor, by its name within its layer. The names of modules lack the final ".weight" or ".bias".
struct TensorRow {
  std::string_view name;
  Spellings gguf;
  Spellings hf = {};  // empty if folders use the canonical name
  Transform transform = {};
};

// A prefix of canonical names that folders spell otherwise.
struct PrefixRow {
  std::string_view name;
  Spellings hf;
};

// Several modules that a file may hold as one matrix.
struct FusionRow {
  // Cuts the fused matrix into the requested parts.
  using Split = std::vector<MatrixStack> (*)(const StoredMatrix& fused, std::span<const TensorRequest> parts,
                                             const ModelConfig& config);

  std::string_view first_part;  // the canonical name of the first of the modules
  Spellings gguf;
  Spellings hf;
  Split split;
  bool is_published = false;  // the publisher's folders have the fused form
  bool is_exported = false;   // GGUF has no names for the parts
};

// What one family's files have beyond, or in place of, the rows of shared_layout().
struct FileLayout {
  std::string_view model_type = {};    // in config.json
  std::string_view architecture = {};  // in GGUF
  Spellings other_model_types = {};
  // Recognizes this family's files among those that declare another's type or architecture.
  bool (*claims)(std::string_view declared, const Config& config) = nullptr;
  std::vector<KeyRow> keys = {};
  std::vector<TensorRow> tensors = {};
  std::vector<PrefixRow> prefixes = {};
  std::vector<FusionRow> fusions = {};
  bool exports_fused_experts = false;  // GGUF has the experts' gate and up projections only as one tensor
  // Tells whether a folder stores w for norms whose weight is 1 + w. A norm's own transform takes precedence.
  bool (*has_zero_centered_norms)(const Checkpoint& files) = nullptr;
  // Derives the canonical keys that config.json states in another form.
  void (*config_from_hf)(ModelConfig& config) = nullptr;
  // Derives the canonical keys that a GGUF file states in another form, or implies.
  void (*config_from_gguf)(ModelConfig& config) = nullptr;
  // Adds the keys that no row gives. Throws if GGUF cannot express the config.
  void (*config_to_gguf)(const ModelConfig& config, GgufKeys& keys) = nullptr;
};

// The rows that hold for every family unless its own layout replaces them.
const FileLayout& shared_layout();

// Finds the row that has this canonical name, in the family's layout and then in the shared one. Null if
// neither has one.
template <class Row>
const Row* find_row(const FileLayout& family, std::vector<Row> FileLayout::*table, std::string_view name) {
  for (const FileLayout* layout : {&family, &shared_layout()}) {
    for (const Row& row : layout->*table) {
      if (row.name == name) return &row;
    }
  }
  return nullptr;
}

}  // namespace sluice
