#pragma once

#include "cli/commands.h"
#include "loading/serving.h"

namespace sluice::cli {

// Changes to how a server runs. Each may be empty.
struct ServeHooks {
  // Returns what takes the requests in front of the engine. It must outlive the server.
  std::function<TokenSource&(Engine&, const TextModel&)> source_of = {};
  // The server calls this once it answers requests.
  std::function<void(const std::string& url)> on_ready = {};
  // The server polls this, and stops as after SIGTERM once it returns true.
  std::function<bool()> is_done = {};
};

void serve_with(const ServeOptions& options, const ServeHooks& hooks);

// Returns the model name that clients see by default. A full path would reveal details of this machine.
std::string served_name(const std::string& model);

// Returns what /v1/models would answer if memory held the whole context. It reads only headers.
std::string planned_catalog(const ServeOptions& options);

}  // namespace sluice::cli
