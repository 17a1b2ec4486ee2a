// OpenAI's Responses, without anything stored.
#include <algorithm>
#include <array>

#include "server/dialects/chat_builder.h"
#include "server/dialects/settings.h"
#include "server/dialects/writers.h"
#include "text/json/json_value.h"
#include "text/output/reply_rules.h"

namespace sluice::server {
namespace {

using jinja::List;
using jinja::Value;

// OpenAI would run these itself. Their items in a history start with the same words.
bool is_hosted(std::string_view type) {
  constexpr std::array kHosted = {"web_search", "image_generation", "file_search", "code_interpreter", "mcp"};
  return std::ranges::any_of(kHosted, [&](const char* hosted) { return type.starts_with(hosted); });
}

std::string flat_name(std::string_view space, std::string_view name) {
  return fmt::format("{}{}{}", space, space.empty() || space.ends_with("__") ? "" : "__", name);
}

std::string flat_name(const Field& item) {
  return flat_name(item["namespace"].string_or_empty(), item["name"].string());
}

void add_custom_tool(const Field& tool, std::string_view name, ChatBuilder& chat) {
  std::string about = "The tool's whole input, as plain text.";
  if (const Field format = tool["format"]; format.find("type").string_or_empty() == "grammar")
    about += fmt::format(" It must follow this {} grammar:\n{}", format["syntax"].string(),
                         format["definition"].string());
  const Value input = object_value({{"type", text_value("string")}, {"description", text_value(about)}});
  chat.add_tool(name, tool["description"].value(),
                object_value({{"type", text_value("object")},
                              {"properties", object_value({{ClientTool::kCustomArgument, input}})},
                              {"required", Value::list({text_value(ClientTool::kCustomArgument)})}}),
                false);
}

void read_tools(const Field& list, std::string_view space, ChatBuilder& chat, ClientTools& tools) {
  for (const Field& tool : list.items()) {
    const std::string type(tool["type"].string());
    if (is_hosted(type)) continue;
    if (type == "namespace") {
      // Each of its tools gets a copy.
      tool["name"].require(tool["name"].string().size() <= Tool::kLongestName,
                           fmt::format("at most {} bytes", Tool::kLongestName));
      read_tools(tool["tools"], tool["name"].string(), chat, tools);
      continue;
    }
    if (type != "function" && type != "custom")
      tool["type"].refuse(fmt::format("is '{}', which is not supported", type));
    const std::string name = flat_name(space, tool["name"].string());
    tools[name] = {std::string(tool["name"].string()), std::string(space), type == "custom"};
    if (type == "custom") {
      add_custom_tool(tool, name, chat);
    } else {
      chat.add_tool(name, tool["description"].value(), tool["parameters"].value(),
                    tool["strict"].boolean_or(false));
    }
  }
}

List read_parts(const Field& content) {
  if (content.value().is_string()) return {ChatBuilder::text(content.string())};
  List parts;
  for (const Field& part : content.value().is_mapping() ? std::vector{content} : content.items()) {
    const Field text = part[part["type"].string_or_empty() == "refusal" ? "refusal" : "text"];
    if (text.is_absent()) {
      const std::string type(part["type"].string());
      parts.push_back(ChatBuilder::placeholder(type.substr(type.starts_with("input_") ? 6 : 0)));
    } else {
      parts.push_back(ChatBuilder::text(text.string()));
    }
  }
  return parts;
}

std::string read_text(const Field& content) {
  std::string text;
  for (const Value& part : read_parts(content)) text += part.member("text").as_string();
  return text;
}

void read_item(const Field& item, ChatBuilder& chat) {
  const std::string type(item["type"].is_absent() ? "message" : item["type"].string());
  if (type == "message") {
    if (item["role"].string() == "assistant") return chat.add_reply(read_text(item["content"]));
    chat.add_message(item["role"].string(), read_parts(item["content"]));
  } else if (type == "reasoning") {
    const std::string whole = read_text(item["content"]);
    chat.add_reasoning(whole.empty() ? read_text(item["summary"]) : whole);
  } else if (type == "function_call") {
    chat.add_call(item["call_id"].string(), flat_name(item), text_value(item["arguments"].string()));
  } else if (type == "custom_tool_call") {
    chat.add_call(item["call_id"].string(), flat_name(item),
                  object_value({{ClientTool::kCustomArgument, text_value(item["input"].string())}}));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    chat.add_result(item["call_id"].string(), read_parts(item["output"]));
  } else if (!is_hosted(type)) {
    item["type"].refuse(fmt::format("is '{}', which is not supported", type));
  }
}

void read_options(const Field& body, ChatBuilder& chat) {
  if (const Field choice = body["tool_choice"]; choice.value().is_mapping()) {
    chat.choose_tool(flat_name(choice));
  } else {
    chat.set("tool_choice", choice.value());
  }
  if (const Field format = body["text"].find("format");
      format.find("type").string_or_empty() == "json_schema") {
    chat.set_schema(format["schema"], format["strict"].boolean_or(true));
  } else {
    chat.set("response_format", format.value());
  }
  chat.set("reasoning_effort", body["reasoning"].find("effort").value());
  for (const char* key : {"parallel_tool_calls", "chat_template_kwargs"}) chat.set(key, body[key].value());
}

}  // namespace

Call read_response(const Field& body, const ServedModel& model) {
  for (const char* key : {"previous_response_id", "conversation", "background"}) {
    if (body[key].value().is_truthy())
      body[key].refuse("is not supported, since nothing is stored; send the whole 'input'");
  }
  Task task = read_settings(body, body["max_output_tokens"], body["stop"]);
  ChatBuilder chat;
  ClientTools tools;
  read_tools(body["tools"], "", chat, tools);
  read_options(body, chat);
  if (!body["instructions"].string_or_empty().empty())
    chat.add_message("system", read_parts(body["instructions"]));
  const Field input = body["input"];
  input.require(input.value().is_string() || input.value().is_list(), "a string or a list of items");
  if (input.value().is_string()) {
    chat.add_message("user", read_parts(input));
  } else {
    for (const Field& item : input.items()) read_item(item, chat);
  }
  // Codex probes with an empty input, which gets an empty response.
  if (input.value().is_truthy()) task.chat = chat.finish();
  return {std::move(task), make_response_writer(body, std::move(tools), model)};
}

}  // namespace sluice::server
