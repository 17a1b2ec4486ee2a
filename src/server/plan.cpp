#include "server/plan.h"

#include "base/error.h"

namespace sluice::server {

using jinja::Value;

Plan::Plan(Task given, const ServedModel& served)
    : model(served),
      task(std::move(given)),
      sampling(task.sampling.completed_by(model.sampling_flags).applied_to(model.sampling_advice)) {
  if (!task.chat.is_defined()) return;
  conversation = read_conversation(task.chat);
  Prompt prompt = model.chat_prompt(*conversation);
  rules = read_reply_rules(task.chat, model.text.call_syntax());
  if (rules.answer && !conversation->begun_reply.empty())
    fail("a final message of the assistant's cannot be continued in a JSON format");
  task.prompts = {std::move(prompt.ids)};
  task.chat = {};
  start = prompt.start;
  opening = prompt.opening;
}

std::size_t Plan::prompt_tokens() const {
  std::size_t tokens = 0;
  for (const std::vector<Token>& prompt : task.prompts) tokens += prompt.size();
  return tokens - opening;
}

void Plan::complete() {
  if (!conversation) return;
  language = reply_language(rules, model.text.call_syntax(), start, model.text.tokenizer());
  boundaries = model.text.boundaries(*conversation, task.prompts[0]);
  for (const jinja::Mapping& message : conversation->messages) {
    if (const Value* id = message.find("tool_call_id")) call_ids.emplace(id->as_string());
  }
}

std::vector<Token> Plan::next_turn_start(const Choice& reply) const {
  if (!conversation || reply.is_cut()) return {};
  Conversation next = *conversation;
  bool has_replies = false;
  bool has_reasoning = false;
  for (const jinja::Mapping& message : next.messages) {
    has_replies = has_replies || message.find("role")->as_string() == "assistant";
    has_reasoning = has_reasoning || message.find("reasoning_content") != nullptr;
  }
  append_message(next, "assistant", std::exchange(next.begun_reply, {}) + reply.joined(Block::Kind::kText));
  // A client that has not sent reasoning back so far will not now.
  if (const std::string reasoning = reply.joined(Block::Kind::kReasoning);
      !reasoning.empty() && (has_reasoning || !has_replies))
    next.messages.back().set("reasoning_content", text_value(reasoning));
  jinja::List calls;
  for (const Block& block : reply.blocks) {
    if (block.kind != Block::Kind::kCall) continue;
    const Value arguments =
        task.sends_arguments_as_object ? parse_arguments(block.text) : text_value(block.text);
    calls.push_back(call_value(block.id, block.name, arguments));
  }
  if (!calls.empty()) next.messages.back().set("tool_calls", Value::list(std::move(calls)));
  return model.text.next_turn_start(std::move(next));
}

}  // namespace sluice::server
