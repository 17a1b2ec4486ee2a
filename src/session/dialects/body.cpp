#include "session/dialects/body.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "jinja/json_value.h"

namespace sluice::session {
namespace {

using jinja::Value;

// These fields change no output here: they are bookkeeping, ask for speed, or tune a setting that is itself
// refused.
constexpr auto kWithoutEffect = std::to_array<std::string_view>({
    "adaptive_decay",
    "backend_sampling",
    "betas",
    "cache_control",
    "client_metadata",
    "diagnostics",
    "dry_allowed_length",
    "dry_base",
    "dry_penalty_last_n",
    "dry_sequence_breakers",
    "dynatemp_exponent",
    "grammar_triggers",
    "guided_decoding_backend",
    "id_slot",
    "inference_geo",
    "keep_alive",
    "max_tool_calls",
    "metadata",
    "mirostat_eta",
    "mirostat_tau",
    "model",
    "n_cache_reuse",
    "n_discard",
    "n_keep",
    "prediction",
    "priority",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "request_id",
    "safety_identifier",
    "service_tier",
    "speed",
    "store",
    "stream_options",
    "t_max_prompt_ms",
    "timings_per_token",
    "truncation",
    "user",
    "xtc_threshold",
});

// Fields that change the output at OpenAI, Anthropic, llama.cpp, Ollama or vLLM, grouped by their neutral
// values, with which they do not. An empty string, list or object is always neutral.
struct Group {
  std::string_view neutral;  // as a JSON list
  std::vector<std::string_view> fields;
};

const std::array kChangingOutput = std::to_array<Group>({
    {"[]",
     {"allowed_token_ids",
      "audio",
      "bad_words",
      "chat_template",
      "chat_template_kwargs",
      "compaction",
      "container",
      "context",
      "context_management",
      "documents",
      "function_call",
      "functions",
      "grammar",
      "guided_choice",
      "guided_grammar",
      "guided_json",
      "guided_regex",
      "guided_whitespace_pattern",
      "image",
      "images",
      "input",
      "input_type",
      "instruction",
      "instructions",
      "json_schema",
      "logit_bias",
      "logits_processors",
      "lora",
      "max_completion_tokens",
      "max_output_tokens",
      "max_tokens_per_doc",
      "mcp_servers",
      "messages",
      "moderation",
      "output_config",
      "output_format",
      "prompt",
      "prompt_embeds",
      "prompt_logprobs",
      "prompt_name",
      "reasoning",
      "reasoning_budget_message",
      "reasoning_effort",
      "repetition_detection",
      "response_fields",
      "resumption",
      "samplers",
      "structural_tag",
      "structured_outputs",
      "suffix",
      "system",
      "template",
      "text",
      "thinking",
      "thread",
      "tools",
      "truncate_prompt_tokens"}},
    {"[false]",
     {"continue_final_message", "echo", "grammar_lazy", "include_stop_str_in_output", "logprobs",
      "post_sampling_probs", "return_token_ids", "return_tokens", "return_tokens_as_token_ids",
      "skip_special_tokens", "use_beam_search"}},
    {"[true]", {"add_generation_prompt", "add_special_tokens", "include_reasoning", "parse_tool_calls"}},
    {"[0]",
     {"dry_multiplier", "dynatemp_range", "min_tokens", "mirostat", "n_indent", "n_probs", "top_a",
      "top_logprobs", "xtc_probability"}},
    {"[1]", {"best_of", "cfg_scale", "length_penalty", "n", "n_cmpl", "tfs_z", "typ_p", "typical_p"}},
    {"[0, 1]", {"min_keep"}},
    {"[-1]",
     {"adaptive_target", "reasoning_budget_tokens", "thinking_budget", "thinking_budget_tokens",
      "thinking_token_budget"}},
    {"[-1, 0]", {"t_max_predict_ms", "top_n_sigma"}},
    {R"(["auto", "none"])", {"tool_choice"}},
    {R"(["auto", "deepseek"])", {"reasoning_format"}},
    {R"(["medium"])", {"verbosity"}},
    {R"([["text"]])", {"modalities"}},
    {R"([{"type": "text"}])", {"response_format"}},
});

bool is_neutral(const Value& value, const Group& group) {
  if (!value.is_number() && !value.is_truthy()) return true;
  const Value neutral = parse_value(group.neutral, "");
  return std::ranges::any_of(neutral.as_list(), [&](const Value& each) {
    return value.is_number() && each.is_number() ? value.as_number() == each.as_number()
                                                 : compact_json(value) == compact_json(each);
  });
}

}  // namespace

Field parse_body(std::string_view text, const MemoryCharge& charge) {
  const Value body = parse_value(text, "the body", charge);
  if (!body.is_mapping()) fail("the body must be a JSON object");
  return {body, ""};
}

void IgnoredLog::note(std::string_view kind, std::string_view name) {
  constexpr std::size_t kMaxNames = 256;
  constexpr std::size_t kLongestName = 64;
  const std::string what = fmt::format("the {} {}", kind, json_string(name.substr(0, kLongestName)));
  const std::lock_guard lock(mutex_);
  if (seen_.size() < kMaxNames && seen_.insert(what).second)
    warn(fmt::format("{} is ignored in requests", printable(what)));
}

Field Body::operator[](const char* key) const {
  read_.insert(key);
  return whole_[key];
}

Field Body::first_of(std::initializer_list<const char*> keys) const {
  read_.insert(keys.begin(), keys.end());
  const auto given = std::ranges::find_if(keys, [&](const char* key) { return !whole_[key].is_absent(); });
  return whole_[given != keys.end() ? *given : *keys.begin()];
}

void Body::check_unread() const {
  for (const auto& [key, value] : whole_.object().entries()) {
    const std::string_view name = key.as_string();
    if (value.is_absent() || read_.contains(name) || std::ranges::count(kWithoutEffect, name) != 0) continue;
    const auto group = std::ranges::find_if(
        kChangingOutput, [&](const Group& each) { return std::ranges::count(each.fields, name) != 0; });
    if (group == kChangingOutput.end()) {
      log_.note("unknown field", name);
    } else if (!is_neutral(value, *group)) {
      fail("'{}{}{}' is not supported on this route", whole_.path(), whole_.path().empty() ? "" : ".", name);
    }
  }
}

}  // namespace sluice::session
