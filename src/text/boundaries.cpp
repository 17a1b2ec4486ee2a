// Templates do not say where their messages end. That is found by rendering variations of a conversation, and
// from the stop tokens, which no request's text can spell.
#include <algorithm>

#include "base/error.h"
#include "text/chat/conversation.h"
#include "text/text_model.h"

namespace sluice {
namespace {

using jinja::Value;

std::vector<std::size_t> message_ends(std::span<const Token> ids, std::span<const Token> stop_tokens) {
  std::vector<std::size_t> ends;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (std::binary_search(stop_tokens.begin(), stop_tokens.end(), ids[i])) ends.push_back(i + 1);
  }
  return ends;
}

// Two renderings part within a message's opening or its text. The end of the one before is safer, if it is
// near.
std::size_t settled(std::size_t parting, std::span<const std::size_t> ends) {
  constexpr std::size_t kLongestOpening = 24;
  const auto after = std::upper_bound(ends.begin(), ends.end(), parting);
  if (after != ends.begin() && parting - *std::prev(after) <= kLongestOpening) return *std::prev(after);
  return parting - std::min<std::size_t>(parting, 1);  // the last token may merge with what follows
}

void append(Conversation& conversation, std::string_view role, std::string_view content) {
  jinja::Mapping message;
  message.set("role", Value::string(role, Origin::kRequest));
  message.set("content", Value::string(content, Origin::kRequest));
  conversation.given_contents.push_back(*message.find("content"));
  conversation.messages.push_back(std::move(message));
}

// With what a client sends next: a result for each call of the last message, or else a user's message.
Conversation continued(Conversation conversation, std::string_view content) {
  const Value* found = conversation.messages.back().find("tool_calls");
  const jinja::List calls = found != nullptr ? found->as_list() : jinja::List();
  if (calls.empty()) append(conversation, "user", content);
  for (const Value& call : calls) {
    append(conversation, "tool", content);
    if (const Value id = call.member("id"); id.is_string())
      conversation.messages.back().set("tool_call_id", id);
  }
  conversation.add_generation_prompt = true;
  return conversation;
}

}  // namespace

std::vector<Token> TextModel::try_encode(Conversation conversation) const {
  try {
    return encode(std::move(conversation)).ids;
  } catch (const Error&) {
    return {};
  }
}

Boundaries TextModel::find_boundaries(Conversation conversation, std::span<const Token> ids) const {
  Boundaries found{.message_ends = message_ends(ids, stop_tokens_)};
  conversation.add_generation_prompt = false;
  found.history = settled(common_prefix(ids, try_encode(conversation)), found.message_ends);

  const auto first_turn = std::ranges::find_if(conversation.messages, [](const jinja::Mapping& message) {
    const auto& role = message.find("role")->as_string();
    return role != "system" && role != "developer";
  });
  conversation.messages.erase(first_turn, conversation.messages.end());
  conversation.given_contents.resize(conversation.messages.size());
  append(conversation, "user", "\x01");
  found.preamble = settled(common_prefix(ids, try_encode(std::move(conversation))), found.message_ends);
  return found;
}

std::vector<Token> TextModel::find_next_turn_start(const Conversation& conversation) const {
  std::vector<Token> ids = try_encode(continued(conversation, "a"));
  const std::size_t parting = common_prefix(ids, try_encode(continued(conversation, "1")));
  ids.resize(settled(parting, message_ends(ids, stop_tokens_)));
  return ids;
}

Boundaries TextModel::boundaries(const OrderedJson& request, std::span<const Token> ids) const {
  return find_boundaries(read_conversation(request), ids);
}

Boundaries TextModel::boundaries(std::span<const Message> messages, std::span<const Token> ids) const {
  return find_boundaries(read_conversation(messages, true), ids);
}

std::vector<Token> TextModel::next_turn_start(const OrderedJson& request) const {
  return find_next_turn_start(read_conversation(request));
}

std::vector<Token> TextModel::next_turn_start(std::span<const Message> messages) const {
  return find_next_turn_start(read_conversation(messages, true));
}

}  // namespace sluice
