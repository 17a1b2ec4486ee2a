#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hub/hub.h"
#include "hub/names.h"

namespace sluice::hub {

// The files of a repository that make up one model.
struct Selection {
  std::vector<std::string> companions;  // a folder's configs, tokenizer, template and index
  std::vector<std::string> weights;     // shards, or the parts of a GGUF
  std::string gguf;                     // the file to open; empty if the model is the whole folder

  // Those of the files above that only images need. A cached model may lack them.
  PathSet optional = {};

  Path entry_point(const Path& folder) const { return gguf.empty() ? folder : folder / gguf; }
};

// Chooses, among a repository's `paths`, the files that make up a model. `locate` returns the local path of a
// file that has to be read to decide. Throws, listing any choices, unless there is exactly one complete model
// of that name.
Selection select_files(const ModelName& name, Parts parts, const PathSet& paths,
                       const std::function<Path(const std::string&)>& locate);

// Whether a name without a tag means a GGUF.
bool is_gguf_repository(const PathSet& paths);

// Whether these files of a model folder include a tokenizer.
bool has_tokenizer(const PathSet& paths);
bool has_safetensors(const PathSet& paths);

}  // namespace sluice::hub
