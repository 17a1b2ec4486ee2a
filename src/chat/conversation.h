#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "chat/images.h"
#include "jinja/json_value.h"

namespace sluice {

// The part of a chat request that reaches the prompt: validated, and the same for every model.
struct Conversation {
  // Each message has the strings `role` and `content`, no null field, and the client's other fields
  // unchanged. `tool_calls`, if present, is a non-empty list whose items have a `function` with a string
  // `name` and with `arguments`, a string or a mapping.
  std::vector<jinja::Mapping> messages;
  // Each message's content as the client gave it: absent, a string, or a list of text and image parts.
  jinja::List given_contents;
  std::vector<std::shared_ptr<const Image>> images;  // by those parts' image_index()
  // The tools, converted to function tools, except those that have `defer_loading`.
  jinja::List tools;
  // The request's tool_choice, response_format, thinking and reasoning_effort, not validated.
  jinja::Mapping options;
  jinja::Mapping template_arguments;
  bool add_generation_prompt = true;
  // The reasoning that the reply starts with, if the request ended with an assistant message.
  std::string reasoning_prefix;
  // The answer text that the reply starts with, if the request ended with an assistant message.
  std::string answer_prefix;
};

bool has_role(const jinja::Mapping& message, std::string_view role);
bool is_system(const jinja::Mapping& message);

// Reads a chat-completions body. Merges the leading system messages, and treats a final assistant message as
// the start of the reply. An Error names the field at fault, such as 'messages[2].content'. Without
// `images`, the model is told that each image was left out.
Conversation read_conversation(const jinja::Value& request, ImageReader* images = nullptr);
Conversation read_conversation(std::span<const Message> messages);
// Builds a chat-completions body that holds only these messages.
jinja::Value chat_body(std::span<const Message> messages);

// Estimates how many bytes of the conversation a template will write.
std::size_t text_bytes(const Conversation& conversation);

// Builds an item of `tool_calls`.
jinja::Value call_value(std::string_view id, std::string_view name, const jinja::Value& arguments);

// Appends a message that has only a role and content.
void append_message(Conversation& conversation, std::string_view role, std::string_view content);

// Parses a tool call's arguments into a mapping. Blank text gives an empty mapping. Text that is not a JSON
// object, such as a truncated call, is kept under the key "arguments": clients resend it with every turn, so
// rejecting it would end the agent's task.
jinja::Value parse_arguments(std::string_view text);

}  // namespace sluice
