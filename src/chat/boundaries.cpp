// Chat templates do not say where their messages end. This file finds the boundaries by rendering variations
// of a conversation, and by looking for stop tokens, which a request's text cannot produce.
#include <algorithm>

#include "base/error.h"
#include "chat/content.h"
#include "chat/conversation.h"
#include "chat/text_model.h"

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

// Turns the position where two renderings diverge into a safe boundary. They diverge within a message's
// header or text, so the end of the previous message is safer, if it is close.
std::size_t safe_boundary(std::size_t divergence, std::span<const std::size_t> ends) {
  constexpr std::size_t kLongestOpening = 24;
  const auto after = std::upper_bound(ends.begin(), ends.end(), divergence);
  if (after != ends.begin() && divergence - *std::prev(after) <= kLongestOpening) return *std::prev(after);
  return divergence - std::min<std::size_t>(divergence, 1);  // the last token may merge with what follows
}

// Appends what a client would send next: a result for each tool call of the last message, or else a user
// message.
Conversation continued(Conversation conversation, std::string_view content) {
  const Value* found = conversation.messages.back().find("tool_calls");
  const jinja::List calls = found != nullptr ? found->as_list() : jinja::List();
  if (calls.empty()) append_message(conversation, "user", content);
  for (const Value& call : calls) {
    append_message(conversation, "tool", content);
    if (const Value id = call.member("id"); id.is_string())
      conversation.messages.back().set("tool_call_id", id);
  }
  conversation.add_generation_prompt = true;
  return conversation;
}

// A position in a conversation: after the first `parts` parts of a message's content.
struct Place {
  std::size_t message;
  std::size_t parts;
};

std::vector<Place> hinted_places(const Conversation& conversation) {
  constexpr std::size_t kMaxMarked = 2;
  const std::vector<jinja::Mapping>& messages = conversation.messages;
  const auto parts_of = [&](std::size_t index) {
    const Value& content = conversation.given_contents[index];
    return content.is_list() ? std::span(content.as_list()) : std::span<const Value>();
  };
  std::vector<Place> places;
  for (std::size_t i = 1; is_system(messages[0]) && i < parts_of(0).size() && places.size() < kMaxMarked;
       ++i) {
    if (!parts_of(0)[i - 1].member("cache_control").is_absent()) places.push_back({0, i});
  }
  // Clients send changing counters as final system messages, and reminders as the user message's last part.
  std::size_t end = messages.size();
  while (end > 0 && is_system(messages[end - 1])) --end;
  if (end == 0) return places;
  if (end < messages.size()) places.push_back({end, 0});
  if (const std::size_t parts = parts_of(end - 1).size();
      parts > 1 && messages[end - 1].find("role")->as_string() == "user")
    places.push_back({end - 1, parts - 1});
  return places;
}

// Returns a conversation that is identical up to `place` and differs after it.
Conversation diverging_at(Conversation conversation, Place place) {
  conversation.messages.resize(place.message + (place.parts == 0 ? 0 : 1));
  conversation.given_contents.resize(conversation.messages.size());
  if (place.parts == 0) return conversation;
  Value& content = conversation.given_contents.back();
  jinja::List parts = content.as_list();
  parts.resize(place.parts);
  parts.push_back(object_value({{"text", text_value("\x01")}}));
  content = Value::list(std::move(parts));
  conversation.messages.back().set("content", joined_text(content));
  if (is_system(conversation.messages.back())) append_message(conversation, "user", "\x01");
  return conversation;
}

}  // namespace

Prompt TextModel::try_encode(Conversation conversation) const {
  try {
    return chat_prompt(std::move(conversation));
  } catch (const Error&) {
    return {};
  }
}

Boundaries TextModel::boundaries(Conversation conversation, std::span<const Token> ids) const {
  Boundaries found{.message_ends = message_ends(ids, stop_tokens_)};
  const auto divergence = [&](Conversation variation) {
    return safe_boundary(common_prefix(ids, try_encode(std::move(variation)).ids), found.message_ends);
  };
  conversation.add_generation_prompt = false;
  conversation.answer_prefix.clear();
  conversation.reasoning_prefix.clear();
  found.history = divergence(conversation);
  for (const Place& place : hinted_places(conversation)) {
    const bool is_in_system_text = place.parts != 0 && is_system(conversation.messages[place.message]);
    (is_in_system_text ? found.cache_control_ends : found.volatile_text)
        .push_back(divergence(diverging_at(conversation, place)));
  }

  const auto first_turn = std::ranges::find_if_not(conversation.messages, is_system);
  conversation.messages.erase(first_turn, conversation.messages.end());
  conversation.given_contents.resize(conversation.messages.size());
  append_message(conversation, "user", "\x01");
  found.preamble = divergence(std::move(conversation));
  return found;
}

Prompt TextModel::next_turn_start(Conversation conversation) const {
  if (const std::string reply = std::exchange(conversation.answer_prefix, {}); !reply.empty()) {
    append_message(conversation, "assistant", reply);
    if (!conversation.reasoning_prefix.empty())
      conversation.messages.back().set("reasoning_content", text_value(conversation.reasoning_prefix));
  }
  conversation.reasoning_prefix.clear();
  Prompt start = try_encode(continued(conversation, "a"));
  const std::size_t divergence = common_prefix(start.ids, try_encode(continued(conversation, "1")).ids);
  start.ids.resize(safe_boundary(divergence, message_ends(start.ids, stop_tokens_)));
  return {.text = {}, .ids = std::move(start.ids), .images = std::move(start.images)};
}

}  // namespace sluice
