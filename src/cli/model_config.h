// The config file, which gives models their names, aliases and settings.
#pragma once

#include "cli/commands.h"

namespace sluice::cli {

struct ModelConfig {
  struct Entry {
    std::string name;
    std::string model;
    std::vector<std::string> aliases = {};
    Flags flags = {};
  };

  // Reads the file that was chosen, or else the usual one if that exists.
  static ModelConfig read(const std::optional<std::string>& chosen);

  std::vector<Entry> entries;
  std::optional<std::string> default_model;
};

}  // namespace sluice::cli
