// Writes responses of Ollama's API.
#include "base/sha256.h"
#include "session/dialects/events.h"
#include "session/dialects/ollama.h"

namespace sluice::session {
namespace {

// What one response, or one line of a stream, says.
struct Said {
  std::string_view text = {};
  std::string_view thinking = {};
  std::vector<JsonText> calls = {};
};

JsonText ollama_response(std::string_view model, bool is_chat, const Said& said) {
  const JsonText head = object({{"model", model}, {"created_at", iso_time(unix_time())}});
  const JsonText thinking = only_if(!said.thinking.empty(), said.thinking);
  if (!is_chat) return head.with({{"response", said.text}, {"thinking", thinking}});
  return head.with(
      {{"message", object({{"role", "assistant"},
                           {"content", said.text},
                           {"thinking", thinking},
                           {"tool_calls", only_if(!said.calls.empty(), JsonText::array(said.calls))}})}});
}

// A stream has one JSON object on each line, and a tool call comes whole.
class OllamaWriter final : public Writer {
 public:
  OllamaWriter(const ServedModel& model, bool is_chat) : model_(model), is_chat_(is_chat) {}

  JsonText whole(const Completion& completion) override {
    const Choice& choice = completion.choices[0];
    const std::string text = choice.joined(ContentBlock::Kind::kText);
    const std::string thinking = choice.joined(ContentBlock::Kind::kReasoning);
    Said said{text, thinking};
    for (const ContentBlock& block : choice.blocks) {
      if (block.kind == ContentBlock::Kind::kCall) said.calls.push_back(call(block));
    }
    for (const TokenLogprobs& score : choice.scores) note_logprobs(0, score);
    return last(said, completion);
  }

  std::string_view stream_type() const override { return "application/x-ndjson"; }
  std::string begin(std::size_t /*prompt_tokens*/) override { return ""; }
  std::string heartbeat(const Prefill& /*prefill*/) override { return line({}); }
  void note_logprobs(std::size_t /*choice*/, const TokenLogprobs& score) override {
    unsent_.push_back(logprob_entry(score, model_.text.tokenizer()));
  }
  std::string open(std::size_t /*choice*/, const ContentBlock& /*block*/) override { return ""; }
  std::string grow(std::size_t /*choice*/, const ContentBlock& block, std::string_view more) override {
    if (block.kind == ContentBlock::Kind::kCall) return "";
    return line(block.kind == ContentBlock::Kind::kText ? Said{.text = more} : Said{.thinking = more});
  }
  std::string close(std::size_t /*choice*/, const ContentBlock& block) override {
    return block.kind == ContentBlock::Kind::kCall && !block.is_cut ? line({.calls = {call(block)}}) : "";
  }
  std::string end(const Completion& completion) override { return last({}, completion).str() + '\n'; }
  std::string abort(const RequestError& error) override { return ollama_error(error).str() + '\n'; }

 private:
  JsonText call(const ContentBlock& block) {
    const JsonText arguments = JsonText::raw(compact_json(parse_arguments(block.text)));
    return object(
        {{"id", block.id},
         {"function", object({{"index", calls_++}, {"name", block.name}, {"arguments", arguments}})}});
  }

  JsonText response(const Said& said, bool is_done) {
    const std::vector<JsonText> scores = std::exchange(unsent_, {});
    return ollama_response(model_.name, is_chat_, said)
        .with({{"logprobs", only_if(!scores.empty(), JsonText::array(scores))}, {"done", is_done}});
  }

  std::string line(const Said& said) { return response(said, false).str() + '\n'; }

  JsonText last(const Said& said, const Completion& completion) {
    const Reply& reply = completion.first;
    return response(said, true)
        .with({{"done_reason", completion.choices[0].is_cut() ? "length" : "stop"},
               {"total_duration", nanoseconds(clock_.seconds())},
               {"load_duration", 0},
               {"prompt_eval_count", completion.usage.prompt},
               {"prompt_eval_duration", nanoseconds(reply.prefill_seconds)},
               {"eval_count", completion.usage.generated},
               {"eval_duration", nanoseconds(reply.decode_seconds)}});
  }

  const ServedModel& model_;
  bool is_chat_;
  Stopwatch clock_;
  std::size_t calls_ = 0;
  std::vector<JsonText> unsent_;  // log-probabilities
};

JsonText details_of(const ModelCard& model) {
  const double millions = static_cast<double>(model.parameters) / 1e6;
  return object({{"parent_model", ""},
                 {"format", model.format},
                 {"family", model.architecture},
                 {"families", JsonText::array({model.architecture})},
                 {"parameter_size", millions < 1000 ? fmt::format("{:.1f}M", millions)
                                                    : fmt::format("{:.1f}B", millions / 1000)},
                 {"quantization_level", model.quantization},
                 {"context_length", model.context},
                 {"embedding_length", model.hidden_size}});
}

// Clients use the digest to tell models apart. One of the weights would take minutes.
JsonText listed(const ModelCard& model, std::uint64_t bytes) {
  const std::string half = short_digest(fmt::format("{} {}", model.name, model.file_bytes));
  // Some clients add this tag themselves, and then look the name up in this list.
  const std::string name = model.name.find(':') == std::string::npos ? model.name + ":latest" : model.name;
  return object({{"name", name},
                 {"model", name},
                 {"size", bytes},
                 {"digest", half + short_digest(half)},
                 {"details", details_of(model)}});
}

}  // namespace

std::unique_ptr<Writer> make_ollama_writer(const ServedModel& model, bool is_chat) {
  return std::make_unique<OllamaWriter>(model, is_chat);
}

JsonText ollama_loaded(std::string_view model, bool is_chat, std::string_view reason) {
  return ollama_response(model, is_chat, {}).with({{"done", true}, {"done_reason", reason}});
}

JsonText ollama_error(const RequestError& error) { return object({{"error", error.what()}}); }

JsonText ollama_models(std::span<const ModelCard> models) {
  std::vector<JsonText> entries;
  for (const ModelCard& model : models) {
    entries.push_back(listed(model, model.file_bytes)
                          .with({{"modified_at", iso_time(model.created)},
                                 {"capabilities", JsonText::array(model.capabilities)}}));
  }
  return object({{"models", JsonText::array(entries)}});
}

JsonText ollama_loaded_models(std::span<const ModelCard> models) {
  constexpr std::int64_t kNever = 7'258'118'400;  // the year 2200
  std::vector<JsonText> entries;
  for (const ModelCard& model : models) {
    if (!model.loaded_bytes) continue;
    entries.push_back(listed(model, *model.loaded_bytes)
                          .with({{"expires_at", iso_time(model.expires.value_or(kNever))},
                                 {"size_vram", model.gpu_bytes},
                                 {"context_length", model.context}}));
  }
  return object({{"models", JsonText::array(entries)}});
}

JsonText ollama_model(const ModelCard& model) {
  return object({{"details", details_of(model)},
                 {"capabilities", JsonText::array(model.capabilities)},
                 {"modified_at", iso_time(model.created)},
                 // Continue sends a suffix only if the template mentions one.
                 {"template", only_if(model.can("insert"), "{{ .Prompt }}{{ .Suffix }}")},
                 {"model_info", object({{"general.architecture", model.architecture},
                                        {"general.basename", model.name},
                                        {"general.parameter_count", model.parameters},
                                        {model.architecture + ".context_length", model.context},
                                        {model.architecture + ".embedding_length", model.hidden_size}})}});
}

}  // namespace sluice::session
