#include "chat/conversation.h"
#include "chat/custom_tools.h"
#include "session/dialects/events.h"
#include "session/dialects/writers.h"

namespace sluice::session {
namespace {

using Kind = ContentBlock::Kind;

JsonText with_settings(const JsonText& response, const Body& body) {
  const auto given = [&](const char* key, const char* usual) {
    return JsonText::raw(body[key].is_absent() ? usual : compact_json(body[key].value()));
  };
  return response.with({{"tools", given("tools", "[]")},
                        {"tool_choice", given("tool_choice", "\"auto\"")},
                        {"parallel_tool_calls", given("parallel_tool_calls", "true")},
                        {"metadata", given("metadata", "{}")},
                        {"previous_response_id", given("previous_response_id", "null")}});
}

class ResponseWriter : public Writer {
 public:
  ResponseWriter(const Body& body, ClientTools tools, KeepResponse keep, const ServedModel& model)
      : tools_(std::move(tools)),
        keep_(std::move(keep)),
        described_(with_settings(object({{"id", "resp_" + id_},
                                         {"object", "response"},
                                         {"created_at", unix_time()},
                                         {"model", model.name}}),
                                 body)) {}

  JsonText whole(const Completion& completion) override {
    const Usage& usage = completion.usage;
    const JsonText items = JsonText::array(output(completion));
    return described_.with(
        {{"status", is_cut(completion) ? "incomplete" : "completed"},
         {"error", nullptr},
         {"incomplete_details", null_unless(is_cut(completion), object({{"reason", "max_output_tokens"}}))},
         {"output", items},
         {"store", keep_ && keep_("resp_" + id_, items.str())},
         {"usage", object({{"input_tokens", usage.prompt},
                           {"input_tokens_details",
                            object({{"cached_tokens", usage.cached}, {"cache_write_tokens", 0}})},
                           {"output_tokens", usage.generated},
                           {"output_tokens_details", object({{"reasoning_tokens", usage.reasoning}})},
                           {"total_tokens", usage.prompt + usage.generated}})},
         {"timings", timings(completion)}});
  }

  std::string begin(std::size_t /*prompt_tokens*/) override {
    const std::string created =
        event("response.created", {{"response", unfinished(described_, "in_progress")}});
    return created + heartbeat({});
  }

  std::string heartbeat(const Prefill& /*prefill*/) override {
    return event("response.in_progress", {{"response", unfinished(described_, "in_progress")}});
  }

  std::string open(std::size_t /*choice*/, const ContentBlock& block) override {
    std::string events =
        event("response.output_item.added", {{"output_index", index_}, {"item", item(index_, block, false)}});
    if (block.kind != Kind::kCall)
      events += inner_event("response.content_part.added", block, "part", part(block));
    return events;
  }

  // A custom tool's input is known only once its JSON is whole, and a search has no events of its own.
  std::string grow(std::size_t /*choice*/, const ContentBlock& block, std::string_view more) override {
    return is_custom(block) || is_search(block) ? ""
                                                : inner_event(stem(block) + ".delta", block, "delta", more);
  }

