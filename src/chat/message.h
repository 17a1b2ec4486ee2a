#pragma once

#include <string>
#include <vector>

#include "image/image.h"

namespace sluice {

struct Message {
  std::string role;
  std::string content;
  // The pictures before the content, each as its name and its file in base64.
  std::vector<std::pair<std::string, std::string>> images = {};
};

// Where the generation prompt leaves the model.
enum class ReplyStart {
  kAnswer,
  kReasoning,
  kEither,        // free to open its reasoning itself
  kBeforeAnswer,  // with thinking off, in a format where the model opens its answer itself
};

struct Prompt {
  std::string text;
  std::vector<Token> ids;
  ReplyStart start = ReplyStart::kAnswer;
  std::size_t opening = 0;  // how many of the last ids the format counts as part of the reply
  std::vector<PromptImage> images = {};
};

// The format in which a model writes tool calls.
enum class CallSyntax {
  kUnknown,
  kKimiSections,  // <|tool_calls_section_begin|><|tool_call_begin|>functions.NAME:0 ...
  kKimiElements,  // K3's <|open|>call tool="NAME" ...
  kHermes,        // <tool_call>{"name": ..., "arguments": ...}
  kFunctionTags,  // <tool_call><function=NAME><parameter=KEY> ...
  kKeyValueTags,  // GLM's <tool_call>NAME<arg_key>KEY</arg_key><arg_value> ...
  kChannels,      // Inkling's <|message_model|>NAME<|content_invoke_tool_json|>{"name": ..., "args": ...}
};

// Positions in a prompt's ids at which later prompts are likely to diverge from it. Prefix caching uses them.
struct Boundaries {
  std::size_t preamble = 0;  // the end of the system and tool text
  std::size_t history = 0;   // the start of the generation prompt
  std::vector<std::size_t> message_ends;
  // The ends of the parts of the system prompt that the client marked with `cache_control`.
  std::vector<std::size_t> cache_control_ends = {};
  // The starts of text that clients move or replace between turns.
  std::vector<std::size_t> volatile_text = {};
};

}  // namespace sluice
