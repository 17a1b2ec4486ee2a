// The tags that models write around reasoning and tool calls, shared by the parsers and the grammars.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace sluice::markers {

// The tags around a model's reasoning.
struct Reasoning {
  std::string_view start;
  std::string_view end;
  // What the model writes around the tags, and so what Sluice writes when it opens or closes the reasoning.
  std::string_view after_start = "\n";
  std::string_view before_end = "\n";
  std::string_view after_end = "\n\n";

  std::string opening() const { return std::string(start).append(after_start); }
  std::string closing() const { return std::string(before_end).append(end).append(after_end); }
};

// A model uses the first pair of which its chat template has either tag.
inline constexpr std::array kReasoningTags = {
    Reasoning{"<think>", "</think>"},            // Qwen, Trinity, DeepSeek's distillations
    Reasoning{"[THINK]", "[/THINK]"},            // Mistral's reasoning models
    Reasoning{"<seed:think>", "</seed:think>"},  // Seed-OSS
};

inline constexpr std::string_view kCall = "<tool_call>";
inline constexpr std::string_view kCallEnd = "</tool_call>";
inline constexpr std::string_view kFunction = "<function=";
inline constexpr std::string_view kFunctionEnd = "</function>";
inline constexpr std::string_view kParameter = "<parameter=";
inline constexpr std::string_view kParameterEnd = "</parameter>";

inline constexpr std::string_view kKey = "<arg_key>";
inline constexpr std::string_view kKeyEnd = "</arg_key>";
inline constexpr std::string_view kValue = "<arg_value>";
inline constexpr std::string_view kValueEnd = "</arg_value>";
inline constexpr Reasoning kGlmReasoning = {"<think>", "</think>", "", "", ""};

// Inkling's reply is a list of messages. Each has a header, then the marker of a channel, and then content.
inline constexpr std::string_view kMessage = "<|message_model|>";
inline constexpr std::string_view kMessageEnd = "<|end_message|>";
inline constexpr std::string_view kThinkingChannel = "<|content_thinking|>";
inline constexpr std::string_view kTextChannel = "<|content_text|>";
inline constexpr std::string_view kCallChannel = "<|content_invoke_tool_json|>";
inline constexpr Reasoning kChannelReasoning = {kThinkingChannel, kMessageEnd, "", "",
                                                "<|message_model|><|content_text|>"};

inline constexpr std::string_view kKimiSection = "<|tool_calls_section_begin|>";
inline constexpr std::string_view kKimiSectionEnd = "<|tool_calls_section_end|>";
inline constexpr std::string_view kKimiCall = "<|tool_call_begin|>";
inline constexpr std::string_view kKimiArguments = "<|tool_call_argument_begin|>";
inline constexpr std::string_view kKimiCallEnd = "<|tool_call_end|>";

inline constexpr std::string_view kOpen = "<|open|>";
inline constexpr std::string_view kClose = "<|close|>";
inline constexpr std::string_view kSeparator = "<|sep|>";

}  // namespace sluice::markers