  // A client runs every tool call that is marked done, so a truncated call is never marked done.
  std::string close(std::size_t /*choice*/, const ContentBlock& block) override {
    if (block.is_cut) return "";
    std::string events;
    if (is_custom(block)) {
      events += inner_event(stem(block) + ".delta", block, "delta", custom_input(block.text));
      events += inner_event(stem(block) + ".done", block, "input", custom_input(block.text));
    } else if (!is_search(block)) {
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

  std::string end(const Completion& completion) override {
    return event(is_cut(completion) ? "response.incomplete" : "response.completed",
                 {{"response", whole(completion)}});
  }

  std::string abort(const RequestError& error) override {
    const JsonText cause = object({{"code", error.code()}, {"message", error.what()}});
    return event("response.failed",
                 {{"response", unfinished(described_, "failed").with({{"error", cause}})}});
  }

  // Codex recognizes a context length error only within a stream.
  bool streams(const RequestError& error) const override { return error.code() == RequestError::kTooLong; }

 protected:
  static bool is_cut(const Completion& completion) {
    return !completion.choices.empty() && completion.choices[0].is_cut();
  }

  virtual std::vector<JsonText> output(const Completion& completion) const {
    std::vector<JsonText> items;
    for (const Choice& choice : completion.choices) {
      for (const ContentBlock& block : choice.blocks) items.push_back(item(items.size(), block, true));
    }
    return items;
  }

  std::string event(std::string_view type, JsonText::Members members) {
    return typed_event(type, members, {{"sequence_number", events_++}});
  }

 private:
  static JsonText unfinished(const JsonText& response, const char* status) {
    return response.with({{"status", status}, {"output", JsonText::array({})}});
  }

  static JsonText part(const ContentBlock& block) {
    if (block.kind == Kind::kReasoning) return object({{"type", "reasoning_text"}, {"text", block.text}});
    return object({{"type", "output_text"}, {"text", block.text}, {"annotations", JsonText::array({})}});
  }

  ClientTool tool_of(const ContentBlock& block) const {
    const auto found = tools_.find(block.name);
    return found != tools_.end() ? found->second : ClientTool{block.name, ""};
  }

  bool calls(const ContentBlock& block, ClientTool::Kind kind) const {
    return block.kind == Kind::kCall && tool_of(block).kind == kind;
  }
  bool is_custom(const ContentBlock& block) const { return calls(block, ClientTool::Kind::kCustom); }
  bool is_search(const ContentBlock& block) const { return calls(block, ClientTool::Kind::kSearch); }

  std::string stem(const ContentBlock& block) const {
    if (block.kind != Kind::kCall)
      return block.kind == Kind::kText ? "response.output_text" : "response.reasoning_text";
    return is_custom(block) ? "response.custom_tool_call_input" : "response.function_call_arguments";
  }

  std::string item_id(std::size_t index, const ContentBlock& block) const {
    const char* call = is_custom(block) ? "ctc" : is_search(block) ? "tsc" : "fc";
    return fmt::format("{}_{}{:02}",
                       block.kind == Kind::kCall   ? call
                       : block.kind == Kind::kText ? "msg"
                                                   : "rs",
                       id_, index);
  }

  JsonText item(std::size_t index, const ContentBlock& block, bool is_done) const {
    const JsonText common =
        object({{"id", item_id(index, block)}, {"status", is_done ? "completed" : "in_progress"}});
    const JsonText content = is_done ? JsonText::array({part(block)}) : JsonText::array({});
    if (block.kind == Kind::kText)
      return common.with({{"type", "message"}, {"role", "assistant"}, {"content", content}});
    if (block.kind == Kind::kReasoning)
      return common.with({{"type", "reasoning"}, {"summary", JsonText::array({})}, {"content", content}});
    if (is_search(block)) {
      return common.with({{"type", "tool_search_call"},
                          {"call_id", block.id},
                          {"execution", "client"},
                          {"arguments", JsonText::raw(compact_json(parse_arguments(block.text)))}});
    }
    const ClientTool tool = tool_of(block);
    return common.with({{"type", is_custom(block) ? "custom_tool_call" : "function_call"},
                        {"call_id", block.id},
                        {"name", tool.name},
                        {"namespace", only_if(!tool.space.empty(), tool.space)},
                        {is_custom(block) ? "input" : "arguments",
                         is_custom(block) ? custom_input(block.text) : block.text}});
  }

  // Returns an event that belongs to the open item.
  std::string inner_event(const std::string& type, const ContentBlock& block, const char* key,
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
  KeepResponse keep_;   // empty if the response is not to be stored
  JsonText described_;  // the response's identity, and the request's settings
  std::size_t index_ = 0;
  std::size_t events_ = 0;
};

// Writes the response to a compaction request. The client replaces its history by the one item, so a
// truncated or empty summary must not look like a success.
class CompactionWriter final : public ResponseWriter {
 public:
  using ResponseWriter::ResponseWriter;

  std::string open(std::size_t /*choice*/, const ContentBlock& /*block*/) override { return ""; }
  std::string grow(std::size_t /*choice*/, const ContentBlock& /*block*/,
                   std::string_view /*more*/) override {
    return "";
  }
  std::string close(std::size_t /*choice*/, const ContentBlock& /*block*/) override { return ""; }

  std::string end(const Completion& completion) override {
    std::string events;
    for (const JsonText& summary : output(completion)) {
      for (const char* type : {"response.output_item.added", "response.output_item.done"})
        events += event(type, {{"output_index", 0}, {"item", summary}});
    }
    return events + ResponseWriter::end(completion);
  }

 private:
  std::vector<JsonText> output(const Completion& completion) const override {
    const std::string summary = completion.choices.at(0).joined(Kind::kText);
    if (summary.empty() || is_cut(completion)) return {};
    return {object({{"id", item_id_},
                    {"type", "compaction"},
                    {"encrypted_content", std::string(kSummaryLabel) + summary}})};
  }

  std::string item_id_ = new_id("cmp_");
};

}  // namespace

std::unique_ptr<Writer> make_response_writer(const Body& body, ClientTools tools, bool is_compaction,
                                             KeepResponse keep, const ServedModel& model) {
  if (is_compaction)
    return std::make_unique<CompactionWriter>(body, std::move(tools), std::move(keep), model);
  return std::make_unique<ResponseWriter>(body, std::move(tools), std::move(keep), model);
}

}  // namespace sluice::session
