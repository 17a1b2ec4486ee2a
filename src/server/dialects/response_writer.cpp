#include "server/dialects/events.h"
#include "server/dialects/writers.h"

namespace sluice::server {
namespace {

using jinja::Value;
using Kind = Block::Kind;

// Whatever the model called the one string, or else all that it wrote.
std::string custom_input(const std::string& arguments) {
  const Value given = try_parse_value(arguments).value_or(Value());
  Value input = given.member(ClientTool::kCustomArgument);
  if (given.is_mapping() && given.as_mapping().size() == 1) input = given.as_mapping().entries()[0].second;
  return input.is_string() ? std::string(input.as_string()) : arguments;
}

JsonText with_settings(const JsonText& response, const Field& body) {
  const auto given = [&](const char* key, const char* usual) {
    return JsonText::raw(body[key].is_absent() ? usual : compact_json(body[key].value()));
  };
  return response.with({{"tools", given("tools", "[]")},
                        {"tool_choice", given("tool_choice", "\"auto\"")},
                        {"parallel_tool_calls", given("parallel_tool_calls", "true")},
                        {"metadata", given("metadata", "{}")},
                        {"store", false}});
}

class ResponseWriter final : public Writer {
 public:
  ResponseWriter(const Field& body, ClientTools tools, const ServedModel& model)
      : tools_(std::move(tools)),
        identity_(object({{"id", "resp_" + id_},
                          {"object", "response"},
                          {"created_at", unix_time()},
                          {"model", model.name}})),
        described_(with_settings(identity_, body)) {}

  JsonText whole(const Outcome& outcome) override {
    std::vector<JsonText> items;
    for (const Choice& choice : outcome.choices) {
      for (const Block& block : choice.blocks) items.push_back(item(items.size(), block, true));
    }
    const Usage& usage = outcome.usage;
    return described_.with(
        {{"status", is_cut(outcome) ? "incomplete" : "completed"},
         {"error", nullptr},
         {"incomplete_details", null_unless(is_cut(outcome), object({{"reason", "max_output_tokens"}}))},
         {"output", JsonText::array(items)},
         {"usage", object({{"input_tokens", usage.prompt},
                           {"input_tokens_details", object({{"cached_tokens", usage.cached}})},
                           {"output_tokens", usage.generated},
                           {"output_tokens_details", object({{"reasoning_tokens", usage.reasoning}})},
                           {"total_tokens", usage.prompt + usage.generated}})},
         {"timings", timings(outcome)}});
  }

  std::string begin(std::size_t /*prompt_tokens*/) override {
    const std::string created =
        event("response.created", {{"response", unfinished(described_, "in_progress")}});
    return created + heartbeat({});
  }

  std::string heartbeat(const Prefill& /*prefill*/) override {
    return event("response.in_progress", {{"response", unfinished(identity_, "in_progress")}});
  }

  std::string open(std::size_t /*choice*/, const Block& block) override {
    std::string events =
        event("response.output_item.added", {{"output_index", index_}, {"item", item(index_, block, false)}});
    if (block.kind != Kind::kCall)
      events += inner_event("response.content_part.added", block, "part", part(block));
    return events;
  }

  // A custom tool's input is known only once its JSON is whole.
  std::string grow(std::size_t /*choice*/, const Block& block, std::string_view more) override {
    return is_custom(block) ? "" : inner_event(stem(block) + ".delta", block, "delta", more);
  }

  // A client runs every call that is done, so one that is cut never is.
  std::string close(std::size_t /*choice*/, const Block& block) override {
    if (block.is_cut) return "";
    std::string events;
    if (is_custom(block)) {
      events += inner_event(stem(block) + ".delta", block, "delta", custom_input(block.text));
      events += inner_event(stem(block) + ".done", block, "input", custom_input(block.text));
    } else {
      events += inner_event(stem(block) + ".done", block, block.kind == Kind::kCall ? "arguments" : "text",
                            block.text);
    }
    if (block.kind != Kind::kCall)
      events += inner_event("response.content_part.done", block, "part", part(block));
    events +=
        event("response.output_item.done", {{"output_index", index_}, {"item", item(index_, block, true)}});
    ++index_;
    return events;
  }

