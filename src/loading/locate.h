#pragma once

#include "checkpoint/checkpoint.h"
#include "hub/hub.h"
#include "loading/options.h"

namespace sluice {

Path download(const std::string& name, const ProgressDisplay& display,
              hub::Parts parts = hub::Parts::kWholeModel);

// A path that exists wins over a hub name. A name is downloaded unless the cache holds it whole.
ModelPath locate(const std::string& model, const ProgressDisplay& display,
                 hub::Parts parts = hub::Parts::kWholeModel);

}  // namespace sluice
