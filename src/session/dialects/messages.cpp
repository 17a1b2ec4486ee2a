// Parses requests of Anthropic's Messages API.
#include <algorithm>

#include "base/unicode.h"
#include "jinja/json_value.h"
#include "session/dialects/chat_builder.h"
#include "session/dialects/settings.h"
#include "session/dialects/writers.h"

namespace sluice::session {
namespace {

using jinja::List;
using jinja::Value;

std::vector<Field> blocks_of(const Field& content) {
  if (content.value().is_string()) return {{text_part(content.string()), content.path()}};
  content.require(content.is_absent() || content.value().is_list(), "a string or a list of blocks");
  return content.items();
}

// The client would run these tools, but only Anthropic's models know their schemas.
bool is_predefined(std::string_view type) {
  return std::ranges::any_of(std::array{"bash_", "text_editor_", "computer_", "memory_"},
                             [&](const char* stem) { return type.starts_with(stem); });
}

// Claude Code asks for all thinking to be kept, which is what happens to the blocks that it sends.
void check_context_management(const Field& management) {
  for (const Field& edit : management.find("edits").items()) {
    const bool keeps_all =
        edit["type"].string().starts_with("clear_thinking") && !edit["keep"].is_absent() &&
        (edit["keep"].value().is_string() ? edit["keep"] : edit["keep"]["type"]).string() == "all";
    if (!keeps_all) edit.refuse("is not supported, since the server never edits a history");
  }
}

class MessagesReader {
 public:
  MessagesReader(const Body& body, bool sees_images) : body_(body), chat_(body), sees_images_(sees_images) {}

  Value read() && {
    read_tools();
    read_choice(body_["tool_choice"]);
    if (const List system = read_blocks(body_["system"]); std::ranges::any_of(
            system, [](const Value& part) { return part.member("text").is_truthy() || is_image_url(part); }))
      chat_.add_message("system", system);
    const Field messages = body_["messages"];
    messages.require(messages.value().is_list(), "a list");
    if (!messages.value().is_truthy()) messages.refuse("is empty");
    for (const Field& message : messages.items()) read_turn(message);

    const bool thinks = !body_["thinking"].is_absent() && body_["thinking"]["type"].string() != "disabled";
    chat_.set("thinking", object_value({{"type", text_value(thinks ? "enabled" : "disabled")}}));
    chat_.set("reasoning_effort", body_["output_config"].find("effort").value());
    for (const Field& format : {body_["output_format"], body_["output_config"].find("format")}) {
      if (!format.is_absent()) chat_.set_schema(format["schema"], true);
    }
    check_context_management(body_["context_management"]);
    return chat_.finish();
  }

 private:
  void read_tools() {
    const std::vector<Field> tools = body_["tools"].items();
    // Only a tool that the client runs can load a deferred one here.
    const auto is_hosted_search = [](const Field& tool) {
      return tool["type"].string_or_empty().starts_with("tool_search_tool");
    };
    const auto is_at_hand = [](const Field& tool) {
      return !tool["input_schema"].is_absent() && !tool["defer_loading"].boolean_or(false);
    };
    const bool can_defer =
        std::ranges::any_of(tools, is_at_hand) && std::ranges::none_of(tools, is_hosted_search);
    for (const Field& tool : tools) {
      if (const Field type = tool["type"];
          !type.is_absent() && type.string() != "custom" && tool["input_schema"].is_absent()) {
        if (is_predefined(type.string()))
          type.refuse(fmt::format("is '{}', which needs an 'input_schema' here", type.string()));
        chat_.skip_hosted_tool(type.string());
        continue;
      }
      const Value function = ChatBuilder::function_tool(tool["name"].string(), tool,
                                                        Value::mapping(tool["input_schema"].object()));
      const bool is_deferred = can_defer && tool["defer_loading"].boolean_or(false);
      chat_.add_tool(function, is_deferred);
      if (is_deferred) undeclared_.emplace(tool["name"].string(), function);
    }
  }

