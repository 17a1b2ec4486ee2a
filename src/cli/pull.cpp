#include "cli/commands.h"
#include "cli/progress_line.h"
#include "cli/standard_streams.h"
#include "engine/sampling.h"
#include "loading/open_model.h"

namespace sluice::cli {

// Memory is not checked, since the model may be meant for another machine.
void pull(const std::string& name) {
  ModelOptions options;
  options.model = name;
  options.cpu.threads = 1;
  const OpenModel open(options, locate_on_hub(name, show_bytes, hub::Parts::kWithVision));
  read_text_model(open.checkpoint, std::nullopt);
  Sampling::defaults_of(open.checkpoint);
  open.located.finish_download(show_bytes);
  print(open.located.path.path.string() + "\n");
}

}  // namespace sluice::cli
