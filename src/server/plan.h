#pragma once

#include <set>

#include "server/task.h"
#include "text/chat/conversation.h"
#include "text/output/reply_grammar.h"

namespace sluice::server {

// A task, checked and worked out for one model. Building it throws an Error that says what is wrong with the
// task.
struct Plan {
  Plan(Task given, const ServedModel& served);

  std::size_t choices() const { return task.prompts.size() * task.choices; }
  // As the usage reports them.
  std::size_t prompt_tokens() const;
  bool is_chat() const { return conversation.has_value(); }

  // Finds where to take snapshots and how to constrain the reply, which counting tokens does not need.
  void complete();
  // What the client's next prompt will start with, if it sends this reply back. May be empty.
  std::vector<Token> next_turn_start(const Choice& reply) const;

  const ServedModel& model;
  Task task;  // with a chat's prompt among its `prompts`
  Sampling sampling;

  // Of a chat.
  std::optional<Conversation> conversation;
  ReplyRules rules;
  ReplyStart start = ReplyStart::kAnswer;
  std::size_t opening = 0;
  Boundaries boundaries;
  std::shared_ptr<const grammar::Language> language;
  std::set<std::string> call_ids;  // in its history
};

}  // namespace sluice::server
