#pragma once

#include <string>
#include <vector>

#include "hub/names.h"

namespace sluice::hub {

// Whether `path` names a GGUF file with a vision tower.
bool is_mmproj(const std::string& path);
// Returns the mmproj files that go with a model's file by their names and places, the best first. Those are
// the ones named after the model, and any in its folder or above it if `paths` have no other model.
std::vector<std::string> mmproj_files_for(const std::string& model, const PathSet& paths);

// Whether `path` names a GGUF model. Vision projectors, MTP heads and importance matrices are GGUF files too,
// but do not count.
bool is_gguf_model(const std::string& path);

// Returns a tag for each GGUF model that selects only that model.
std::set<std::string> gguf_tags(const PathSet& paths);

// Returns the files, in order, of the one model that the name's tag selects. Their names are derived from any
// one part, so some may not be in `paths`. Throws, listing the choices, if no model or several match.
std::vector<std::string> choose_gguf(const ModelName& name, const PathSet& paths);

}  // namespace sluice::hub
