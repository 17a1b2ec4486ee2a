// What each coding agent must be told in order to use a server.
#pragma once

#include <map>
#include <vector>

#include "base/file.h"
#include "session/model_card.h"

namespace sluice::cli {

struct AgentServer {
  std::string url;
  std::string key;         // not empty, since agents insist on one
  std::string catalog;     // the response of /v1/models
  std::string model = {};  // the one in the catalog to use
};

struct AgentCommand {
  std::map<std::string, std::string> environment;  // added to the caller's
  std::vector<std::string> words;
};

// Reads the models of a catalog that can chat, with only their names, aliases and `is_default`. Returns
// nothing if the catalog is not Sluice's.
std::optional<std::vector<session::ModelCard>> chat_models_in(const std::string& catalog);

// `agent` is "claude", "codex" or "opencode". The key is never among the words, which other users can see. A
// file that the agent must read is written into `folder`.
AgentCommand agent_command(std::string_view agent, const AgentServer& server, const Path& folder);

}  // namespace sluice::cli
