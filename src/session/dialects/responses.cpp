// Parses requests of OpenAI's Responses API.
#include <algorithm>
#include <array>

#include "base/unicode.h"
#include "chat/custom_tools.h"
#include "jinja/json_value.h"
#include "output/reply_rules.h"
#include "session/dialects/chat_builder.h"
#include "session/dialects/response_input.h"
#include "session/dialects/settings.h"
#include "session/dialects/writers.h"

namespace sluice::session {
namespace {

using jinja::List;
using jinja::Value;

constexpr const char* kToolSearch = "tool_search";
constexpr std::string_view kSummaryRequest =
    "This conversation is about to be replaced by a summary, from which you will go on. Write that summary "
    "now, and call no "
    "tool. Say what the user wants, what has been done and found, and what is left to do. Keep the paths, "
    "names, commands "
    "and errors that you will need.";

// Whether this is a hosted tool, which OpenAI would run itself. The types of its items in a history have the
// same prefix.
bool is_hosted(const Field& given) {
  constexpr std::array kHosted = {"web_search", "image_generation", "file_search", "code_interpreter", "mcp"};
  const std::string type(given["type"].string());
  if (type == kToolSearch) return given["execution"].string_or_empty() != "client";
  return std::ranges::any_of(kHosted, [&](const char* hosted) { return type.starts_with(hosted); });
}

std::string flat_name(std::string_view space, std::string_view name) {
  if (space == "functions") return std::string(name);  // OpenAI's name for no namespace
  return fmt::format("{}{}{}", space, space.empty() || space.ends_with("__") ? "" : "__", name);
}

std::string flat_name(const Field& item) {
  if (item["type"].string_or_empty().starts_with(kToolSearch)) return kToolSearch;
  return flat_name(item["namespace"].string_or_empty(), item["name"].string());
}

Value custom_tool(std::string_view name, const Field& tool) {
  const Field given = tool["format"];
  const bool has_grammar = given.find("type").string_or_empty() == "grammar";
  const Value format =
      has_grammar ? object_value({{"type", text_value("grammar")}, {"grammar", given.value()}}) : Value();
  const Value description = tool["description"].is_absent() ? Value() : tool["description"].value();
  return object_value(
      {{"type", text_value("custom")},
       {"custom",
        object_value({{"name", text_value(name)}, {"description", description}, {"format", format}})}});
}

Value read_image(const Field& part) {
  if (!part["file_id"].is_absent())
    part["file_id"].refuse("is not supported, since no file is stored; send 'image_url'");
  part["image_url"].string();
  part["detail"].allow_string();
  return image_url_part(part["image_url"].value(), part.path(), part["detail"].value());
}

List read_parts(const Field& content, bool sees_images = false) {
  if (content.value().is_string()) return {text_part(content.string())};
  List parts;
  for (const Field& part : content.value().is_mapping() ? std::vector{content} : content.items()) {
    // What Codex passes on as encrypted is what this model wrote, and so is plain text.
    const std::string named(part["type"].string_or_empty());
    const Field text = part[named == "refusal" || named == "encrypted_content" ? named.c_str() : "text"];
    if (named == "input_image" && sees_images) {
      parts.push_back(read_image(part));
    } else if (text.is_absent()) {
      const std::string type(part["type"].string());
      parts.push_back(placeholder_part(type.substr(type.starts_with("input_") ? 6 : 0)));
    } else {
      parts.push_back(text_part(text.string()));
    }
  }
  return parts;
}

std::string read_text(const Field& content) {
  return std::string(joined_text(Value::list(read_parts(content))).as_string());
}

class ResponsesReader {
 public:
  ResponsesReader(const Body& body, bool sees_images) : body_(body), chat_(body), sees_images_(sees_images) {}

  // Returns an undefined value for the empty input with which Codex probes. That request gets an empty
  // response.
  Value read(const ResponseInput& input) {
    const std::vector<Field> tools = body_["tools"].items();
    can_defer_ = std::ranges::any_of(
        tools, [](const Field& tool) { return tool["type"].string() == kToolSearch && !is_hosted(tool); });
    read_tools(body_["tools"], "", false);
    read_options();
    if (!body_["instructions"].string_or_empty().empty())
      chat_.add_message("system", read_parts(body_["instructions"]));
    for (const Field& item : input.earlier) read_item(item);
    for (const Field& item : input.own) read_item(item);
    return input.earlier.empty() && input.own.empty() ? Value() : chat_.finish();
  }

