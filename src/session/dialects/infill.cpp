// llama.cpp's /infill, which its editor plugins call.
#include "session/dialects/events.h"
#include "session/dialects/settings.h"

namespace sluice::session {
namespace {

// The list names the samplers that are on. llama.cpp's "infill" keeps only very likely tokens, and greedy
// decoding stands in for it.
void apply_samplers(const Field& list, SamplingOptions& sampling) {
  constexpr std::array kKnown = {"penalties", "top_k", "top_p",       "min_p", "temperature",
                                 "infill",    "dry",   "top_n_sigma", "typ_p", "xtc"};
  if (list.is_absent()) return;
  std::set<std::string> names;
  for (const Field& name : list.items()) {
    if (std::ranges::count(kKnown, name.string()) == 0) name.refuse("is not a known sampler");
    names.emplace(name.string());
  }
  if (!names.contains("penalties")) sampling.penalty_window = 0;
  if (!names.contains("top_k")) sampling.top_k = 0;
  if (!names.contains("top_p")) sampling.top_p = 1;
  if (!names.contains("min_p")) sampling.min_p = 0;
  if (!names.contains("temperature")) sampling.temperature = 1;
  if (names.contains("infill")) sampling.temperature = 0;
}

// Returns the members at paths such as "timings/prompt_n", under those paths.
JsonText only_fields(const JsonText& whole, std::span<const std::string> paths) {
  const jinja::Value parsed = parse_value(whole.str(), "the response");
  JsonText chosen = object({});
  for (const std::string& path : paths) {
    const std::size_t slash = path.find('/');
    jinja::Value value = parsed.member(path.substr(0, slash));
    if (slash != std::string::npos)
      value = value.is_mapping() ? value.member(path.substr(slash + 1)) : jinja::Value();
    if (value.is_defined()) chosen = chosen.with({{path, JsonText::raw(compact_json(value))}});
  }
  return chosen;
}

class InfillWriter final : public Writer {
 public:
  InfillWriter(const Body& body, const ServedModel& model) : model_(model) {
    constexpr std::size_t kMaxFields = 64;
    for (const Field& path : body["response_fields"].items()) fields_.emplace_back(path.string());
    if (fields_.size() > kMaxFields)
      body["response_fields"].refuse(fmt::format("has more than {} items", kMaxFields));
  }

  JsonText whole(const Completion& completion) override {
    return last(completion, completion.choices[0].joined(ContentBlock::Kind::kText));
  }

  std::string begin(std::size_t /*prompt_tokens*/) override { return ""; }
  std::string heartbeat(const Prefill& /*prefill*/) override { return more(""); }
  std::string open(std::size_t /*choice*/, const ContentBlock& /*block*/) override { return ""; }
  std::string grow(std::size_t /*choice*/, const ContentBlock& /*block*/, std::string_view text) override {
    return more(text);
  }
  std::string close(std::size_t /*choice*/, const ContentBlock& /*block*/) override { return ""; }
  std::string end(const Completion& completion) override { return data_event(last(completion, "")); }
  std::string abort(const RequestError& error) override { return data_event(openai_error(error)); }

 private:
  static std::string more(std::string_view text) {
    return data_event(object({{"content", text}, {"stop", false}}));
  }

  static JsonText with_rates(const JsonText& timings, const std::string& phase, std::size_t tokens,
                             double seconds) {
    const auto count = static_cast<double>(tokens);
    return timings.with({{phase + "_n", tokens},
                         {phase + "_ms", 1000 * seconds},
                         {phase + "_per_token_ms", tokens != 0 ? 1000 * seconds / count : 0},
                         {phase + "_per_second", seconds > 0 ? count / seconds : 0}});
  }

  JsonText last(const Completion& completion, std::string_view text) const {
    const Choice& choice = completion.choices[0];
    const Usage& usage = completion.usage;
    const JsonText of_prompt = with_rates(object({{"cache_n", usage.cached}}), "prompt",
                                          usage.prompt - usage.cached, completion.first.prefill_seconds);
    const JsonText response = object(
        {{"content", text},
         {"stop", true},
         {"model", model_.name},
         {"stop_type", choice.is_cut()                                ? "limit"
                       : choice.finish == Choice::Finish::kStopString ? "word"
                                                                      : "eos"},
         {"stopping_word", choice.stop_string},
         {"truncated", choice.finish == Choice::Finish::kContextFull},
         {"tokens_evaluated", usage.prompt},
         {"tokens_predicted", usage.generated},
         {"tokens_cached", usage.cached},
         {"timings", with_rates(of_prompt, "predicted", usage.generated, completion.first.decode_seconds)}});
    return fields_.empty() ? response : only_fields(response, fields_);
  }

  const ServedModel& model_;
  std::vector<std::string> fields_;
};

}  // namespace

ParsedRequest read_infill(const Body& body, const ServedModel& model) {
  GenerationParams params = read_settings(body, "n_predict", model);
  apply_samplers(body["samplers"], params.sampling);
  params.answer = read_answer_fields(body);
  if (const Field indent = body["n_indent"]; !indent.is_absent())
    params.line_limits.least_indent = indent.whole_number(0);
  if (const Field time = body["t_max_predict_ms"]; !time.is_absent() && time.whole_number(-1) > 0)
    params.line_limits.seconds = time.value().as_number() / 1000;
  // `prompt` is the part of the cursor's line before the cursor.
  Infill& infill = params.infill.emplace(
      Infill{fmt::format("{}{}", body["input_prefix"].string(), body["prompt"].string_or_empty()),
             std::string(body["input_suffix"].string())});
  for (const Field& file : body["input_extra"].items())
    infill.other_files.push_back(
        {std::string(file["filename"].string_or_empty()), std::string(file["text"].string())});
  return {std::move(params), std::make_unique<InfillWriter>(body, model)};
}

}  // namespace sluice::session
