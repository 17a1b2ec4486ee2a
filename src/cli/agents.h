// What each coding agent must be told in order to use a server.
#pragma once

#include <map>
#include <vector>

#include "base/file.h"

namespace sluice::cli {

struct AgentServer {
  std::string url;
  std::string key;      // not empty, since agents insist on one
  std::string catalog;  // the response of /v1/models
};

struct AgentCommand {
  std::map<std::string, std::string> environment;  // added to the caller's
  std::vector<std::string> words;
};

// Reads the name of a catalog's model. Returns an empty name if the catalog is not Sluice's.
std::string model_in_catalog(const std::string& catalog);

// `agent` is "claude", "codex" or "opencode". The key is never among the words, which other users can see. A
// file that the agent must read is written into `folder`.
AgentCommand agent_command(std::string_view agent, const AgentServer& server, const Path& folder);

}  // namespace sluice::cli
