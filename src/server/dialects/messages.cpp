// Anthropic's Messages.
#include <algorithm>

#include "server/dialects/chat_builder.h"
#include "server/dialects/settings.h"
#include "server/dialects/writers.h"
#include "text/json/json_value.h"

namespace sluice::server {
namespace {

using jinja::List;
using jinja::Value;

// Claude Code's first line differs from request to request, which would leave no prefix to reuse.
std::string_view without_billing_header(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  return text.substr(std::min(text.find_first_not_of("\r\n", text.find('\n')), text.size()));
}

List read_blocks(const Field& content, bool is_system = false);

void add_part(const Field& block, bool is_system, List& parts) {
  const std::string type(block["type"].string());
  if (type == "text") {
    const Field text = block["text"];
    parts.push_back(ChatBuilder::text(is_system ? without_billing_header(text.string()) : text.string(),
                                      block["cache_control"].value()));
  } else if (type == "tool_reference") {
    parts.push_back(ChatBuilder::text(fmt::format("The tool {} is available.", block["tool_name"].string())));
  } else if (type == "document" && block["source"]["type"].string() == "text") {
    parts.push_back(ChatBuilder::text(block["source"]["data"].string()));
  } else if (type == "search_result") {
    for (const Value& part : read_blocks(block["content"])) parts.push_back(part);
  } else {
    parts.push_back(ChatBuilder::placeholder(type));
  }
}

std::vector<Field> blocks_of(const Field& content) {
  if (content.value().is_string()) return {{ChatBuilder::text(content.string()), content.path()}};
  content.require(content.is_absent() || content.value().is_list(), "a string or a list of blocks");
  return content.items();
}

List read_blocks(const Field& content, bool is_system) {
  List parts;
  for (const Field& block : blocks_of(content)) add_part(block, is_system, parts);
  return parts;
}

// Results must follow their calls directly, so the user's own words come after them.
void read_user_turn(const Field& content, ChatBuilder& chat) {
  List parts;
  bool has_results = false;
  for (const Field& block : blocks_of(content)) {
    if (block["type"].string() != "tool_result") {
      add_part(block, false, parts);
      continue;
    }
    List result = read_blocks(block["content"]);
    if (block["is_error"].boolean_or(false))
      result.insert(result.begin(), ChatBuilder::text("The tool failed."));
    chat.add_result(block["tool_use_id"].string(), result);
    has_results = true;
  }
  if (!has_results || !parts.empty()) chat.add_message("user", parts);
}

// Other blocks, such as redacted thinking, hold nothing that this model wrote.
void read_reply(const Field& content, ChatBuilder& chat) {
  chat.add_reply("");
  for (const Field& block : blocks_of(content)) {
    const std::string type(block["type"].string());
    if (type == "text") chat.add_reply(block["text"].string());
    if (type == "thinking") chat.add_reasoning(block["thinking"].string_or_empty());
    if (type == "tool_use")
      chat.add_call(block["id"].string(), block["name"].string(), Value::mapping(block["input"].object()));
  }
}

void read_tools(const Field& body, ChatBuilder& chat) {
  for (const Field& tool : body["tools"].items()) {
    // One with a type of its own is run by Anthropic, or has a schema that only its models know.
    if (const Field type = tool["type"];
        !type.is_absent() && type.string() != "custom" && tool["input_schema"].is_absent())
      continue;
    chat.add_tool(tool["name"].string(), tool["description"].value(),
                  Value::mapping(tool["input_schema"].object()), tool["strict"].boolean_or(false));
  }
  const Field choice = body["tool_choice"];
  if (choice.is_absent()) return;
  if (const std::string type(choice["type"].string()); type == "tool") {
    chat.choose_tool(choice["name"].string());
  } else if (type == "any" || type == "auto" || type == "none") {
    chat.set("tool_choice", text_value(type == "any" ? "required" : type));
  } else {
    choice["type"].refuse("must be auto, any, tool or none");
  }
  chat.set("parallel_tool_calls", Value::boolean(!choice["disable_parallel_tool_use"].boolean_or(false)));
}

Value read_chat(const Field& body) {
  ChatBuilder chat;
  if (const List system = read_blocks(body["system"], true);
      std::ranges::any_of(system, [](const Value& part) { return part.member("text").is_truthy(); }))
    chat.add_message("system", system);
  body["messages"].require(body["messages"].value().is_list(), "a list");
  if (!body["messages"].value().is_truthy()) body["messages"].refuse("is empty");
  for (const Field& message : body["messages"].items()) {
    if (const std::string role(message["role"].string()); role == "user") {
      read_user_turn(message["content"], chat);
    } else if (role == "assistant") {
      read_reply(message["content"], chat);
    } else if (role == "system") {
      chat.add_message("system", read_blocks(message["content"], true));
    } else {
      message["role"].refuse("must be user, assistant or system");
    }
  }
  read_tools(body, chat);
  const bool thinks = !body["thinking"].is_absent() && body["thinking"]["type"].string() != "disabled";
  chat.set("thinking", object_value({{"type", text_value(thinks ? "enabled" : "disabled")}}));
  chat.set("reasoning_effort", body["output_config"].find("effort").value());
  chat.set("chat_template_kwargs", body["chat_template_kwargs"].value());
  for (const Field& format : {body["output_format"], body["output_config"].find("format")}) {
    if (!format.is_absent()) chat.set_schema(format["schema"], true);
  }
  return chat.finish();
}

}  // namespace

Call read_message(const Field& body, const ServedModel& model) {
  Task task = read_settings(body, body["max_tokens"], body["stop_sequences"]);
  task.chat = read_chat(body);
  task.call_id_prefix = "toolu_";
  task.sends_arguments_as_object = true;
  return {std::move(task), make_message_writer(model)};
}

}  // namespace sluice::server
