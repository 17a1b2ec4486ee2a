// Anthropic's Messages.
#include <algorithm>
#include <array>

#include "server/dialects/common.h"
#include "text/chat/conversation.h"

namespace sluice::server {
namespace {

using jinja::List;
using jinja::Value;
using Kind = Block::Kind;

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
  if (body["messages"].items().empty()) body["messages"].refuse("is empty");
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

JsonText error_detail(const Refusal& refusal) {
  const char* type = refusal.status() >= 500 ? "api_error" : "invalid_request_error";
  for (const auto& [status, known] : {std::pair{401U, "authentication_error"},
                                      {403U, "permission_error"},
                                      {404U, "not_found_error"},
                                      {413U, "request_too_large"},
                                      {503U, "overloaded_error"}}) {
    if (refusal.status() == status) type = known;
  }
  return object({{"type", type}, {"message", refusal.what()}});
}

class MessageWriter final : public Writer {
 public:
  explicit MessageWriter(const ServedModel& model) : model_(model) {}

  JsonText whole(const Outcome& outcome) override {
    std::vector<JsonText> blocks;
    for (const Block& block : outcome.choices[0].blocks) blocks.push_back(content(block));
    return message(ending(outcome.choices[0]), JsonText::array(blocks), outcome.usage)
        .with({{"timings", timings(outcome)}});
  }

  // How much is cached is not known yet. The last usage replaces this one.
  std::string begin(std::size_t prompt_tokens) override {
    const JsonText no_ending = object({{"stop_reason", nullptr}, {"stop_sequence", nullptr}});
    return typed_event("message_start",
                       {{"message", message(no_ending, JsonText::array({}), {.prompt = prompt_tokens})}});
  }

  std::string heartbeat(const Prefill& /*prefill*/) override { return typed_event("ping", {}); }

  std::string open(std::size_t /*choice*/, const Block& block) override {
    return typed_event("content_block_start", {{"index", index_}, {"content_block", content(block)}});
  }

  std::string grow(std::size_t /*choice*/, const Block& block, std::string_view more) override {
    if (block.kind == Kind::kCall) return delta("input_json_delta", "partial_json", more);
    return block.kind == Kind::kText ? delta("text_delta", "text", more)
                                     : delta("thinking_delta", "thinking", more);
  }

  std::string close(std::size_t /*choice*/, const Block& block) override {
    const std::string signature =
        block.kind == Kind::kReasoning ? delta("signature_delta", "signature", kSignature) : "";
    return signature + typed_event("content_block_stop", {{"index", index_++}});
  }

  std::string end(const Outcome& outcome) override {
    return typed_event("message_delta", {{"delta", ending(outcome.choices[0])},
                                         {"usage", usage_of(outcome.usage)},
                                         {"timings", timings(outcome)}}) +
           typed_event("message_stop", {});
  }

  std::string abort(const Refusal& refusal) override {
    return typed_event("error", {{"error", error_detail(refusal)}});
  }

 private:
  // Nothing is signed or checked, but some clients drop thinking whose signature is empty.
  static constexpr std::string_view kSignature = "unsigned";

  static JsonText content(const Block& block) {
    if (block.kind == Kind::kText) return object({{"type", "text"}, {"text", block.text}});
    if (block.kind == Kind::kReasoning)
      return object({{"type", "thinking"},
                     {"thinking", block.text},
                     {"signature", block.text.empty() ? "" : kSignature}});
    return object({{"type", "tool_use"},
                   {"id", block.id},
                   {"name", block.name},
                   {"input", JsonText::raw(compact_json(parse_arguments(block.text)))}});
  }

  static JsonText ending(const Choice& choice) {
    // In the order of Choice::Finish.
    constexpr std::array kReasons = {"end_turn", "stop_sequence", "tool_use", "max_tokens",
                                     "model_context_window_exceeded"};
    return object(
        {{"stop_reason", kReasons.at(static_cast<std::size_t>(choice.finish))},
         {"stop_sequence", null_unless(choice.finish == Choice::Finish::kStopString, choice.stop_string)}});
  }

  static JsonText usage_of(const Usage& usage) {
    return object({{"input_tokens", usage.prompt - usage.cached},
                   {"cache_creation_input_tokens", 0},
                   {"cache_read_input_tokens", usage.cached},
                   {"output_tokens", usage.generated}});
  }

  JsonText message(const JsonText& stop, const JsonText& blocks, const Usage& usage) const {
    return stop.with({{"id", id_},
                      {"type", "message"},
                      {"role", "assistant"},
                      {"model", model_.name},
                      {"content", blocks},
                      {"usage", usage_of(usage)}});
  }

  std::string delta(const char* type, const char* key, std::string_view more) const {
    return typed_event("content_block_delta",
                       {{"index", index_}, {"delta", object({{"type", type}, {key, more}})}});
  }

  const ServedModel& model_;
  std::string id_ = new_id("msg_");
  std::size_t index_ = 0;  // of the open block
};

}  // namespace

Call read_message(const Field& body, const ServedModel& model) {
  Task task = read_settings(body, body["max_tokens"], body["stop_sequences"]);
  task.chat = read_chat(body);
  task.call_id_prefix = "toolu_";
  task.sends_arguments_as_object = true;
  return {std::move(task), std::make_unique<MessageWriter>(model)};
}

JsonText anthropic_error(const Refusal& refusal) {
  return object({{"type", "error"}, {"error", error_detail(refusal)}});
}

}  // namespace sluice::server
