#include "cli/commands.h"
#include "cli/standard_streams.h"
#include "hub/inventory.h"

namespace sluice::cli {

void rm(const RmOptions& options) {
  // A mistyped name is refused before anything is removed.
  std::vector<hub::ModelName> names(options.names.size());
  std::ranges::transform(options.names, names.begin(), hub::require_model_name);
  const hub::Environment environment = hub::Environment::read();
  for (std::size_t index = 0; index < names.size(); ++index) {
    const std::uint64_t bytes = hub::remove_from_cache(names[index], options.all, environment);
    print(fmt::format("{}: removed {}\n", options.names[index], format_bytes(bytes)));
  }
}

}  // namespace sluice::cli
