#include "loading/locate.h"

namespace sluice {

Path download(const std::string& name, const ProgressDisplay& display, hub::Parts parts) {
  const Progress progress = display ? display("Downloading " + name) : nullptr;
  return hub::pull(name, parts, [&](std::string_view /*file*/, std::uint64_t done, std::uint64_t total) {
    if (progress) progress(done, total);
  });
}

ModelPath locate(const std::string& model, const ProgressDisplay& display, hub::Parts parts) {
  std::error_code ignored;
  const Path path(model);
  // "models/typo.gguf" has the form of a hub name too, but a mistyped path should not go to the network.
  const bool is_local = exists(path, ignored) || path.extension() == ".gguf" || !hub::is_model_name(model);
  if (is_local) return ModelPath::locate(path);
  const std::optional<Path> cached = hub::find_cached(model, parts);
  return ModelPath::locate(cached ? *cached : download(model, display, parts));
}

}  // namespace sluice
