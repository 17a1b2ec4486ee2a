// OpenAI's chat completions, and its completions of plain text.
#include <charconv>

#include "base/unicode.h"
#include "session/dialects/chat_builder.h"
#include "session/dialects/settings.h"
#include "session/dialects/writers.h"

namespace sluice::session {
namespace {

constexpr std::size_t kMaxChoices = 128;

GenerationParams read_options(const Body& body, const ServedModel& model) {
  GenerationParams params = read_settings(body, "max_completion_tokens", model);
  if (const Field count = body.first_of({"n", "n_cmpl"}); !count.is_absent())
    params.choices = count.whole_number(1, kMaxChoices);
  const Field biases = body["logit_bias"];
  if (biases.is_absent()) return params;
  for (const auto& [key, bias] : biases.object().entries()) {
    const std::string_view text = key.as_string();
    std::size_t token = SIZE_MAX;
    std::from_chars(text.begin(), text.end(), token);
    if (token >= model.vocabulary || text != std::to_string(token))
      biases.refuse(fmt::format("has the key '{}', which is no token id from 0 to {}", text.substr(0, 20),
                                model.vocabulary - 1));
    params.logit_bias.emplace_back(static_cast<Token>(token),
                                   Field(bias, fmt::format("logit_bias.{}", token)).number(-100, 100));
  }
  return params;
}

void read_prompts(const Field& prompt, const ServedModel& model, GenerationParams& params) {
  prompt.require(prompt.value().is_string() || prompt.value().is_list(),
                 "text, token ids, or a list of either");
  if (!prompt.value().is_truthy()) prompt.refuse("is empty");
  const bool is_one = prompt.value().is_string() || prompt.value().as_list()[0].is_number();
  if (!is_one && prompt.value().as_list().size() > kMaxChoices)
    prompt.refuse(fmt::format("has more than {} prompts", kMaxChoices));
  for (const Field& each : is_one ? std::vector{prompt} : prompt.items()) {
    if (each.value().is_string()) {
      params.prompts.emplace_back(each.value());
    } else {
      params.prompts.emplace_back(read_tokens(each, model.vocabulary));
      if (!each.value().is_truthy()) each.refuse("is empty");
    }
  }
}

jinja::Value read_chat(const Body& body) {
  if (!body["functions"].is_absent()) body["functions"].refuse("is not supported; use 'tools'");
  // Even an empty object asks for a search.
  if (const Field search = body["web_search_options"]; !search.is_absent()) search.refuse("is not supported");
  for (const Field& message : body["messages"].items()) {
    if (ascii_lower(message["role"].string()) == "tool") message["tool_call_id"].string();
  }
  jinja::Mapping chat = ChatBuilder(body).finish().as_mapping();
  for (const char* key : {"messages", "tools", "tool_choice", "parallel_tool_calls", "verbosity"})
    chat.set(key, body[key].value());
  // API routers accept the reasoning effort in the form that the Responses API has.
  if (const Field effort = body["reasoning"].find("effort"); !effort.is_absent())
    chat.set("reasoning_effort", effort.value());
  return jinja::Value::mapping(std::move(chat));
}

}  // namespace

ParsedRequest read_chat_completion(const Body& body, const ServedModel& model) {
  GenerationParams params = read_options(body, model);
  params.chat = read_chat(body);
  params.reasoning_budget = read_reasoning_budget(body);
  params.keeps_native_call_ids = true;
  params.logprobs = read_logprobs(body);
  auto writer = make_completion_writer(body, params, model);
  return {std::move(params), std::move(writer)};
}

ParsedRequest read_completion(const Body& body, const ServedModel& model) {
  constexpr std::size_t kDefaultMaxTokens = 16;
  GenerationParams params = read_options(body, model);
  if (body.first_of({"max_completion_tokens", "max_tokens", "n_predict"}).is_absent())
    params.max_tokens = kDefaultMaxTokens;
  if (!body["logprobs"].is_absent()) params.logprobs = body["logprobs"].whole_number(0, kMaxTopLogprobs);
  params.echoes_prompt = body["echo"].boolean_or(false);
  if (!body["best_of"].is_absent() &&
      body["best_of"].whole_number(1) > static_cast<std::int64_t>(params.choices))
    body["best_of"].refuse("is not supported");
  params.answer = read_answer_fields(body);
  if (const std::string_view suffix = body["suffix"].string_or_empty(); !suffix.empty()) {
    if (params.echoes_prompt) body["echo"].refuse("cannot be combined with 'suffix'");
    params.infill = {std::string(body["prompt"].string()), std::string(suffix)};
  } else {
    read_prompts(body["prompt"], model, params);
  }
  auto writer = make_completion_writer(body, params, model);
  return {std::move(params), std::move(writer)};
}

}  // namespace sluice::session
