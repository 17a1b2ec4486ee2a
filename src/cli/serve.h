#pragma once

#include "cli/model_choice.h"

namespace sluice::cli {

// Changes to how a server runs. Each may be empty.
struct ServeHooks {
  // The server calls this once it answers requests.
  std::function<void(const std::string& url)> on_ready = {};
  // The server calls this several times a second.
  std::function<void()> on_tick = {};
  // The server polls this, and stops as after SIGTERM once it returns true.
  std::function<bool()> is_done = {};
};

// Loads the model into this process, and serves it until it is told to stop.
void serve_one(const ChosenModel& model, const ServeOptions& options, const ServeHooks& hooks = {});

// Returns what /v1/models would answer if memory held the whole context. It reads only headers.
std::string planned_catalog(const ChosenModel& model);

}  // namespace sluice::cli
