// Decides which models a server has, from its command line, the config file and the hub's cache.
#pragma once

#include "cli/commands.h"

namespace sluice::cli {

struct ChosenModel : ModelSettings {
  std::string name;
  std::vector<std::string> aliases = {};
  Flags flags = {};  // the command line's and the config file's
  bool is_default = false;
  bool is_optional = false;  // it has been pulled but not named, and is left out if Sluice cannot run it
  // Limits from the config file. Those on the command line are for all models together.
  std::optional<std::uint64_t> own_memory = {};
  bool has_own_device_memory = false;
};

// Returns one model at least, or throws.
std::vector<ChosenModel> choose_models(const ServeOptions& options);

// Returns the model name that clients see by default. A full path would reveal details of this machine.
std::string served_name(const std::string& model);
// Returns the name that the usual config file gives the model, or else served_name().
std::string configured_name(const std::string& model);

}  // namespace sluice::cli
