#include "hub/hub.h"

#include "base/error.h"
#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/selection.h"

namespace sluice::hub {
namespace {

// Returns the cached model's path, or throws an Error that says what the cache lacks.
Path open_cached(const ModelName& name, Parts parts, const Path& cache) {
  const std::optional<Snapshot> snapshot = Snapshot::find_main(cache, name.repo);
  if (!snapshot) fail("{}: it has not been downloaded", name.repo);

  // With the commit's file listing, the selection is the one that a pull would make. Other tools leave no
  // listing, and then the files that they downloaded are used instead.
  const PathSet present = snapshot->present_files();
  const std::optional<PathSet> listed = snapshot->listed_files();
  const Selection selection =
      select_files(name, parts, listed ? *listed : present,
                   [&](const std::string& path) { return snapshot->folder() / path; });
  if (!listed && selection.gguf.empty() && !has_tokenizer(present)) {
    fail("{}: its tokenizer has not been downloaded", name.repo);
  }
  for (const auto& paths : {selection.companions, selection.weights}) {
    for (const std::string& path : paths) {
      if (!present.contains(path) && !selection.optional.contains(path))
        fail("{}: {} has not been downloaded", name.repo, ascii_excerpt(path));
    }
  }
  return selection.entry_point(snapshot->folder());
}

}  // namespace

std::optional<Path> find_cached(std::string_view name, Parts parts, const Environment& environment) {
  const std::optional<ModelName> model = parse_model_name(name);
  if (!model) return std::nullopt;
  try {
    return open_cached(*model, parts, environment.cache);
  } catch (const Error&) {
    return std::nullopt;  // a pull will repair the cache or report the error
  }
}

Path open_offline(std::string_view name, Parts parts, const Environment& environment) {
  const ModelName model = require_model_name(name);
  try {
    return open_cached(model, parts, environment.cache);
  } catch (const Error& error) {
    fail(
        "{} (offline mode is on, so only the cache in {} was searched; unset HF_HUB_OFFLINE and "
        "TRANSFORMERS_OFFLINE to download)",
        error.what(), environment.cache.string());
  }
}

}  // namespace sluice::hub
