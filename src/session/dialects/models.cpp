#include <fmt/chrono.h>

#include "session/dialects/dialect.h"

namespace sluice::session {
namespace {

// A model entry for Codex must have instructions, which replace Codex's own.
constexpr std::string_view kCodexInstructions =
    "You are a coding agent in the user's terminal. Work until the task is done. Read the relevant files "
    "before you "
    "change them, edit with the apply_patch tool, and check your work by running it. Leave alone what the "
    "task does "
    "not concern, and ask before anything that cannot be undone. End with a short, truthful account of what "
    "you did.";

JsonText codex_entry(const ServedModel& model, std::size_t context) {
  std::vector<JsonText> efforts;
  for (const char* effort : {"low", "medium", "high", "xhigh"})
    efforts.push_back(
        object({{"effort", effort}, {"description", "The nearest level that the model knows"}}));
  return object({{"slug", model.name},
                 {"display_name", model.name},
                 {"context_window", context},
                 {"base_instructions", kCodexInstructions},
                 {"input_modalities",
                  model.images != nullptr ? JsonText::array({"text", "image"}) : JsonText::array({"text"})},
                 {"supported_reasoning_levels", JsonText::array(efforts)},
                 {"supports_reasoning_summaries", true},  // without this, Codex sends no reasoning effort
                 {"supports_parallel_tool_calls", true},
                 {"supports_search_tool", true},  // makes Codex defer the tools of MCP servers
                 {"support_verbosity", false},
                 {"apply_patch_tool_type", "freeform"},
                 {"shell_type", "unified_exec"},
                 {"experimental_supported_tools", JsonText::array({})},
                 {"truncation_policy", object({{"mode", "bytes"}, {"limit", 10000}})},
                 {"visibility", "list"},
                 {"supported_in_api", true},
                 {"priority", 0}});
}

}  // namespace

JsonText model_entry(const ServedModel& model, std::size_t context, std::int64_t created) {
  return object({{"id", model.name},
                 {"object", "model"},
                 {"created", created},
                 {"owned_by", "sluice"},
                 {"max_model_len", context},
                 {"type", "model"},
                 {"lifecycle", "active"},
                 {"max_input_tokens", context},
                 {"display_name", model.name},
                 {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(created))}});
}

JsonText model_list(const ServedModel& model, std::size_t context, std::int64_t created) {
  return object({{"object", "list"},
                 {"data", JsonText::array({model_entry(model, context, created)})},
                 {"has_more", false},
                 {"models", JsonText::array({codex_entry(model, context)})}});
}

}  // namespace sluice::session
