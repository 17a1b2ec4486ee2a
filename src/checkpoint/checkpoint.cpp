#include "checkpoint/checkpoint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/error.h"
#include "base/gguf_names.h"
#include "checkpoint/compressed_tensors.h"
#include "checkpoint/gguf.h"
#include "checkpoint/gptq.h"
#include "checkpoint/mlx.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/tensor_scale.h"

namespace sluice {

ModelPath ModelPath::locate(const Path& path) {
  if (std::error_code cause; !exists(path, cause)) {
    const std::string why = cause ? cause.message() : "no such file or folder";
    fail("{}: {}{}", path.string(), is_symlink(path, cause) ? "is a symbolic link that leads nowhere: " : "",
         why);
  }
  if (!is_directory(path)) {
    if (path.extension() != ".safetensors" && path.extension() != ".json") return {path, true};
    return {path.has_parent_path() ? path.parent_path() : ".", false};
  }
  std::set<std::string> models;
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    const Path name = entry.path().filename();
    if (name.extension() == ".safetensors") return {path, false};
    if (name.extension() == kGgufExtension && !is_mmproj(name) && !name.string().starts_with("mtp-"))
      models.insert(first_gguf_part(name));
  }
  // A model may be named like an importance matrix, so such a file is passed over only beside a model.
  if (std::ranges::any_of(models, is_gguf_model)) std::erase_if(models, std::not_fn(is_gguf_model));
  if (models.size() > 1)
    fail("{}: holds several models; name one of {}", path.string(), fmt::join(models, ", "));
  return models.empty() ? ModelPath{path, false} : ModelPath{path / *models.begin(), true};
}

Checkpoint::Checkpoint(ModelPath location) : location_(std::move(location)) {
  if (is_gguf()) {
    config_ = read_gguf(location_.path, tensors_, location_.remote);
  } else {
    config_ = Config::read(location_.path / "config.json");
    quantization_ = DeclaredQuantization::read(config_, location_.path);
    tensors_ = read_safetensors(location_.path, location_.remote);
  }
  // Ignore the scales for activation and KV cache quantization, which Sluice does in its own way.
  for (const auto& [name, entry] : tensors_) {
    for (const char* suffix : {".input_scale", ".input_global_scale", ".input_zero_point",
                               ".activation_scale", ".k_scale", ".v_scale", ".q_scale"}) {
      if (name.ends_with(suffix)) roles_.emplace(&entry, Role::kUnneeded);
    }
  }
}

Shape Checkpoint::shape_of(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() || found->second.shape.empty() ? Shape{1} : found->second.shape;
}

const TensorEntry& Checkpoint::use(const std::string& name) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    fail("{}: tensor '{}' is missing, although the config calls for it", location_.path.string(), name);
  }
  roles_[&found->second] = Role::kWeights;
  return found->second;
}

Module Checkpoint::module_of(const std::string& name, const Shape& shape, const TensorEntry& weight) {
  return {name, shape, weight, [this, &name](std::string_view suffix) {
            const std::string part = name + std::string(suffix);
            return has(part) ? &use(part) : nullptr;
          }};
}

StoredMatrix Checkpoint::tensor(const std::string& name, const Shape& shape) {
  const TensorEntry& entry = use(name);
  if (entry.encoding == nullptr) {
    fail("{}: tensor '{}' has the unsupported type {}; supported are {}", entry.file->path().string(), name,
         entry.type, DeclaredQuantization::kSupported);
  }
  check_shape(name, entry, shape);
  if (shape.back() % entry.encoding->scheme.block != 0) {
    fail("{}: tensor '{}' cannot be {}: its rows are not whole blocks", entry.file->path().string(), name,
         entry.type);
  }
  StoredMatrix matrix{entry.bytes.size / entry.encoding->bytes_of(shape.back()), shape.back(),
                      *entry.encoding, entry.bytes};
  constexpr std::string_view kSuffix = ".weight";
  if (!is_gguf() || !name.ends_with(kSuffix)) return matrix;
  const std::string module = name.substr(0, name.size() - kSuffix.size());
  return with_gguf_scale(module_of(module, shape, entry), std::move(matrix));
}

StoredMatrix Checkpoint::matrix(const std::string& module, const Shape& shape) {
  if (is_gguf()) return tensor(module + ".weight", shape);
  const auto with_codes = [&](const char* suffix) { return module_of(module, shape, use(module + suffix)); };
  if (has(module))
    return has(module + "_scale") ? read_scaled_parameter(with_codes("")) : tensor(module, shape);
  if (has(module + ".weight_packed")) return read_packed_module(with_codes(".weight_packed"));
  if (has(module + ".qweight")) return read_gptq_module(with_codes(".qweight"), quantization_);
  const Module parts = with_codes(".weight");
  if (has(module + ".scales")) return read_mlx_module(parts, config_);
  if (parts.weight.type == "F8_E4M3") return read_fp8_module(parts, quantization_);
  if (parts.weight.type == "U8" && has(module + ".weight_scale")) return read_modelopt_module(parts);
  return tensor(module + ".weight", shape);
}

StoredMatrix Checkpoint::shard(const std::string& module, const Shape& shape, const std::string& whole) {
  if (!has(whole + ".weight_scale") || use(module + ".weight").type != "F8_E4M3")
    return matrix(module, shape);
  return read_fp8_module(module_of(whole, shape, use(module + ".weight")), quantization_);
}

std::vector<std::int64_t> Checkpoint::integers(const std::string& name, std::size_t count) {
  const TensorEntry& entry = use(name);
  if (entry.type != "I64")
    fail("{}: tensor '{}' is {}, but must be I64", entry.file->path().string(), name, entry.type);
  check_shape(name, entry, {count});
  std::vector<std::int64_t> values(count);
  entry.file->read(entry.bytes.offset, std::as_writable_bytes(std::span(values)));
  return values;
}

void Checkpoint::ignore(const std::string& name) {
  if (has(name)) roles_.emplace(&tensors_.at(name), Role::kUnneeded);
}

void Checkpoint::ignore_all(std::string_view prefix, Role role) {
  for (const auto& [name, entry] : tensors_) {
    if (name.starts_with(prefix)) roles_[&entry] = role;
  }
}

std::map<Checkpoint::Role, Checkpoint::Tally> Checkpoint::tally() const {
  std::map<Role, Tally> tallies;
  for (const auto& [entry, role] : roles_) {
    ++tallies[role].tensors;
    tallies[role].bytes += entry->bytes.size;
  }
  return tallies;
}

std::string Checkpoint::fingerprint() const {
  std::set<std::string> stamps;
  for (const auto& entry : tensors_) stamps.insert(entry.second.file->stamp());
  // The packing may be declared outside config.json.
  if (quantization_.packing)
    stamps.insert(fmt::format("packing {}", static_cast<int>(*quantization_.packing)));
  return fmt::format(
      "{}\n{}", fmt::join(stamps, "\n"),
      is_gguf() ? File(location_.path).stamp() : read_text_file(location_.path / "config.json"));
}

void Checkpoint::check_all_used(std::optional<Role> needed) const {
  std::set<std::string> unused;
  for (const auto& [name, entry] : tensors_) {
    if (const auto role = roles_.find(&entry); role == roles_.end() || role->second == needed)
      unused.insert(name);
  }
  if (unused.empty()) return;
  fail("{}: tensor '{}'{} has no place in the model that the config describes",
       tensors_.at(*unused.begin()).file->path().string(), *unused.begin(),
       unused.size() > 1 ? fmt::format(" (and {} more)", unused.size() - 1) : "");
}

}  // namespace sluice
