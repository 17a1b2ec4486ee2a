#include "cli/output.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "checkpoint/gguf.h"
#include "cli/interrupt.h"

namespace sluice::cli {
namespace {

// Lists the files that make up the model. Results are often kept in a model's folder, so a GGUF or .npy file
// there does not count.
std::set<Path> files_of(const Checkpoint& model) {
  const ModelPath& location = model.location();
  std::set<Path> files;
  if (model.is_gguf()) {
    for (const Path& part : gguf_parts(location.path)) files.insert(part);
    return files;
  }
  for (const auto& [name, tensor] : model.tensors()) files.insert(tensor.file->path());
  for (const Path& file : std::filesystem::directory_iterator(location.path)) {
    if (file.extension() != ".gguf" && file.extension() != ".npy") files.insert(file);
  }
  return files;
}

bool is_empty_or_starts_with(const File& file, std::string_view magic) {
  std::string start(std::min<std::uint64_t>(file.size(), magic.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start.empty() || start == magic;
}

}  // namespace

Output::Output(const Path& path, Rules rules, const Checkpoint& model, const std::vector<Path>& other_inputs)
    : path_(resolve_symlinks(path)), rules_(rules) {
  std::error_code missing;
  if (!exists(path_, missing)) return;
  const auto is_output = [&](const Path& input) { return equivalent(input, path_, missing); };
  if (std::ranges::any_of(files_of(model), is_output))
    fail("{}: is part of the model that is being read; choose another name", path.string());
  if (std::ranges::any_of(other_inputs, is_output))
    fail("{}: is also an input of this command; choose another name", path.string());
  check_replaceable();
}

void Output::check_replaceable() const {
  std::error_code missing;
  if (!exists(path_, missing)) return;
  if (!is_regular_file(path_)) fail("{}: cannot write: it exists and is not a regular file", path_.string());
  if (rules_.force || (!rules_.magic.empty() && is_empty_or_starts_with(File(path_), rules_.magic))) return;
  fail("{}: exists already; choose another name, or replace it with --force", path_.string());
}

void Output::write(const std::function<void(OutputFile&)>& fill) const {
  const RemoveOnSignal cleanup(OutputFile::partial_name(path_));
  OutputFile file(path_);
  fill(file);
  check_replaceable();  // another program may have taken the name meanwhile
  file.commit();
}

}  // namespace sluice::cli
