#pragma once

#include "cli/commands.h"
#include "loading/serving.h"

namespace sluice::cli {

// As serve(), but with requests going to what `source_of` puts in front of the engine. That must outlive the
// call.
void serve_through(const ServeOptions& options,
                   const std::function<TokenSource&(Engine&, const TextModel&)>& source_of);

}  // namespace sluice::cli