  void read_choice(const Field& choice) {
    if (choice.is_absent()) return;
    if (const std::string type(choice["type"].string()); type == "tool") {
      chat_.set("tool_choice", ChatBuilder::named_tool(choice["name"].string()));
    } else if (type == "any" || type == "auto" || type == "none") {
      chat_.set("tool_choice", text_value(type == "any" ? "required" : type));
    } else {
      choice["type"].refuse("must be auto, any, tool or none");
    }
    chat_.set("parallel_tool_calls", Value::boolean(!choice["disable_parallel_tool_use"].boolean_or(false)));
  }

  void read_turn(const Field& message) {
    if (const std::string role = ascii_lower(message["role"].string()); role == "user") {
      read_user_turn(message["content"]);
    } else if (role == "assistant") {
      read_reply(message["content"]);
    } else if (role == "system") {
      chat_.add_message("system", read_blocks(message["content"]));
    } else {
      message["role"].refuse("must be user, assistant or system");
    }
  }

  // Tool results must follow their calls directly, so the user's own words come after them.
  void read_user_turn(const Field& content) {
    List parts;
    bool has_results = false;
    for (const Field& block : blocks_of(content)) {
      if (block["type"].string() != "tool_result") {
        add_part(block, parts);
        continue;
      }
      List result = read_blocks(block["content"]);
      if (block["is_error"].boolean_or(false)) result.insert(result.begin(), text_part("The tool failed."));
      chat_.add_result(block["tool_use_id"].string(), result);
      has_results = true;
    }
    const auto is_reminder = [](const Value& part) {
      return Field(part, "")["text"].string_or_empty().starts_with("<system-reminder>");
    };
    if (!has_results || !std::ranges::all_of(parts, is_reminder)) return chat_.add_message("user", parts);
    if (!parts.empty()) chat_.add_injected_text(parts);
  }

  // Other blocks, such as redacted thinking, hold nothing that this model wrote.
  void read_reply(const Field& content) {
    chat_.add_reply("");
    for (const Field& block : blocks_of(content)) {
      const std::string type(block["type"].string());
      if (type == "text") chat_.add_reply(block["text"].string());
      if (type == "thinking") chat_.add_reasoning(block["thinking"].string_or_empty());
      if (type == "tool_use")
        chat_.add_call(block["id"].string(), block["name"].string(), Value::mapping(block["input"].object()));
    }
  }

  List read_blocks(const Field& content) {
    List parts;
    for (const Field& block : blocks_of(content)) add_part(block, parts);
    return parts;
  }

  void add_part(const Field& block, List& parts) {
    const std::string type(block["type"].string());
    if (type == "text") {
      parts.push_back(text_part(block["text"].string(), block["cache_control"].value()));
    } else if (type == "image" && sees_images_) {
      const Field source = block["source"];
      if (source["type"].string() != "base64")
        source["type"].refuse("must be base64: Sluice fetches no URL and stores no file");
      source["data"].string();
      parts.push_back(image_url_part(source["data"].value(), block.path()));
    } else if (type == "tool_reference") {
      parts.push_back(declaration_of(block["tool_name"].string()));
    } else if (type == "document" && block["source"]["type"].string() == "text") {
      parts.push_back(text_part(block["source"]["data"].string()));
    } else if (type == "search_result") {
      for (const Value& part : read_blocks(block["content"])) parts.push_back(part);
    } else {
      parts.push_back(placeholder_part(type));
    }
  }

  // A deferred tool is declared where it is first referred to, so the prompt before that stays as it was.
  Value declaration_of(std::string_view name) {
    const auto found = undeclared_.find(name);
    if (found == undeclared_.end()) return text_part(fmt::format("The tool {} is available.", name));
    return ChatBuilder::declaration({undeclared_.extract(found).mapped()});
  }

  const Body& body_;
  ChatBuilder chat_;
  bool sees_images_;
  std::map<std::string, Value, std::less<>> undeclared_;  // deferred tools, by name
};

}  // namespace

ParsedRequest read_message(const Body& body, const ServedModel& model) {
  GenerationParams params = read_settings(body, "max_tokens", model);
  params.chat = MessagesReader(body, model.images != nullptr).read();
  params.reasoning_budget = read_reasoning_budget(body);
  params.call_id_prefix = "toolu_";
  params.sends_arguments_as_object = true;
  return {std::move(params), make_message_writer(model)};
}

}  // namespace sluice::session
