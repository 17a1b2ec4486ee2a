#pragma once

#include "checkpoint/checkpoint.h"
#include "hub/download.h"
#include "loading/options.h"

namespace sluice {

// A model whose settings and headers can be read, though its weights may still be on the hub.
struct LocatedModel {
  // Downloads any weights that are missing. Whatever was opened from `path` then reads from the disk.
  void finish_download(const ProgressDisplay& display) const;

  std::string name;
  ModelPath path;
  std::shared_ptr<hub::Download> download = {};  // null for a path, and for a model that the cache holds
};

// Whether `model` is to be taken for a hub name. A path that exists wins.
bool names_hub_model(const std::string& model);

// Asks the hub only about a name that the cache does not hold whole.
LocatedModel locate(const std::string& model, const ProgressDisplay& display,
                    hub::Parts parts = hub::Parts::kWholeModel);

// Asks the hub for its newest version, except in offline mode.
LocatedModel locate_on_hub(const std::string& name, const ProgressDisplay& display,
                           hub::Parts parts = hub::Parts::kWholeModel);
// The same in a repository that has already been listed. `tag` may be empty.
LocatedModel locate_in(const std::shared_ptr<hub::Repository>& repository, const std::string& tag,
                       const ProgressDisplay& display, hub::Parts parts = hub::Parts::kWholeModel);

}  // namespace sluice
