#pragma once

#include <map>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/declared_quantization.h"
#include "checkpoint/tensor_table.h"

namespace sluice {

// Where a model is: a folder in the Hugging Face layout, or a GGUF file.
struct ModelPath {
  Path path;
  bool is_gguf = false;
  RemoteFiles remote = {};  // the weight files that are still on the hub

  // Finds the model at `path`, which may also be a file in a model's folder, or a folder that holds exactly
  // one GGUF model.
  static ModelPath locate(const Path& path);
};

// A model's config and tensors, read from the file headers alone. The class knows no architecture: the caller
// says which shape it expects, and axes of length one are ignored in the comparison.
class Checkpoint {
 public:
  // Why a tensor is in the files, whether or not the model uses it.
  enum class Role { kWeights, kVision, kMtpHead, kUnneeded };

  struct Tally {
    std::size_t tensors = 0;
    std::uint64_t bytes = 0;
  };

  explicit Checkpoint(ModelPath location);

  const ModelPath& location() const { return location_; }
  bool is_gguf() const { return location_.is_gguf; }
  // config.json, or all of a GGUF's metadata.
  const Config& config() const { return config_; }
  const DeclaredQuantization& quantization() const { return quantization_; }
  const TensorTable& tensors() const { return tensors_; }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  // A folder may hold a module's weight as a bare parameter, under the module's own name.
  bool has_module(const std::string& module) const {
    return (!is_gguf() && has(module)) || has(module + ".weight") || has(module + ".weight_packed") ||
           has(module + ".qweight");
  }

  // The tensor's shape in the file, with at least one axis; {1} if there is no such tensor.
  Shape shape_of(const std::string& name) const;
  // Returns the tensor `name`, which must not be quantized into several tensors. A GGUF's per-tensor scale is
  // applied.
  StoredMatrix tensor(const std::string& name, const Shape& shape);
  // Returns the weight of `module` in whatever encoding it has, including scales that are stored separately.
  StoredMatrix matrix(const std::string& module, const Shape& shape);
  // Like matrix(), for one of several shards of `whole`, whose FP8 scale they may share.
  StoredMatrix shard(const std::string& module, const Shape& shape, const std::string& whole);
  // Reads a safetensors vector of 64-bit integers.
  std::vector<std::int64_t> integers(const std::string& name, std::size_t count);
  // Declares that a tensor, present or not, is deliberately unused.
  void ignore(const std::string& name);
  // Declares that all tensors whose names start with `prefix` are deliberately unused.
  void ignore_all(std::string_view prefix, Role role);

  // Throws if a tensor was never asked for: running without it would be silently wrong. Tensors that were
  // ignored in the role `needed` count as such too.
  void check_all_used(std::optional<Role> needed = {}) const;
  // Counts the tensors and their bytes by role.
  std::map<Role, Tally> tally() const;

  // Returns a string that changes whenever the config or a weight file changes. It does not read the weights,
  // so a copy of the model has a different fingerprint.
  std::string fingerprint() const;

 private:
  const TensorEntry& use(const std::string& name);
  Module module_of(const std::string& name, const Shape& shape, const TensorEntry& weight);

  ModelPath location_;
  Config config_;
  DeclaredQuantization quantization_;
  TensorTable tensors_;
  std::unordered_map<const TensorEntry*, Role> roles_;
};

}  // namespace sluice
