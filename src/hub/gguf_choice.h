#pragma once

#include <string>
#include <vector>

#include "hub/names.h"

namespace sluice::hub {

// Returns the mmproj files that go with a model's file by their names and places, the best first. Those are
// the ones named after the model, and any in its folder or above it if `paths` have no other model.
std::vector<std::string> mmproj_files_for(const std::string& model, const PathSet& paths);

// Returns a tag for each GGUF model that selects only that model.
std::set<std::string> gguf_tags(const PathSet& paths);

// Returns the files, in order, of the one model that the name's tag selects. Their names are derived from any
// one part, so some may not be in `paths`. Throws, listing the choices, if no model or several match.
std::vector<std::string> choose_gguf(const ModelName& name, const PathSet& paths);

}  // namespace sluice::hub
