#include "session/dialects/events.h"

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

JsonText codex_entry(const ModelCard& model) {
  std::vector<JsonText> efforts;
  for (const char* effort : {"low", "medium", "high", "xhigh"})
    efforts.push_back(
        object({{"effort", effort}, {"description", "The nearest level that the model knows"}}));
  return object({{"slug", model.name},
                 {"display_name", model.name},
                 {"context_window", model.context},
                 {"base_instructions", kCodexInstructions},
                 {"input_modalities",
                  model.can("vision") ? JsonText::array({"text", "image"}) : JsonText::array({"text"})},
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

JsonText model_entry(const ModelCard& model) {
  return object({{"id", model.name},
                 {"object", "model"},
                 {"created", model.created},
                 {"owned_by", "sluice"},
                 {"aliases", JsonText::array(model.aliases)},
                 {"default", model.is_default},
                 {"max_model_len", model.context},
                 {"type", "model"},
                 {"lifecycle", "active"},
                 {"max_input_tokens", model.context},
                 {"display_name", model.name},
                 {"created_at", iso_time(model.created)}});
}

JsonText model_list(std::span<const ModelCard> models) {
  std::vector<JsonText> entries;
  std::vector<JsonText> for_codex;
  for (const ModelCard& model : models) {
    entries.push_back(model_entry(model));
    if (model.can("completion")) for_codex.push_back(codex_entry(model));
  }
  return object({{"object", "list"},
                 {"data", JsonText::array(entries)},
                 {"has_more", false},
                 {"models", JsonText::array(for_codex)}});
}

}  // namespace sluice::session
