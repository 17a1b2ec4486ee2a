#include "chat/conversation.h"

#include "base/error.h"
#include "base/unicode.h"
#include "chat/content.h"
#include "chat/custom_tools.h"

namespace sluice {
namespace {

using jinja::List;
using jinja::Mapping;
using jinja::Value;

Value request_text(std::string_view text, std::string_view field) {
  require_utf8(text, field);
  return Value::string(text, Origin::kRequest);
}

// Some templates build a marker from the role, as in '<|' + role + '|>', so the standard roles
// count as the template's text. Templates know them only in lower case.
Value role_text(const Field& role) {
  if (role.string().empty()) role.refuse("is empty");
  const std::string lower = ascii_lower(role.string());
  for (const std::string_view standard : {"system", "developer", "user", "assistant", "tool"}) {
    if (lower == standard) return Value::string(standard, Origin::kTemplate);
  }
  return role.value();
}

Value read_call(const Field& call) {
  call["id"].allow_string();
  const Field name = call["function"]["name"];
  if (name.string().empty()) name.refuse("is empty");
  const Field arguments = call["function"]["arguments"];
  if (!arguments.is_absent()) {
    arguments.require(arguments.value().is_string() || arguments.value().is_mapping(),
                      "a string or an object");
    return call.value();
  }
  Mapping function = call["function"].object();
  function.set("arguments", Value::mapping({}));
  Mapping completed = call.object();
  completed.set("function", Value::mapping(std::move(function)));
  return Value::mapping(std::move(completed));
}

// Adds a request's message to the conversation. Templates test whether a key is present, so null fields are
// left out.
void add_message(const Field& given, bool is_last, ImageReader* images, Conversation& conversation) {
  Mapping message;
  for (const auto& [key, value] : given.object().entries()) {
    if (!value.is_absent() && key.as_string() != "tool_calls") message.set(key, value);
  }
  message.set("role", role_text(given["role"]));
  // Clients put media that a tool has returned into a user message.
  const bool is_from_user = has_role(message, "user") && (conversation.messages.empty() ||
                                                          !has_role(conversation.messages.back(), "tool"));
  const Content content = read_content(given["content"], {is_system(message), is_last && is_from_user,
                                                          has_role(message, "assistant") ? nullptr : images});
  message.set("content", joined_text(content.given));
  const bool was_only_billing =
      is_system(message) && given["content"].value().is_truthy() && !content.given.is_truthy();
  if (was_only_billing && !is_last) return;
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) given[key].allow_string();
  // Some clients send reasoning back under this name.
  if (const Field other = given["reasoning"];
      other.value().is_string() && !given["reasoning_content"].value().is_truthy())
    message.set("reasoning_content", other.value());
  if (!content.reasoning.empty()) message.set("reasoning_content", text_value(content.reasoning));
  if (const Field old = given["function_call"]; !old.is_absent())
    old.refuse("is not supported; use 'tool_calls'");
  List calls;
  for (const Field& call : given["tool_calls"].items())
    calls.push_back(read_call({as_function_call(call), call.path()}));
  if (!calls.empty()) message.set("tool_calls", Value::list(std::move(calls)));
  conversation.messages.push_back(std::move(message));
  conversation.given_contents.push_back(content.given);
}

Conversation read_messages(const Field& list, ImageReader* images = nullptr) {
  list.require(list.value().is_list(), "a list");
  Conversation conversation;
  const std::vector<Field> messages = list.items();
  for (const Field& message : messages)
    add_message(message, &message == &messages.back(), images, conversation);
  if (images != nullptr) conversation.images = images->take_images();
  if (conversation.messages.empty()) list.refuse("is empty");
  return conversation;
}

// Turns OpenAI's `verbosity` into an instruction to the model, since no template has a setting for it.
void ask_for_verbosity(const Field& verbosity, Conversation& conversation) {
  if (verbosity.is_absent() || verbosity.string() == "medium") return;
  if (verbosity.string() != "low" && verbosity.string() != "high")
    verbosity.refuse("must be low, medium or high");
  const auto place =
      std::ranges::find_if_not(conversation.messages, is_system) - conversation.messages.begin();
  append_message(conversation, "system",
                 verbosity.string() == "low" ? "Keep your answers brief." : "Answer in detail.");
  std::rotate(conversation.messages.begin() + place, conversation.messages.end() - 1,
              conversation.messages.end());
  std::rotate(conversation.given_contents.begin() + place, conversation.given_contents.end() - 1,
              conversation.given_contents.end());
}

// Merges the leading system messages, since many templates accept only one. Their content parts stay
// separate, because they may mark where to take prefix cache snapshots.
void merge_leading_system_messages(Conversation& conversation) {
  std::vector<Mapping>& messages = conversation.messages;
  const auto end = std::ranges::find_if_not(messages, [](const Mapping& message) {
    return is_system(message) && message.find("name") == nullptr && message.find("tools") == nullptr;
  });
  const std::ptrdiff_t count = end - messages.begin();
  if (count < 2) return;
  List parts;
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    const Value& content = conversation.given_contents[i];
    if (!messages[i].find("content")->is_truthy()) continue;
    if (!parts.empty()) parts.push_back(text_part("\n\n"));
    for (const Value& each : content.is_list() ? content.as_list() : List{text_part(content.as_string())})
      parts.push_back(each);
  }
  conversation.given_contents[0] = Value::list(std::move(parts));
  messages[0].set("content", joined_text(conversation.given_contents[0]));
  messages.erase(messages.begin() + 1, end);
  conversation.given_contents.erase(conversation.given_contents.begin() + 1,
                                    conversation.given_contents.begin() + count);
}

