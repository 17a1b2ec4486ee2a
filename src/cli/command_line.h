#pragma once

#include "cli/commands.h"

namespace sluice::cli {

// Runs the command that the arguments name, and returns the exit status. A server's flags start from
// `serving`.
int parse_and_run(int argc, char** argv, const ServeOptions& serving = {});

// Reads one model's flags as `serve` does. Throws an Error that names the one at fault.
ModelSettings parse_model_flags(const Flags& flags);

}  // namespace sluice::cli
