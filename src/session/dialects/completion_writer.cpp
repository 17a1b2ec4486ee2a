#include "base/unicode.h"
#include "chat/custom_tools.h"
#include "session/dialects/events.h"
#include "session/dialects/writers.h"

namespace sluice::session {
namespace {

using Kind = ContentBlock::Kind;

const char* finish_reason(const Choice& choice) {
  return choice.is_cut() ? "length" : choice.finish == Choice::Finish::kCalls ? "tool_calls" : "stop";
}

JsonText usage_of(const Usage& usage) {
  return object(
      {{"prompt_tokens", usage.prompt},
       {"completion_tokens", usage.generated},
       {"total_tokens", usage.prompt + usage.generated},
       {"prompt_tokens_details", object({{"cached_tokens", usage.cached}})},
       {"completion_tokens_details", object({{"reasoning_tokens", usage.reasoning},
                                             {"accepted_prediction_tokens", usage.accepted_drafts},
                                             {"rejected_prediction_tokens", usage.rejected_drafts}})}});
}

// The base of the writers for chat completions and text completions, which frame their choices alike.
class ChoiceWriter : public Writer {
 public:
  JsonText whole(const Completion& completion) final {
    std::vector<JsonText> choices;
    for (const Choice& choice : completion.choices) {
      const std::size_t index = choices.size();
      unsent_[index] = choice.scores;
      choices.push_back(framed(index, whole_choice(index, choice), finish_reason(choice)));
    }
    return envelope(whole_type_, JsonText::array(choices), completion);
  }

  std::string heartbeat(const Prefill& prefill) final {
    const JsonText idle = nothing_new().with({{"index", 0}, {"finish_reason", nullptr}});
    return data_event(
        envelope(chunk_type_, JsonText::array({idle})).with({{"prompt_progress", progress(prefill)}}));
  }

  void note_logprobs(std::size_t choice, const TokenLogprobs& score) final {
    unsent_[choice].push_back(score);
  }
  std::string close(std::size_t /*choice*/, const ContentBlock& /*block*/) override { return ""; }

  // Some clients count on the usage without asking for it, and others fail on a chunk without choices.
  std::string end(const Completion& completion) final {
    std::string events;
    for (std::size_t index = 0; index < completion.choices.size(); ++index) {
      const JsonText last =
          JsonText::array({framed(index, nothing_new(), finish_reason(completion.choices[index]))});
      const bool has_usage = !has_usage_chunk_ && index + 1 == completion.choices.size();
      events += data_event(has_usage ? envelope(chunk_type_, last, completion) : envelope(chunk_type_, last));
    }
    if (has_usage_chunk_) events += data_event(envelope(chunk_type_, JsonText::array({}), completion));
    return events + "data: [DONE]\n\n";
  }

  std::string abort(const RequestError& error) final { return data_event(openai_error(error)); }

 protected:
  ChoiceWriter(const Body& body, const GenerationParams& params, const ServedModel& model)
      : model_(model),
        id_(new_id(params.chat.is_defined() ? "chatcmpl-" : "cmpl-")),
        whole_type_(params.chat.is_defined() ? "chat.completion" : "text_completion"),
        chunk_type_(params.chat.is_defined() ? "chat.completion.chunk" : "text_completion"),
        has_usage_chunk_(body["stream_options"].find("include_usage").boolean_or(false)),
        has_scores_(params.logprobs.has_value()),
        unsent_(params.replies()) {}

  std::size_t choices() const { return unsent_.size(); }
  const Tokenizer& tokenizer() const { return model_.text.tokenizer(); }
  std::string_view bytes(Token token) const { return tokenizer().bytes(token); }
  std::string chunk(std::size_t index, const JsonText& choice) {
    return data_event(envelope(chunk_type_, JsonText::array({framed(index, choice, nullptr)})));
  }

 private:
  virtual JsonText whole_choice(std::size_t index, const Choice& choice) const = 0;
  virtual JsonText nothing_new() const = 0;
  virtual JsonText logprobs(std::size_t index, std::span<const TokenLogprobs> scores) = 0;

