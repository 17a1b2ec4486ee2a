#pragma once

#include <set>

#include "chat/conversation.h"
#include "output/reply_grammar.h"
#include "session/generation_params.h"

namespace sluice::session {

// GenerationParams that have been validated and tokenized for one model. The constructor throws an Error that
// says what is wrong with the request.
struct PreparedRequest {
  // The lease must outlive this object. Throws TooManyTokens if a prompt's size in bytes already shows that
  // it has more than `max_tokens` tokens.
  PreparedRequest(GenerationParams given, const ServedModel& served, RequestMemory::Lease& held,
                  std::size_t max_tokens = SIZE_MAX);

  std::size_t choices() const { return prompts.size() * params.choices; }
  const std::vector<Token>& prompt_of(std::size_t choice) const { return prompts[choice / params.choices]; }
  // The number of prompt tokens, as Usage reports it.
  std::size_t prompt_tokens() const;
  bool is_chat() const { return conversation.has_value(); }
  // The memory that a token takes until the response is sent, as text and with any log-probabilities.
  std::size_t memory_for(Token token) const;

  // Checks any new pictures, and works out where to take snapshots and how to constrain the reply. Only
  // counting tokens does not need this step.
  void complete();
  // The tokens that the client's next prompt will start with, if it sends this reply back. The result may be
  // empty.
  Prompt next_turn_start(const Choice& reply) const;

  const ServedModel& model;
  RequestMemory::Lease& lease;
  GenerationParams params;  // without its chat and its prompts
  std::vector<std::vector<Token>> prompts;
  Sampling sampling;
  std::shared_ptr<const grammar::Language> language;
  Boundaries boundaries;
  bool is_infill = false;

  // The members below are set only for a chat.
  std::optional<Conversation> conversation;
  std::vector<PromptImage> images;
  ReplyRules rules;
  ReplyStart start = ReplyStart::kAnswer;
  std::size_t opening = 0;
  std::vector<Token> reasoning_end;  // the tokens that end the reasoning, if it has a budget
  std::set<std::string> call_ids;    // the ids of the tool calls in the chat's history
};

}  // namespace sluice::session
