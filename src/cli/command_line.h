#pragma once

namespace sluice::cli {

// Returns the exit status, or throws if the command fails.
int parse_and_run(int argc, char** argv);

}  // namespace sluice::cli