  JsonText framed(std::size_t index, const JsonText& choice, const JsonText& finish) {
    const std::vector<TokenLogprobs> scores = std::exchange(unsent_[index], {});
    return choice.with({{"index", index},
                        {"logprobs", has_scores_ ? logprobs(index, scores) : nullptr},
                        {"finish_reason", finish}});
  }

  JsonText envelope(const char* type, const JsonText& choices) const {
    return object(
        {{"id", id_}, {"object", type}, {"created", created_}, {"model", model_.name}, {"choices", choices}});
  }

  JsonText envelope(const char* type, const JsonText& choices, const Completion& completion) const {
    return envelope(type, choices)
        .with({{"usage", usage_of(completion.usage)}, {"timings", timings(completion)}});
  }

  const ServedModel& model_;
  std::string id_;
  std::int64_t created_ = unix_time();
  const char* whole_type_;
  const char* chunk_type_;
  bool has_usage_chunk_;
  bool has_scores_;
  std::vector<std::vector<TokenLogprobs>> unsent_;  // by choice
};

class ChatWriter final : public ChoiceWriter {
 public:
  ChatWriter(const Body& body, const GenerationParams& params, const ServedModel& model)
      : ChoiceWriter(body, params, model), calls_(choices()) {
    for (const Field& tool : body["tools"].items()) {
      if (is_custom(tool)) custom_tools_.emplace(tool["custom"]["name"].string());
    }
  }

  std::string begin(std::size_t /*prompt_tokens*/) override {
    std::string events;
    for (std::size_t index = 0; index < choices(); ++index)
      events += delta(index, {{"role", "assistant"}, {"content", ""}});
    return events;
  }

  std::string open(std::size_t choice, const ContentBlock& block) override {
    return block.kind == Kind::kCall && !calls_custom(block) ? announce(choice, call(block)) : "";
  }

  // A custom tool's input is known only once its JSON is whole. In OpenAI's own types, a chunk's `type` can
  // only be "function", so it is left out.
  std::string close(std::size_t choice, const ContentBlock& block) override {
    return calls_custom(block) && !block.is_cut ? announce(choice, custom_call(block)) : "";
  }

  std::string grow(std::size_t choice, const ContentBlock& block, std::string_view more) override {
    if (block.kind != Kind::kCall)
      return delta(choice, {{block.kind == Kind::kText ? "content" : "reasoning_content", more}});
    if (calls_custom(block)) return "";
    const JsonText fragment =
        object({{"index", calls_[choice] - 1}, {"function", object({{"arguments", more}})}});
    return delta(choice, {{"tool_calls", JsonText::array({fragment})}});
  }

 private:
  static JsonText call(const ContentBlock& block) {
    return object({{"id", block.id},
                   {"type", "function"},
                   {"function", object({{"name", block.name}, {"arguments", block.text}})}});
  }

  static JsonText custom_call(const ContentBlock& block) {
    return object(
        {{"id", block.id}, {"custom", object({{"name", block.name}, {"input", custom_input(block.text)}})}});
  }

  bool calls_custom(const ContentBlock& block) const {
    return block.kind == Kind::kCall && custom_tools_.contains(block.name);
  }

  std::string announce(std::size_t choice, const JsonText& whole) {
    return delta(choice, {{"tool_calls", JsonText::array({whole.with({{"index", calls_[choice]++}})})}});
  }

  std::string delta(std::size_t index, JsonText::Members members) {
    return chunk(index, object({{"delta", object(members)}}));
  }
  JsonText nothing_new() const override { return object({{"delta", object({})}}); }

  JsonText whole_choice(std::size_t /*index*/, const Choice& choice) const override {
    std::vector<JsonText> calls;
    for (const ContentBlock& block : choice.blocks) {
      if (block.kind == Kind::kCall)
        calls.push_back(calls_custom(block) ? custom_call(block).with({{"type", "custom"}}) : call(block));
    }
    const std::string text = choice.joined(Kind::kText);
    const std::string reasoning = choice.joined(Kind::kReasoning);
    return object({{"message", object({{"role", "assistant"},
                                       {"content", null_unless(!text.empty() || calls.empty(), text)},
                                       {"reasoning_content", only_if(!reasoning.empty(), reasoning)},
                                       {"tool_calls", only_if(!calls.empty(), JsonText::array(calls))}})}});
  }

