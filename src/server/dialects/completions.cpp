// OpenAI's chat completions, and its completions of plain text.
#include <charconv>

#include "server/dialects/settings.h"
#include "server/dialects/writers.h"

namespace sluice::server {
namespace {

constexpr std::size_t kMostChoices = 128;
constexpr std::size_t kMostRivals = 20;

Task read_options(const Field& body, const Field& max_tokens, const ServedModel& model) {
  Task task = read_settings(body, max_tokens, body["stop"]);
  if (!body["n"].is_absent()) task.choices = body["n"].whole_number(1, kMostChoices);
  const Field biases = body["logit_bias"];
  if (biases.is_absent()) return task;
  for (const auto& [key, bias] : biases.object().entries()) {
    const std::string_view text = key.as_string();
    std::size_t token = SIZE_MAX;
    std::from_chars(text.begin(), text.end(), token);
    if (token >= model.vocabulary || text != std::to_string(token))
      biases.refuse(fmt::format("has the key '{}', which is no token id from 0 to {}", text.substr(0, 20),
                                model.vocabulary - 1));
    task.logit_bias.emplace_back(static_cast<Token>(token),
                                 Field(bias, fmt::format("logit_bias.{}", token)).number(-100, 100));
  }
  return task;
}

std::vector<std::vector<Token>> read_prompts(const Field& prompt, const ServedModel& model) {
  prompt.require(prompt.value().is_string() || prompt.value().is_list(),
                 "text, token ids, or a list of either");
  if (!prompt.value().is_truthy()) prompt.refuse("is empty");
  const bool is_one = prompt.value().is_string() || prompt.value().as_list()[0].is_number();
  if (!is_one && prompt.value().as_list().size() > kMostChoices)
    prompt.refuse(fmt::format("has more than {} prompts", kMostChoices));
  std::vector<std::vector<Token>> prompts;
  for (const Field& each : is_one ? std::vector{prompt} : prompt.items()) {
    prompts.push_back(each.value().is_string() ? model.text.raw_prompt(each.string())
                                               : read_tokens(each, model.vocabulary));
    if (prompts.back().empty()) each.refuse("is empty");
  }
  return prompts;
}

}  // namespace

Call read_chat_completion(const Field& body, const ServedModel& model) {
  const Field limit = body["max_completion_tokens"];
  Task task = read_options(body, limit.is_absent() ? body["max_tokens"] : limit, model);
  task.chat = body.value();
  task.keeps_native_call_ids = true;
  if (body["logprobs"].boolean_or(false))
    task.logprobs = body["top_logprobs"].is_absent() ? 0 : body["top_logprobs"].whole_number(0, kMostRivals);
  if (!body["functions"].is_absent()) body["functions"].refuse("is not supported; use 'tools'");
  for (const Field& message : body["messages"].items()) {
    if (message["role"].string() == "tool") message["tool_call_id"].string();
  }
  auto writer = make_completion_writer(body, task, model);
  return {std::move(task), std::move(writer)};
}

Call read_completion(const Field& body, const ServedModel& model) {
  constexpr std::size_t kUsualLength = 16;
  Task task = read_options(body, body["max_tokens"], model);
  if (body["max_tokens"].is_absent()) task.max_tokens = kUsualLength;
  if (!body["logprobs"].is_absent()) task.logprobs = body["logprobs"].whole_number(0, kMostRivals);
  if (!body["suffix"].string_or_empty().empty()) body["suffix"].refuse("is not supported");
  if (body["echo"].boolean_or(false) && task.logprobs)
    body["echo"].refuse("is not supported together with 'logprobs'");
  if (!body["best_of"].is_absent() &&
      body["best_of"].whole_number(1) > static_cast<std::int64_t>(task.choices))
    body["best_of"].refuse("is not supported");
  task.prompts = read_prompts(body["prompt"], model);
  auto writer = make_completion_writer(body, task, model);
  return {std::move(task), std::move(writer)};
}

}  // namespace sluice::server
