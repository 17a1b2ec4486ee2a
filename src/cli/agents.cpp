#include "cli/agents.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/sha256.h"

namespace sluice::cli {
namespace {

// A prefill on a CPU may take hours. A server that has died closes its connections, so no timeout is needed.
constexpr std::int64_t kTimeoutMilliseconds = std::int64_t{24} * 60 * 60 * 1000;

struct AgentModel {
  std::string name;
  std::size_t context;
  Json modalities;

  explicit AgentModel(const Json& entry)
      : name(entry.at("slug")),
        context(entry.at("context_window")),
        modalities(entry.at("input_modalities")) {}

  // Agents keep this much of the context free for the reply.
  std::size_t max_output() const { return std::min<std::size_t>(32000, context / 4); }
};

Json entry_in(const Json& list, const char* key, const std::string& name) {
  const auto found =
      std::find_if(list.begin(), list.end(), [&](const Json& entry) { return entry.at(key) == name; });
  if (found == list.end()) fail("the server does not list '{}'", name);
  return *found;
}

AgentCommand claude(const AgentServer& server, const AgentModel& model) {
  AgentCommand command;
  auto& variables = command.environment;
  variables = {{"ANTHROPIC_BASE_URL", server.url},
               {"CLAUDE_CODE_MAX_CONTEXT_TOKENS", std::to_string(model.context)},
               {"CLAUDE_CODE_MAX_OUTPUT_TOKENS", std::to_string(model.max_output())},
               {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"},
               {"ENABLE_TOOL_SEARCH", "true"}};
  for (const char* name :
       {"ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_FABLE_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL",
        "ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"})
    variables[name] = model.name;
  for (const char* name : {"API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS"})
    variables[name] = std::to_string(kTimeoutMilliseconds);
  // These would send the user's own key here, or the conversation elsewhere.
  for (const char* name : {"ANTHROPIC_API_KEY", "ANTHROPIC_UNIX_SOCKET", "CLAUDE_CODE_USE_ANTHROPIC_AWS",
                           "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_GATEWAY",
                           "CLAUDE_CODE_USE_VERTEX"})
    variables[name] = "";
  // The user's settings files override the environment, and this flag overrides them. Without auto mode,
  // whose check a local model cannot finish in time, Claude Code asks the user.
  const Json settings = {{"env", variables}, {"permissions", {{"disableAutoMode", "disable"}}}};
  command.words = {"claude", "--settings", settings.dump()};
  variables["ANTHROPIC_AUTH_TOKEN"] = server.key;
  return command;
}

AgentCommand codex(const AgentServer& server, const AgentModel& model, const Path& folder) {
  const std::string catalog = Json{{"models", Json::parse(server.catalog).at("models")}}.dump();
  const Path catalog_path = folder / (short_digest(catalog) + ".json");
  OutputFile file(catalog_path);
  file.write(catalog);
  file.commit();

  AgentCommand command{{{"SLUICE_API_KEY", server.key}}, {"codex"}};
  // JSON's strings and numbers are TOML's too.
  const auto set = [&](std::string_view key, const Json& value) {
    command.words.insert(command.words.end(), {"--config", fmt::format("{}={}", key, value.dump())});
  };
  set("model", model.name);
  set("model_provider", "sluice");
  set("model_context_window", model.context);
  set("model_catalog_json", catalog_path.string());
  set("model_providers.sluice.name", "Sluice");
  set("model_providers.sluice.base_url", server.url + "/v1");
  set("model_providers.sluice.env_key", "SLUICE_API_KEY");
  set("model_providers.sluice.wire_api", "responses");
  set("model_providers.sluice.capabilities.remote_compaction", "v2");
  return command;
}

AgentCommand opencode(const AgentServer& server, const AgentModel& model) {
  const Json limits = {{"context", model.context}, {"output", model.max_output()}};
  const Json modalities = {{"input", model.modalities}, {"output", Json::array({"text"})}};
  const Json provider = {
      {"npm", "@ai-sdk/openai-compatible"},
      {"name", "Sluice"},
      {"options", {{"baseURL", server.url + "/v1"}, {"apiKey", server.key}, {"timeout", false}}},
      {"models", {{model.name, {{"limit", limits}, {"modalities", modalities}}}}}};
  const Json config = {{"model", "sluice/" + model.name},
                       {"small_model", "sluice/" + model.name},
                       {"provider", {{"sluice", provider}}}};
  return {{{"OPENCODE_CONFIG_CONTENT", config.dump()}}, {"opencode"}};
}

}  // namespace

std::optional<std::vector<session::ModelCard>> chat_models_in(const std::string& catalog) {
  try {
    const Json parsed = parse_json(catalog, "the list of models");
    if (parsed.at("data").at(0).at("owned_by") != "sluice") return std::nullopt;
    std::vector<session::ModelCard> models;
    for (const Json& entry : parsed.at("models")) {
      session::ModelCard& card = models.emplace_back(session::ModelCard{AgentModel(entry).name});
      const Json listed = entry_in(parsed.at("data"), "id", card.name);
      card.aliases = listed.value("aliases", card.aliases);
      card.is_default = listed.value("default", false);
    }
    return models;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

AgentCommand agent_command(std::string_view agent, const AgentServer& server, const Path& folder) {
  const AgentModel model(entry_in(Json::parse(server.catalog).at("models"), "slug", server.model));
  if (agent == "claude") return claude(server, model);
  return agent == "codex" ? codex(server, model, folder) : opencode(server, model);
}

}  // namespace sluice::cli