  std::string end(const Outcome& outcome) override {
    return event(is_cut(outcome) ? "response.incomplete" : "response.completed",
                 {{"response", whole(outcome)}});
  }

  std::string abort(const Refusal& refusal) override {
    const JsonText error = object({{"code", refusal.code()}, {"message", refusal.what()}});
    return event("response.failed",
                 {{"response", unfinished(described_, "failed").with({{"error", error}})}});
  }

  // Codex recognises it only there.
  bool streams(const Refusal& refusal) const override { return refusal.code() == Refusal::kTooLong; }

 private:
  static bool is_cut(const Outcome& outcome) {
    return !outcome.choices.empty() && outcome.choices[0].is_cut();
  }

  static JsonText unfinished(const JsonText& response, const char* status) {
    return response.with({{"status", status}, {"output", JsonText::array({})}});
  }

  static JsonText part(const Block& block) {
    if (block.kind == Kind::kReasoning) return object({{"type", "reasoning_text"}, {"text", block.text}});
    return object({{"type", "output_text"}, {"text", block.text}, {"annotations", JsonText::array({})}});
  }

  ClientTool tool_of(const Block& block) const {
    const auto found = tools_.find(block.name);
    return found != tools_.end() ? found->second : ClientTool{block.name, ""};
  }

  bool is_custom(const Block& block) const { return block.kind == Kind::kCall && tool_of(block).is_custom; }

  std::string stem(const Block& block) const {
    if (block.kind != Kind::kCall)
      return block.kind == Kind::kText ? "response.output_text" : "response.reasoning_text";
    return is_custom(block) ? "response.custom_tool_call_input" : "response.function_call_arguments";
  }

  std::string item_id(std::size_t index, const Block& block) const {
    const char* call = is_custom(block) ? "ctc" : "fc";
    return fmt::format("{}_{}{:02}",
                       block.kind == Kind::kCall   ? call
                       : block.kind == Kind::kText ? "msg"
                                                   : "rs",
                       id_, index);
  }

  JsonText item(std::size_t index, const Block& block, bool is_done) const {
    const JsonText common =
        object({{"id", item_id(index, block)}, {"status", is_done ? "completed" : "in_progress"}});
    const JsonText content = is_done ? JsonText::array({part(block)}) : JsonText::array({});
    if (block.kind == Kind::kText)
      return common.with({{"type", "message"}, {"role", "assistant"}, {"content", content}});
    if (block.kind == Kind::kReasoning)
      return common.with({{"type", "reasoning"}, {"summary", JsonText::array({})}, {"content", content}});
    const ClientTool tool = tool_of(block);
    return common.with(
        {{"type", tool.is_custom ? "custom_tool_call" : "function_call"},
         {"call_id", block.id},
         {"name", tool.name},
         {"namespace", only_if(!tool.space.empty(), tool.space)},
         {tool.is_custom ? "input" : "arguments", tool.is_custom ? custom_input(block.text) : block.text}});
  }

  std::string event(std::string_view type, JsonText::Members members) {
    return typed_event(type, members, {{"sequence_number", events_++}});
  }

  // Within the open item.
  std::string inner_event(const std::string& type, const Block& block, const char* key,
                          const JsonText& value) {
    return event(type, {{"item_id", item_id(index_, block)},
                        {"output_index", index_},
                        {"content_index", only_if(block.kind != Kind::kCall, 0)},
                        {"name", only_if(std::string_view(key) == "arguments", tool_of(block).name)},
                        {"logprobs", only_if(type.starts_with("response.output_text"), JsonText::array({}))},
                        {key, value}});
  }

  std::string id_ = new_id("");
  ClientTools tools_;
  JsonText identity_;   // of the response
  JsonText described_;  // the same, with the request's settings
  std::size_t index_ = 0;
  std::size_t events_ = 0;
};

}  // namespace

std::unique_ptr<Writer> make_response_writer(const Field& body, ClientTools tools, const ServedModel& model) {
  return std::make_unique<ResponseWriter>(body, std::move(tools), model);
}

}  // namespace sluice::server
