#include "session/prepared_request.h"

#include "base/error.h"

namespace sluice::session {

using jinja::Value;

PreparedRequest::PreparedRequest(GenerationParams given, const ServedModel& served,
                                 RequestMemory::Lease& held, std::size_t max_tokens)
    : model(served),
      lease(held),
      params(std::move(given)),
      sampling(params.sampling.completed_by(model.sampling_flags).applied_to(model.default_sampling)) {
  model.pooling.require_lm_head();
  if (const std::optional<Infill> infill = std::exchange(params.infill, std::nullopt)) {
    lease.take(kMemoryPerTextByte * infill->text_bytes());
    InfillPrompt prompt = infill_prompt(*infill, model.text_for(lease, max_tokens));
    prompts = {std::move(prompt.ids)};
    boundaries = std::move(prompt.boundaries);
    std::ranges::copy(prompt.stop_tokens, std::back_inserter(params.stop_tokens));
    is_infill = true;
  }
  for (auto& prompt : std::exchange(params.prompts, {})) {
    if (const Value* text = std::get_if<Value>(&prompt)) {
      lease.take(kMemoryPerTextByte * text->as_string().size());
      prompt = model.text_for(lease, max_tokens).raw_prompt(text->as_string());
    }
    prompts.push_back(std::get<std::vector<Token>>(std::move(prompt)));
    if (prompts.back().empty()) fail("'prompt' is empty");
  }
  if (!params.chat.is_defined()) return;
  conversation = model.read_chat(params.chat, params.cache_salt);
  rules = read_reply_rules(std::exchange(params.chat, {}), model.text.call_syntax());
  rules.reasoning_tags = model.text.reasoning_tags();
  if (rules.answer && !conversation->answer_prefix.empty())
    fail("a final message of the assistant's cannot be continued in a JSON format or a grammar");
  Prompt prompt = model.chat_prompt(*conversation, lease, max_tokens);
  prompts = {std::move(prompt.ids)};
  images = std::move(prompt.images);
  start = prompt.start;
  opening = prompt.opening;
}

std::size_t PreparedRequest::prompt_tokens() const {
  std::size_t tokens = 0;
  for (const std::vector<Token>& prompt : prompts) tokens += prompt.size();
  return tokens - opening;
}

// A response is put together from nested parts, so its text is there several times over.
std::size_t PreparedRequest::memory_for(Token token) const {
  constexpr std::size_t kPerToken = 64;
  constexpr std::size_t kPerByte = 16;
  constexpr std::size_t kPerLogprob = 640;
  return kPerToken + kPerByte * model.text.tokenizer().bytes(token).size() +
         (params.logprobs ? kPerLogprob * (1 + *params.logprobs) : 0);
}

void PreparedRequest::complete() {
  // The engine holds each choice's prompt several times, and indexes it for n-gram drafting.
  constexpr std::size_t kPerPromptToken = 48;
  for (const std::vector<Token>& prompt : prompts) {
    std::uint64_t bytes = kPerPromptToken * prompt.size();
    if (params.echoes_prompt) {
      for (const Token token : prompt) bytes += memory_for(token);
    }
    lease.take(params.choices * bytes);
  }
  const Tokenizer& tokenizer = model.text.tokenizer();
  if (params.answer) language = answer_language(*params.answer, tokenizer, lease.charge());
  if (!conversation) return;
  for (const PromptImage& each : images) model.images->check(*each.image);
  language = reply_language(rules, model.text.call_syntax(), start, tokenizer, lease.charge());
  boundaries = model.text.boundaries(*conversation, prompts[0]);
  if (params.reasoning_budget)
    reasoning_end = sluice::reasoning_end(rules, model.text.call_syntax(), tokenizer);
  for (const jinja::Mapping& message : conversation->messages) {
    if (const Value* id = message.find("tool_call_id")) call_ids.emplace(id->as_string());
  }
}

Prompt PreparedRequest::next_turn_start(const Choice& reply) const {
  if (!conversation || !params.uses_cache || reply.is_cut()) return {};
  Conversation next = *conversation;
  bool has_replies = false;
  bool has_reasoning = false;
  for (const jinja::Mapping& message : next.messages) {
    has_replies = has_replies || has_role(message, "assistant");
    has_reasoning = has_reasoning || message.find("reasoning_content") != nullptr;
  }
  append_message(next, "assistant",
                 std::exchange(next.answer_prefix, {}) + reply.joined(ContentBlock::Kind::kText));
  // A client that has not sent reasoning back so far will not now.
  if (const std::string reasoning =
          std::exchange(next.reasoning_prefix, {}) + reply.joined(ContentBlock::Kind::kReasoning);
      !reasoning.empty() && (has_reasoning || !has_replies))
    next.messages.back().set("reasoning_content", text_value(reasoning));
  jinja::List calls;
  for (const ContentBlock& block : reply.blocks) {
    if (block.kind != ContentBlock::Kind::kCall) continue;
    const Value arguments =
        params.sends_arguments_as_object ? parse_arguments(block.text) : text_value(block.text);
    calls.push_back(call_value(block.id, block.name, arguments));
  }
  if (!calls.empty()) next.messages.back().set("tool_calls", Value::list(std::move(calls)));
  return model.text.next_turn_start(std::move(next));
}

}  // namespace sluice::session