  ClientTools take_tools() { return std::move(tools_); }
  bool is_compaction() const { return is_compaction_; }

 private:
  // Returns the tools in the chat-completions format. With `are_late`, they are left out of the prompt's
  // start.
  List read_tools(const Field& list, std::string_view space, bool are_late) {
    List all;
    for (const Field& tool : list.items()) {
      const std::string type(tool["type"].string());
      if (is_hosted(tool)) {
        chat_.skip_hosted_tool(type);
      } else if (type == "namespace") {
        // The namespace's name is copied into each of its tools, so its length is limited.
        tool["name"].require(tool["name"].string().size() <= Tool::kLongestName,
                             fmt::format("at most {} bytes", Tool::kLongestName));
        std::ranges::move(read_tools(tool["tools"], tool["name"].string(), are_late),
                          std::back_inserter(all));
      } else {
        all.push_back(read_tool(tool, space));
        chat_.add_tool(all.back(), are_late || (can_defer_ && tool["defer_loading"].boolean_or(false)));
      }
    }
    return all;
  }

  Value read_tool(const Field& tool, std::string_view space) {
    const std::string type(tool["type"].string());
    if (type == kToolSearch) {
      tools_[kToolSearch] = {kToolSearch, "", ClientTool::Kind::kSearch};
      return ChatBuilder::function_tool(kToolSearch, tool, tool["parameters"].value());
    }
    if (type != "function" && type != "custom")
      tool["type"].refuse(fmt::format("is '{}', which is not supported", type));
    const std::string name = flat_name(space, tool["name"].string());
    tools_[name] = {std::string(tool["name"].string()), std::string(space),
                    is_custom(tool) ? ClientTool::Kind::kCustom : ClientTool::Kind::kFunction};
    return is_custom(tool) ? custom_tool(name, tool)
                           : ChatBuilder::function_tool(name, tool, tool["parameters"].value());
  }

  void read_item(const Field& item) {
    const std::string type = item_type(item);
    if (type == "message") {
      const std::string role = ascii_lower(item["role"].string());
      have_turns_begun_ = have_turns_begun_ || (role != "system" && role != "developer");
      if (role == "assistant") return chat_.add_reply(read_text(item["content"]));
      return chat_.add_message(item["role"].string(), read_parts(item["content"], sees_images_));
    }
    if (type == "additional_tools") {
      const bool are_late = have_turns_begun_ && !tools_.empty();
      const List tools = read_tools(item["tools"], "", are_late);
      if (are_late && !tools.empty()) chat_.add_message("system", {ChatBuilder::declaration(tools)});
      return;
    }
    have_turns_begun_ = true;
    if (type == "agent_message") {
      List parts = read_parts(item["content"], sees_images_);
      parts.insert(parts.begin(),
                   text_part(fmt::format("Message from the agent {}:", item["author"].string())));
      chat_.add_injected_text(parts);
    } else if (type == "compaction_trigger") {
      // The tools stay in the prompt, so that all of the history is reused.
      chat_.add_message("system", {text_part(kSummaryRequest)});
      chat_.set("tool_choice", text_value("none"));
      is_compaction_ = true;
    } else if (type == "compaction" && item["encrypted_content"].string().starts_with(kSummaryLabel)) {
      chat_.add_message("user",
                        {text_part("The earlier conversation was replaced by this summary, which you wrote:"),
                         text_part(item["encrypted_content"].string().substr(kSummaryLabel.size()))});
    } else if (type == "item_reference" || type == "compaction") {
      body_.note_ignored("input item", type);
      chat_.add_message("system", {text_part("[an earlier item left out: this server cannot read it]")});
    } else {
      read_step(type, item);
    }
  }

