#include "session/dialects/settings.h"

namespace sluice::session {
namespace {

using jinja::Value;

constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kLongestStop = 1024;
constexpr std::size_t kLongestSalt = 1024;

std::optional<std::uint64_t> read_seed(const Field& seed) {
  if (seed.is_absent()) return std::nullopt;
  if (seed.value().kind() == Value::Kind::kLargeInteger) return seed.value().as_large_integer();
  seed.require(seed.value().kind() == Value::Kind::kInteger, "a whole number");
  // Clients of other local servers send -1 for no seed.
  return seed.value().as_integer() == -1 ? std::nullopt
                                         : std::optional<std::uint64_t>(seed.value().as_integer());
}

SamplingOptions read_sampling(const Body& body) {
  SamplingOptions sampling;
  for (const auto& [name, setting, option, least, most] : kSamplingRanges) {
    const Field given =
        option == &SamplingOptions::repetition_penalty ? body.first_of({name, "repeat_penalty"}) : body[name];
    if (!given.is_absent()) sampling.*option = static_cast<float>(given.number(least, most));
  }
  sampling.seed = read_seed(body["seed"]);
  if (!body["top_k"].is_absent()) sampling.top_k = std::max<std::int64_t>(body["top_k"].whole_number(-1), 0);
  // -1 wraps around to no limit.
  if (const Field window = body["repeat_last_n"]; !window.is_absent())
    sampling.penalty_window = window.whole_number(-1);
  return sampling;
}

}  // namespace

GenerationParams read_settings(const Body& body, const char* max_tokens, const ServedModel& model) {
  GenerationParams params{.sampling = read_sampling(body),
                          .ignore_eos = body["ignore_eos"].boolean_or(false),
                          .cache_salt = read_cache_salt(body),
                          .uses_cache = body["cache_prompt"].boolean_or(true),
                          .stream = body["stream"].boolean_or(false),
                          .reports_progress = body["return_progress"].boolean_or(false)};
  if (const Field limit = body.first_of({max_tokens, "max_tokens", "n_predict"}); !limit.is_absent())
    params.max_tokens = limit.whole_number(-1);  // -1 wraps around to no limit
  if (const Field ids = body["stop_token_ids"]; !ids.is_absent()) {
    params.stop_tokens = read_tokens(ids, model.vocabulary);
    if (params.stop_tokens.size() > kMaxStops) ids.refuse(fmt::format("may hold {} ids at most", kMaxStops));
  }
  const Field stop = body.first_of({"stop_sequences", "stop"});
  for (const Field& each : stop.value().is_string() ? std::vector{stop} : stop.items()) {
    if (each.string().size() > kLongestStop || params.stop.size() == kMaxStops)
      stop.refuse(fmt::format("may hold {} strings of {} bytes at most", kMaxStops, kLongestStop));
    if (!each.string().empty()) params.stop.emplace_back(each.string());
  }
  return params;
}

std::string read_cache_salt(const Body& body) {
  const std::string_view salt = body["cache_salt"].string_or_empty();
  if (salt.size() > kLongestSalt)
    body["cache_salt"].refuse(fmt::format("is longer than {} bytes", kLongestSalt));
  return std::string(salt);
}

std::optional<AnswerRule> read_answer_fields(const Body& body) {
  jinja::Mapping formats;
  for (const char* key : kAnswerFields) formats.set(key, body[key].value());
  return read_answer_rule({Value::mapping(std::move(formats)), ""});
}

std::optional<std::size_t> read_logprobs(const Body& body) {
  if (!body["logprobs"].boolean_or(false)) return std::nullopt;
  return body["top_logprobs"].is_absent() ? 0 : body["top_logprobs"].whole_number(0, kMaxTopLogprobs);
}

std::optional<std::size_t> read_reasoning_budget(const Body& body) {
  for (const Field& budget : {body.first_of({"thinking_budget_tokens", "reasoning_budget_tokens",
                                             "thinking_token_budget", "thinking_budget"}),
                              body["thinking"].find("budget_tokens"), body["reasoning"].find("max_tokens")}) {
    if (!budget.is_absent() && budget.whole_number(-1) != -1) return budget.whole_number(0);
  }
  return std::nullopt;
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

}  // namespace sluice::session
