#pragma once

#include <functional>

#include "checkpoint/gguf.h"
#include "models/tiny_model.h"

namespace sluice::test {

// A copy of a tiny GGUF with other keys or tensors.
class EditedGguf {
 public:
  EditedGguf(const std::string& name, const std::function<void(GgufContents&)>& edit) {
    Checkpoint source({model_path(name), true});
    GgufContents contents{read_raw_gguf_keys(model_path(name)), {}};
    for (const auto& [tensor, entry] : source.tensors())
      contents.tensors[tensor] = {entry.shape, source.tensor(tensor, entry.shape)};
    edit(contents);
    OutputFile file(path());
    ThreadPool pool(1);
    write_gguf(contents, file, pool, {});
    file.commit();
  }

  // Sets `keys`, once those that start with `removed` are gone.
  EditedGguf(const std::string& name, const GgufKeys& keys, std::string_view removed = {})
      : EditedGguf(name, [&](GgufContents& contents) {
          std::erase_if(contents.keys, [&](const auto& entry) {
            return !removed.empty() && entry.first.starts_with(removed);
          });
          for (const auto& [key, value] : keys) contents.keys[key] = value;
        }) {}

  Path path() const { return folder_.path() / "model.gguf"; }

 private:
  TempDir folder_;
};

}  // namespace sluice::test
