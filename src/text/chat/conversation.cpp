#include "text/chat/conversation.h"

#include "base/error.h"
#include "text/json/field.h"
#include "text/unicode.h"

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
  const auto is_same_letter = [](unsigned char given, char lower) { return std::tolower(given) == lower; };
  for (const std::string_view standard : {"system", "developer", "user", "assistant", "tool"}) {
    if (std::ranges::equal(role.string(), standard, is_same_letter))
      return Value::string(standard, Origin::kTemplate);
  }
  return role.value();
}

Value content_text(const Field& content) {
  if (content.value().is_string()) return content.value();
  content.require(content.is_absent() || content.value().is_list(), "a string or a list of parts");
  TracedText text;
  for (const Field& part : content.items()) {
    const Field type = part["type"];
    if (type.string() != "text")
      type.refuse(fmt::format("is '{}', but only text is supported", type.string()));
    text.append(part["text"].string(), Origin::kRequest);
  }
  return Value::string(std::move(text));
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

// Templates ask whether a key is present, so one that says nothing is left out.
Mapping read_message(const Field& given) {
  Mapping message;
  for (const auto& [key, value] : given.object().entries()) {
    if (!value.is_absent() && key.as_string() != "tool_calls") message.set(key, value);
  }
  message.set("role", role_text(given["role"]));
  message.set("content", content_text(given["content"]));
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) given[key].allow_string();
  // Some clients send reasoning back under this name.
  if (const Field other = given["reasoning"];
      other.value().is_string() && !given["reasoning_content"].value().is_truthy())
    message.set("reasoning_content", other.value());
  if (const Field old = given["function_call"]; !old.is_absent())
    old.refuse("is not supported; use 'tool_calls'");
  List calls;
  for (const Field& call : given["tool_calls"].items()) calls.push_back(read_call(call));
  if (!calls.empty()) message.set("tool_calls", Value::list(std::move(calls)));
  return message;
}

Conversation read_messages(const Field& list) {
  list.require(list.value().is_list(), "a list");
  Conversation conversation;
  for (const Field& message : list.items()) {
    conversation.messages.push_back(read_message(message));
    conversation.given_contents.push_back(message["content"].value());
  }
  if (conversation.messages.empty()) list.refuse("is empty");
  return conversation;
}

// Many templates take only one. The parts stay apart, since they may mark where to take snapshots.
void merge_leading_system_messages(Conversation& conversation) {
  std::vector<Mapping>& messages = conversation.messages;
  const auto end = std::ranges::find_if_not(messages, [](const Mapping& message) {
    return is_system(message) && message.find("name") == nullptr && message.find("tools") == nullptr;
  });
  const std::ptrdiff_t count = end - messages.begin();
  if (count < 2) return;
  const auto part = [](const Value& text) {
    return object_value({{"type", text_value("text")}, {"text", text}});
  };
  List parts;
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    const Value& content = conversation.given_contents[i];
    if (!messages[i].find("content")->is_truthy()) continue;
    if (!parts.empty()) parts.push_back(part(text_value("\n\n")));
    for (const Value& each : content.is_list() ? content.as_list() : List{part(content)})
      parts.push_back(each);
  }
  conversation.given_contents[0] = Value::list(std::move(parts));
  messages[0].set("content", content_text({conversation.given_contents[0], "messages[0].content"}));
  messages.erase(messages.begin() + 1, end);
  conversation.given_contents.erase(conversation.given_contents.begin() + 1,
                                    conversation.given_contents.begin() + count);
}

void take_begun_reply(Conversation& conversation) {
  const Mapping& last = conversation.messages.back();
  if (conversation.messages.size() < 2 || last.find("role")->as_string() != "assistant" ||
      last.find("tool_calls") != nullptr)
    return;
  conversation.begun_reply = last.find("content")->as_string();
  if (const Value* reasoning = last.find("reasoning_content"); reasoning != nullptr)
    conversation.begun_reasoning = reasoning->as_string();
  conversation.messages.pop_back();
  conversation.given_contents.pop_back();
}

}  // namespace

bool is_system(const Mapping& message) {
  const std::string_view role = message.find("role")->as_string();
  return role == "system" || role == "developer";
}

Conversation read_conversation(const Value& request) {
  if (!request.is_mapping()) fail("a chat request must be a JSON object");
  const Field body(request, "");
  Conversation conversation = read_messages(body["messages"]);
  for (const Field& tool : body["tools"].items()) {
    tool.require(tool.value().is_mapping(), "an object");
    conversation.tools.push_back(tool.value());
  }
  if (const Field arguments = body["chat_template_kwargs"]; !arguments.is_absent())
    conversation.template_arguments = arguments.object();
  conversation.add_generation_prompt = body["add_generation_prompt"].boolean_or(true);
  for (const char* key : {"tool_choice", "response_format", "thinking", "reasoning_effort"})
    conversation.options.set(key, body[key].value());
  merge_leading_system_messages(conversation);
  if (conversation.add_generation_prompt) take_begun_reply(conversation);
  return conversation;
}

Conversation read_conversation(std::span<const Message> messages) {
  List list;
  for (const Message& message : messages) {
    Mapping fields;
    fields.set("role", request_text(message.role, fmt::format("'messages[{}].role'", list.size())));
    fields.set("content", request_text(message.content, fmt::format("'messages[{}].content'", list.size())));
    list.push_back(Value::mapping(std::move(fields)));
  }
  return read_messages({Value::list(std::move(list)), "messages"});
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
