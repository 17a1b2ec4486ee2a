#include "cli/commands.h"
#include "cli/progress_line.h"
#include "cli/standard_streams.h"
#include "loading/locate.h"

namespace sluice::cli {

void pull(const std::string& name) { print(download(name, show_bytes).string() + "\n"); }

}  // namespace sluice::cli
