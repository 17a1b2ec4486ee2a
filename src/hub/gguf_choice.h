#pragma once

#include <string>
#include <vector>

#include "hub/names.h"

namespace sluice::hub {

// False for vision projectors, draft layers and importance matrices, which are GGUF files too.
bool is_gguf_model(const std::string& path);

// For each model, a tag that selects it alone.
std::set<std::string> gguf_tags(const PathSet& paths);

// The parts, in order, of the one model that the name's tag selects. They follow from the name of
// any one part, so some may not be in `paths`. Throws, listing the choices, if none or several fit.
std::vector<std::string> choose_gguf(const ModelName& name, const PathSet& paths);

}  // namespace sluice::hub
