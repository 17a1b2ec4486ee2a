#include "session/dialects/chat_builder.h"

#include "chat/custom_tools.h"
#include "chat/stand_ins.h"
#include "output/answer_rule.h"

namespace sluice::session {
namespace {

using jinja::List;
using jinja::Value;

// An image has markers of its own around it.
Value separated(const List& parts) {
  List all;
  for (const Value& part : parts) {
    if (!is_image_url(part) && !part.member("text").is_truthy()) continue;
    if (!all.empty() && !is_image_url(all.back()) && !is_image_url(part)) all.push_back(text_part("\n\n"));
    all.push_back(part);
  }
  return Value::list(std::move(all));
}

}  // namespace

ChatBuilder::ChatBuilder(const Body& body) : given_(body) {
  for (const char* key : kAnswerFields) set(key, body[key].value());
  for (const char* key : {"chat_template_kwargs", "add_generation_prompt", "continue_final_message",
                          "thinking", "reasoning_effort"})
    set(key, body[key].value());
}

void ChatBuilder::add_message(std::string_view role, const List& parts) {
  end_reply();
  messages_.push_back(object_value({{"role", text_value(role)}, {"content", separated(parts)}}));
}

void ChatBuilder::add_result(std::string_view call_id, const List& parts) {
  // A truncated history may have lost the tool call, without which a chat format cannot render its result.
  if (!call_ids_.contains(call_id)) {
    List told = {text_part("A tool has returned:")};
    told.insert(told.end(), parts.begin(), parts.end());
    return add_injected_text(told);
  }
  end_reply();
  messages_.push_back(object_value(
      {{"role", text_value("tool")}, {"tool_call_id", text_value(call_id)}, {"content", separated(parts)}}));
}

void ChatBuilder::add_injected_text(const List& parts) {
  end_reply();
  const auto last = std::find_if(messages_.rbegin(), messages_.rend(),
                                 [](const Value& message) { return !is_system(message.as_mapping()); });
  add_message(last != messages_.rend() && has_role(last->as_mapping(), "tool") ? "system" : "user", parts);
}

void ChatBuilder::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  if (reply_ && reply_->calls.empty() && !reply_->text.empty()) end_reply();
  reply().reasoning += text;
}

void ChatBuilder::add_reply(std::string_view text) { reply().text += text; }

void ChatBuilder::add_call(std::string_view id, std::string_view name, const Value& arguments) {
  call_ids_.emplace(id);
  reply().calls.push_back(call_value(id, name, arguments));
}

ChatBuilder::PendingReply& ChatBuilder::reply() { return reply_ ? *reply_ : reply_.emplace(PendingReply{}); }

void ChatBuilder::end_reply() {
  if (!reply_) return;
  messages_.push_back(object_value(
      {{"role", text_value("assistant")},
       {"content", text_value(reply_->text)},
       {"reasoning_content", reply_->reasoning.empty() ? Value() : text_value(reply_->reasoning)},
       {"tool_calls", Value::list(std::move(reply_->calls))}}));
  reply_.reset();
}

Value ChatBuilder::function_tool(std::string_view name, const Field& tool, const Value& parameters) {
  const auto present = [](const Value& value) { return value.is_absent() ? Value() : value; };
  return object_value(
      {{"type", text_value("function")},
       {"function",
        object_value({{"name", text_value(name)},
                      {"description", present(tool["description"].value())},
                      {"parameters", present(parameters)},
                      {"strict", tool["strict"].boolean_or(false) ? Value::boolean(true) : Value()}})}});
}

Value ChatBuilder::named_tool(std::string_view name) {
  return object_value(
      {{"type", text_value("function")}, {"function", object_value({{"name", text_value(name)}})}});
}

void ChatBuilder::add_tool(const Value& tool, bool is_deferred) {
  const Field given(tool, "tools");
  const auto [place, is_new] =
      tool_places_.emplace(given[is_custom(given) ? "custom" : "function"]["name"].string(), tools_.size());
  if (!is_deferred) return tools_.push_back(tool);
  jinja::Mapping marked = tool.as_mapping();
  marked.set("defer_loading", Value::boolean(true));
  if (is_new) {
    tools_.push_back(Value::mapping(std::move(marked)));
  } else if (tools_[place->second].member("defer_loading").is_truthy()) {
    tools_[place->second] = Value::mapping(std::move(marked));
  }
}

Value ChatBuilder::declaration(const List& tools) {
  List functions;
  for (const Value& tool : tools) functions.push_back(as_function_tool({tool, "tools"}));
  return text_part(late_tools_text(functions));
}

void ChatBuilder::skip_hosted_tool(std::string_view type) {
  given_.note_ignored("hosted tool", type);
  hosted_tool_ = type;
}

void ChatBuilder::set_schema(const Field& schema, bool is_strict) {
  if (body_.find("response_format") != nullptr) schema.refuse("is not the request's only format");
  set("response_format",
      object_value({{"type", text_value("json_schema")},
                    {"json_schema", object_value({{"name", text_value("response")},
                                                  {"schema", Value::mapping(schema.object())},
                                                  {"strict", Value::boolean(is_strict)}})}}));
}

void ChatBuilder::set(std::string_view key, const Value& value) {
  if (!value.is_absent()) body_.set(key, value);
}

Value ChatBuilder::finish() {
  if (tools_.empty() && !hosted_tool_.empty())
    fail("'tools' has only the hosted tool '{}', which this server cannot run", hosted_tool_);
  end_reply();
  set("messages", Value::list(std::move(messages_)));
  set("tools", Value::list(std::move(tools_)));
  return Value::mapping(std::move(body_));
}

}  // namespace sluice::session