void take_begun_reply(Conversation& conversation) {
  const Mapping& last = conversation.messages.back();
  if (conversation.messages.size() < 2 || !has_role(last, "assistant") || last.find("tool_calls") != nullptr)
    return;
  conversation.answer_prefix = last.find("content")->as_string();
  if (const Value* reasoning = last.find("reasoning_content"); reasoning != nullptr)
    conversation.reasoning_prefix = reasoning->as_string();
  conversation.messages.pop_back();
  conversation.given_contents.pop_back();
}

std::size_t text_bytes(const Value& value) {
  std::size_t bytes = value.is_string() ? value.as_string().size() : sizeof(double);
  if (value.is_list()) {
    for (const Value& item : value.as_list()) bytes += text_bytes(item);
  } else if (value.is_mapping()) {
    for (const auto& [key, item] : value.as_mapping().entries()) bytes += text_bytes(key) + text_bytes(item);
  }
  return bytes;
}

}  // namespace

bool has_role(const Mapping& message, std::string_view role) {
  return message.find("role")->as_string() == role;
}

bool is_system(const Mapping& message) {
  return has_role(message, "system") || has_role(message, "developer");
}

Conversation read_conversation(const Value& request, ImageReader* images) {
  if (!request.is_mapping()) fail("a chat request must be a JSON object");
  const Field body(request, "");
  if (images != nullptr && body["chat_template_kwargs"].find("add_vision_id").value().is_truthy())
    images->number_images();
  Conversation conversation = read_messages(body["messages"], images);
  for (const Field& tool : body["tools"].items()) {
    if (!tool["defer_loading"].boolean_or(false)) conversation.tools.push_back(as_function_tool(tool));
  }
  if (const Field arguments = body["chat_template_kwargs"]; !arguments.is_absent())
    conversation.template_arguments = arguments.object();
  // vLLM's clients turn the generation prompt off when they ask for a message to be continued.
  const Field continues = body["continue_final_message"];
  conversation.add_generation_prompt =
      continues.boolean_or(false) || body["add_generation_prompt"].boolean_or(true);
  for (const char* key : {"tool_choice", "response_format", "thinking", "reasoning_effort"})
    conversation.options.set(key, body[key].value());
  ask_for_verbosity(body["verbosity"], conversation);
  merge_leading_system_messages(conversation);
  const std::size_t count = conversation.messages.size();
  if (conversation.add_generation_prompt && continues.boolean_or(true)) take_begun_reply(conversation);
  if (continues.boolean_or(false) && conversation.messages.size() == count)
    continues.refuse("needs a final message of the assistant's, without calls");
  return conversation;
}

Value chat_body(std::span<const Message> messages) {
  List list;
  for (const Message& message : messages) {
    Mapping fields;
    fields.set("role", request_text(message.role, fmt::format("'messages[{}].role'", list.size())));
    const Value text = request_text(message.content, fmt::format("'messages[{}].content'", list.size()));
    List parts;
    for (const auto& [name, file] : message.images) parts.push_back(image_url_part(text_value(file), name));
    parts.push_back(text_part(message.content));
    fields.set("content", message.images.empty() ? text : Value::list(std::move(parts)));
    list.push_back(Value::mapping(std::move(fields)));
  }
  return object_value({{"messages", Value::list(std::move(list))}});
}

Conversation read_conversation(std::span<const Message> messages) {
  return read_messages(Field(chat_body(messages), "")["messages"]);
}

std::size_t text_bytes(const Conversation& conversation) {
  std::size_t bytes = conversation.reasoning_prefix.size() + conversation.answer_prefix.size();
  for (const Mapping& message : conversation.messages) {
    for (const Mapping::Entry& entry : message.entries()) bytes += text_bytes(entry.second);
  }
  for (const Value& tool : conversation.tools) bytes += text_bytes(tool);
  return bytes;
}

Value call_value(std::string_view id, std::string_view name, const Value& arguments) {
  return object_value({{"id", text_value(id)},
                       {"type", text_value("function")},
                       {"function", object_value({{"name", text_value(name)}, {"arguments", arguments}})}});
}

void append_message(Conversation& conversation, std::string_view role, std::string_view content) {
  conversation.messages.push_back(
      mapping_of({{"role", Value::string(role, Origin::kTemplate)}, {"content", text_value(content)}}));
  conversation.given_contents.push_back(text_value(content));
}

Value parse_arguments(std::string_view text) {
  if (trim_start(text, is_python_space).empty()) return Value::mapping({});
  const std::optional<Value> arguments = try_parse_value(text);
  return arguments && arguments->is_mapping() ? *arguments : object_value({{"arguments", text_value(text)}});
}

}  // namespace sluice
