#pragma once

#include "base/file.h"
#include "cli/commands.h"

namespace sluice::cli {

// A share in a server that runs in a process of its own. The server saves its cache and ends once no process
// holds a share, however those have ended.
class BackgroundServer {
 public:
  // Joins the server whose files start with `stem`, or else starts it and waits until it is ready. It forks,
  // so call it before the process has threads.
  BackgroundServer(const Path& stem, const ServeOptions& options);

  const std::string& url() const { return url_; }

 private:
  Descriptor share_;
  std::string url_;
};

// Returns the address of that server if it is running, without a share in it.
std::optional<std::string> background_server_url(const Path& stem);

}  // namespace sluice::cli