  JsonText logprobs(std::size_t /*index*/, std::span<const TokenLogprobs> scores) override {
    std::vector<JsonText> entries;
    for (const TokenLogprobs& score : scores) entries.push_back(logprob_entry(score, tokenizer()));
    return object({{"content", JsonText::array(entries)}});
  }

  std::vector<std::size_t> calls_;  // the number of tool calls so far, by choice
  std::set<std::string> custom_tools_;
};

class TextWriter final : public ChoiceWriter {
 public:
  TextWriter(const Body& body, const GenerationParams& params, const ServedModel& model)
      : ChoiceWriter(body, params, model),
        echoes_(params.echoes_prompt),
        each_(params.choices),
        offsets_(choices()) {}

  void note_prompts(std::span<const std::vector<Token>> prompts) override {
    if (echoes_) echoed_ = prompts;
  }

  std::string begin(std::size_t /*prompt_tokens*/) override {
    std::string events;
    for (std::size_t index = 0; index < choices() && !echoed_.empty(); ++index)
      events += chunk(index, object({{"text", echo(index)}}));
    return events;
  }

  std::string open(std::size_t /*choice*/, const ContentBlock& /*block*/) override { return ""; }
  std::string grow(std::size_t choice, const ContentBlock& /*block*/, std::string_view more) override {
    return chunk(choice, object({{"text", more}}));
  }

 private:
  JsonText nothing_new() const override { return object({{"text", ""}}); }
  JsonText whole_choice(std::size_t index, const Choice& choice) const override {
    return object({{"text", echo(index) + choice.joined(Kind::kText)}});
  }

  std::string echo(std::size_t index) const {
    std::string text;
    if (echoed_.empty()) return text;
    for (const Token token : echoed_[index / each_]) text += bytes(token);
    return text;
  }

  // Token names are used as JSON keys too, so tokens that are not valid text must stay distinct.
  std::string name_of(Token token) const {
    bool is_text = !bytes(token).empty();
    for (std::string_view rest = bytes(token); !rest.empty(); rest.remove_prefix(first_character(rest).size))
      is_text = is_text && first_character(rest).status == Character::kValid;
    if (is_text) return std::string(bytes(token));
    std::string name = bytes(token).empty() ? fmt::format("token:{}", token) : "bytes:";
    for (const unsigned char byte : bytes(token)) name += fmt::format("\\x{:02x}", byte);
    return name;
  }

  JsonText logprobs(std::size_t index, std::span<const TokenLogprobs> scores) override {
    std::vector<JsonText> tokens;
    std::vector<JsonText> values;
    std::vector<JsonText> top_logprobs;
    std::vector<JsonText> offsets;
    for (const TokenLogprobs& score : scores) {
      tokens.emplace_back(name_of(score.chosen.token));
      values.emplace_back(score.chosen.value);
      JsonText& best = top_logprobs.emplace_back(null_unless(!std::isnan(score.chosen.value), object({})));
      for (const Logprob& other : score.top_logprobs) best = best.with({{name_of(other.token), other.value}});
      offsets.emplace_back(offsets_[index]);
      for (const char byte : bytes(score.chosen.token)) offsets_[index] += is_continuation_byte(byte) ? 0 : 1;
    }
    return object({{"tokens", JsonText::array(tokens)},
                   {"token_logprobs", JsonText::array(values)},
                   {"top_logprobs", JsonText::array(top_logprobs)},
                   {"text_offset", JsonText::array(offsets)}});
  }

  bool echoes_;
  std::span<const std::vector<Token>> echoed_;  // the prompts, or none
  std::size_t each_;                            // the number of choices for each prompt
  std::vector<std::size_t> offsets_;            // by choice, in characters of its text
};

}  // namespace

std::unique_ptr<Writer> make_completion_writer(const Body& body, const GenerationParams& params,
                                               const ServedModel& model) {
  if (params.chat.is_defined()) return std::make_unique<ChatWriter>(body, params, model);
  return std::make_unique<TextWriter>(body, params, model);
}

}  // namespace sluice::session
