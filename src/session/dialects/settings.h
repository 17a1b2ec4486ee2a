// Helpers for parsing requests, which the API dialects share.
#pragma once

#include "session/dialects/dialect.h"

namespace sluice::session {

// Reads `stream` and the settings for sampling, stopping and prefix caching, under all their aliases.
// `max_tokens` is the dialect's own name for the token limit, and takes precedence.
GenerationParams read_settings(const Body& body, const char* max_tokens, const ServedModel& model);
std::string read_cache_salt(const Body& body);
// Reads a schema or a grammar for plain text, under any of its names.
std::optional<AnswerRule> read_answer_fields(const Body& body);
inline constexpr std::size_t kMaxTopLogprobs = 20;
// Reads the flag `logprobs`, and returns the number of `top_logprobs` if it is set.
std::optional<std::size_t> read_logprobs(const Body& body);
// Reads a chat request's limit on reasoning tokens.
std::optional<std::size_t> read_reasoning_budget(const Body& body);
std::vector<Token> read_tokens(const Field& list, std::size_t vocabulary);

}  // namespace sluice::session