  // Reads an item of the model's reasoning, a tool call, or a tool result.
  void read_step(std::string_view type, const Field& item) {
    if (type == "reasoning") {
      const std::string whole = read_text(item["content"]);
      chat_.add_reasoning(whole.empty() ? read_text(item["summary"]) : whole);
    } else if (type == "function_call") {
      chat_.add_call(item["call_id"].string(), flat_name(item), text_value(item["arguments"].string()));
    } else if (type == "custom_tool_call") {
      chat_.add_call(item["call_id"].string(), flat_name(item),
                     object_value({{kCustomArgument, text_value(item["input"].string())}}));
    } else if (type == "tool_search_call") {
      chat_.add_call(item["call_id"].string_or_empty(), kToolSearch, item["arguments"].value());
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      chat_.add_result(item["call_id"].string_or_empty(), read_parts(item["output"], sees_images_));
    } else if (type == "tool_search_output") {
      const List found = read_tools(item["tools"], "", true);
      chat_.add_result(item["call_id"].string_or_empty(),
                       {found.empty() ? text_part("No tool was found.") : ChatBuilder::declaration(found)});
    } else if (!is_hosted(item)) {
      item["type"].refuse(fmt::format("is '{}', which is not supported", type));
    }
  }

  static Value read_choice(const Field& choice) {
    if (!choice.value().is_mapping()) return choice.value();
    if (choice["type"].string() != "allowed_tools") {
      if (is_hosted(choice)) choice.refuse("names a hosted tool, which this server cannot run");
      return ChatBuilder::named_tool(flat_name(choice));
    }
    List allowed;
    for (const Field& tool : choice["tools"].items()) {
      if (tool["type"].string() == kToolSearch || !is_hosted(tool))
        allowed.push_back(ChatBuilder::named_tool(flat_name(tool)));
    }
    return object_value({{"type", text_value("allowed_tools")},
                         {"allowed_tools", object_value({{"mode", choice["mode"].value()},
                                                         {"tools", Value::list(std::move(allowed))}})}});
  }

  void read_options() {
    chat_.set("tool_choice", read_choice(body_["tool_choice"]));
    chat_.set("parallel_tool_calls", body_["parallel_tool_calls"].value());
    if (const Field format = body_["text"].find("format");
        format.find("type").string_or_empty() == "json_schema") {
      chat_.set_schema(format["schema"], format["strict"].boolean_or(true));
    } else {
      chat_.set("response_format", format.value());
    }
    chat_.set("verbosity", body_["text"].find("verbosity").value());
    chat_.set("reasoning_effort", body_["reasoning"].find("effort").value());
    for (const Field& extra : body_["include"].items()) {
      if (extra.string().ends_with("logprobs"))
        extra.refuse("is not supported; chat completions have log-probabilities");
    }
  }

  const Body& body_;
  ChatBuilder chat_;
  bool sees_images_;
  ClientTools tools_;
  bool can_defer_ = false;  // whether the client has a tool search that can load deferred tools
  bool have_turns_begun_ = false;
  bool is_compaction_ = false;
};

// A summary replaces its conversation, and so starts a new one.
KeepResponse keeper(const Body& body, const ResponseInput& input, bool is_compaction, ResponseStore& store) {
  if (!body["store"].boolean_or(true)) return {};
  List items;
  if (!is_compaction) std::ranges::transform(input.own, std::back_inserter(items), &Field::value);
  const std::string previous_id(is_compaction ? "" : body["previous_response_id"].string_or_empty());
  return [&store, previous_id, own = Value::list(std::move(items))](std::string id, std::string output) {
    // A summary that failed has no item, and must not pass for an empty conversation.
    if (own.as_list().empty() && output == "[]") return false;
    return store.add({std::move(id), previous_id, compact_json(own), std::move(output)});
  };
}

}  // namespace

ParsedRequest read_response(const Body& body, const ServedModel& model, ResponseStore& store,
                            const MemoryCharge& charge) {
  for (const char* key : {"conversation", "background"}) {
    if (body[key].value().is_truthy()) body[key].refuse("is not supported");
  }
  GenerationParams params = read_settings(body, "max_output_tokens", model);
  const ResponseInput input = read_response_input(body, store, charge);
  ResponsesReader reader(body, model.images != nullptr);
  params.chat = reader.read(input);
  params.reasoning_budget = read_reasoning_budget(body);
  const bool is_compaction = reader.is_compaction();
  return {std::move(params), make_response_writer(body, reader.take_tools(), is_compaction,
                                                  keeper(body, input, is_compaction, store), model)};
}

}  // namespace sluice::session
