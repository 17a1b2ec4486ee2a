#include "loading/locate.h"

#include "hub/repository.h"

namespace sluice {
namespace {

hub::DownloadProgress show_download(const std::string& name, const ProgressDisplay& display) {
  if (!display) return nullptr;
  return [progress = display("Downloading " + name)](std::string_view /*file*/, std::uint64_t done,
                                                     std::uint64_t total) {
    if (progress) progress(done, total);
  };
}

}  // namespace

void LocatedModel::finish_download(const ProgressDisplay& display) const {
  if (download) download->finish(show_download(name, display));
}

bool names_hub_model(const std::string& model) {
  std::error_code ignored;
  if (exists(Path(model), ignored)) return false;
  // "models/typo.gguf" has the form of a hub name too, but a mistyped path should not go to the network.
  const std::optional<hub::ModelName> name = hub::parse_model_name(model);
  return name && !(name->tag.empty() && name->repo.ends_with(".gguf"));
}

LocatedModel locate(const std::string& model, const ProgressDisplay& display, hub::Parts parts) {
  if (!names_hub_model(model)) return {model, ModelPath::locate(model)};
  if (const std::optional<Path> cached = hub::find_cached(model, parts, hub::Environment::read()))
    return {model, ModelPath::locate(*cached)};
  return locate_on_hub(model, display, parts);
}

LocatedModel locate_on_hub(const std::string& name, const ProgressDisplay& display, hub::Parts parts) {
  const hub::ModelName model = hub::require_model_name(name);
  const hub::Environment environment = hub::Environment::read();
  if (environment.offline) return {name, ModelPath::locate(hub::open_offline(name, parts, environment))};
  return locate_in(std::make_shared<hub::Repository>(model.repo, environment), model.tag, display, parts);
}

LocatedModel locate_in(const std::shared_ptr<hub::Repository>& repository, const std::string& tag,
                       const ProgressDisplay& display, hub::Parts parts) {
  const std::string name = repository->name() + (tag.empty() ? "" : ":" + tag);
  const auto download = std::make_shared<hub::Download>(repository, tag, parts, show_download(name, display));
  return {name, {download->path(), download->is_gguf(), download->remote_files()}, download};
}

}  // namespace sluice
