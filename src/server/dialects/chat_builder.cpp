#include "server/dialects/chat_builder.h"

#include "text/chat/conversation.h"

namespace sluice::server {
namespace {

using jinja::List;
using jinja::Value;

Value separated(const List& parts) {
  List all;
  for (const Value& part : parts) {
    if (!part.member("text").is_truthy()) continue;
    if (!all.empty()) all.push_back(ChatBuilder::text("\n\n"));
    all.push_back(part);
  }
  return Value::list(std::move(all));
}

}  // namespace

Value ChatBuilder::text(std::string_view text, const Value& cache_control) {
  return object_value(
      {{"type", text_value("text")}, {"text", text_value(text)}, {"cache_control", cache_control}});
}

Value ChatBuilder::placeholder(std::string_view kind) {
  return text(fmt::format("[{} left out: this model reads only text]", kind));
}

void ChatBuilder::add_message(std::string_view role, const List& parts) {
  end_reply();
  messages_.push_back(object_value({{"role", text_value(role)}, {"content", separated(parts)}}));
}

void ChatBuilder::add_result(std::string_view call_id, const List& parts) {
  end_reply();
  messages_.push_back(object_value(
      {{"role", text_value("tool")}, {"tool_call_id", text_value(call_id)}, {"content", separated(parts)}}));
}

void ChatBuilder::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  if (reply_ && reply_->calls.empty() && !reply_->text.empty()) end_reply();
  reply().reasoning += text;
}

void ChatBuilder::add_reply(std::string_view text) { reply().text += text; }

void ChatBuilder::add_call(std::string_view id, std::string_view name, const Value& arguments) {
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

void ChatBuilder::add_tool(std::string_view name, const Value& description, const Value& parameters,
                           bool is_strict) {
  const auto present = [](const Value& value) { return value.is_absent() ? Value() : value; };
  tools_.push_back(
      object_value({{"type", text_value("function")},
                    {"function", object_value({{"name", text_value(name)},
                                               {"description", present(description)},
                                               {"parameters", present(parameters)},
                                               {"strict", is_strict ? Value::boolean(true) : Value()}})}}));
}

void ChatBuilder::choose_tool(std::string_view name) {
  set("tool_choice", object_value({{"type", text_value("function")},
                                   {"function", object_value({{"name", text_value(name)}})}}));
}

void ChatBuilder::set_schema(const Field& schema, bool is_strict) {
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
  end_reply();
  set("messages", Value::list(std::move(messages_)));
  set("tools", Value::list(std::move(tools_)));
  return Value::mapping(std::move(body_));
}

}  // namespace sluice::server
