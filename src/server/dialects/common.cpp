#include "server/dialects/common.h"

#include <ctime>

#include "text/chat/conversation.h"

namespace sluice::server {
namespace {

using jinja::List;
using jinja::Value;

constexpr std::size_t kMostStops = 64;
constexpr std::size_t kLongestStop = 1024;

std::optional<float> read_float(const Field& field, double least, double most) {
  return field.is_absent() ? std::nullopt : std::optional(static_cast<float>(field.number(least, most)));
}

std::optional<std::uint64_t> read_seed(const Field& seed) {
  if (seed.is_absent()) return std::nullopt;
  if (seed.value().kind() == Value::Kind::kLargeInteger) return seed.value().as_large_integer();
  seed.require(seed.value().kind() == Value::Kind::kInteger, "a whole number");
  // Clients of other local servers send -1 for none.
  return seed.value().as_integer() == -1 ? std::nullopt
                                         : std::optional<std::uint64_t>(seed.value().as_integer());
}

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

Task read_settings(const Field& body, const Field& max_tokens, const Field& stop) {
  Task task{.sampling = {.temperature = read_float(body["temperature"], 0, 100),
                         .top_k = {},
                         .top_p = read_float(body["top_p"], 0, 1),
                         .min_p = read_float(body["min_p"], 0, 1),
                         .repetition_penalty = read_float(body["repetition_penalty"], 0.01, 100),
                         .presence_penalty = read_float(body["presence_penalty"], -100, 100),
                         .frequency_penalty = read_float(body["frequency_penalty"], -100, 100),
                         .seed = read_seed(body["seed"])},
            .ignore_eos = body["ignore_eos"].boolean_or(false),
            .stream = body["stream"].boolean_or(false),
            .reports_progress = body["return_progress"].boolean_or(false)};
  if (!body["top_k"].is_absent())
    task.sampling.top_k = std::max<std::int64_t>(body["top_k"].whole_number(-1), 0);
  if (!max_tokens.is_absent()) task.max_tokens = max_tokens.whole_number(-1);  // which wraps to no limit
  for (const Field& each : stop.value().is_string() ? std::vector{stop} : stop.items()) {
    if (each.string().size() > kLongestStop || task.stop.size() == kMostStops)
      stop.refuse(fmt::format("may hold {} strings of {} bytes at most", kMostStops, kLongestStop));
    if (!each.string().empty()) task.stop.emplace_back(each.string());
  }
  return task;
}

std::vector<Token> read_tokens(const Field& list, std::size_t vocabulary) {
  list.require(list.value().is_list(), "a list of token ids");
  std::vector<Token> tokens;
  for (const Value& id : list.value().as_list()) {
    if (id.kind() != Value::Kind::kInteger || static_cast<std::size_t>(id.as_integer()) >= vocabulary)
      fail("'{}[{}]' must be a token id from 0 to {}", list.path(), tokens.size(), vocabulary - 1);
    tokens.push_back(static_cast<Token>(id.as_integer()));
  }
  return tokens;
}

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

std::string data_event(const JsonText& data) { return "data: " + data.str() + "\n\n"; }

std::string typed_event(std::string_view type, JsonText::Members members, JsonText::Members more) {
  return fmt::format("event: {}\n", type) + data_event(object({{"type", type}}).with(members).with(more));
}

std::int64_t unix_time() { return std::time(nullptr); }

JsonText timings(const Outcome& outcome) {
  const Reply& reply = outcome.first;
  return object({{"queue_s", reply.queue_seconds},
                 {"prefill_s", reply.prefill_seconds},
                 {"decode_s", reply.decode_seconds},
                 {"cache_tier", name_of(reply.reuse.tier)},
                 {"first_difference", reply.reuse.matched}});
}

JsonText progress(const Prefill& prefill) {
  return object({{"done", prefill.done}, {"total", prefill.total}});
}

JsonText openai_error(const Refusal& refusal) {
  const char* type = refusal.status() >= 500 ? "server_error" : "invalid_request_error";
  return object(
      {{"error",
        object(
            {{"message", refusal.what()}, {"type", type}, {"param", nullptr}, {"code", refusal.code()}})}});
}

}  // namespace sluice::server
