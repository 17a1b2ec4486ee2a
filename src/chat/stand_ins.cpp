#include "chat/stand_ins.h"

#include <algorithm>
#include <map>

namespace sluice {
namespace {

using jinja::Mapping;
using jinja::Value;

std::string_view role_of(const Mapping& message) { return message.find("role")->as_string(); }

void set_role(Mapping& message, std::string_view role) {
  message.set("role", Value::string(role, Origin::kTemplate));
}

TracedText enclosed(std::string_view before, const TracedText& text, std::string_view after) {
  TracedText whole(before, Origin::kTemplate);
  whole.append(text);
  whole.append(after, Origin::kTemplate);
  return whole;
}

// Collects additions to a message's text. Setting the content after each one would copy the text every time.
class Draft {
 public:
  explicit Draft(const Mapping& message) : message_(message), text_(message.find("content")->as_text()) {}
  Draft(std::string_view role, TracedText text) : text_(std::move(text)) { set_role(message_, role); }

  std::string_view role() const { return role_of(message_); }

  void add(std::string_view separator, const TracedText& more) {
    if (text_.size() != 0) text_.append(separator, Origin::kTemplate);
    text_.append(more);
  }

  Mapping finish() && {
    message_.set("content", Value::string(std::move(text_)));
    return std::move(message_);
  }

 private:
  Mapping message_;
  TracedText text_;
};

std::vector<Mapping> finish(std::vector<Draft> drafts) {
  std::vector<Mapping> messages;
  messages.reserve(drafts.size());
  for (Draft& draft : drafts) messages.push_back(std::move(draft).finish());
  return messages;
}

std::string tool_lines(const jinja::List& tools) {
  std::string lines;
  for (const Value& tool : tools) lines += spaced_json(tool) + '\n';
  return lines;
}

TracedText tools_text(const jinja::List& tools) {
  return enclosed("These tools are at hand:\n<tools>\n", {tool_lines(tools), Origin::kRequest},
                  "</tools>\nTo use one, write:\n<tool_call>\n{\"name\": NAME, \"arguments\": JSON_OBJECT}\n"
                  "</tool_call>");
}

TracedText call_text(const Value& function) {
  const Value arguments = function.member("arguments");
  const std::string call =
      "{\"name\": " + spaced_json(function.member("name")) + ", \"arguments\": " +
      (arguments.is_string() ? std::string(arguments.as_string()) : spaced_json(arguments));
  return enclosed("<tool_call>\n", {call, Origin::kRequest}, "}\n</tool_call>");
}

}  // namespace

void fold_late_system_messages(std::vector<Mapping>& messages) {
  std::vector<Draft> drafts;
  for (const Mapping& message : messages) {
    if (drafts.empty() || !is_system(message)) {
      drafts.emplace_back(message);
      continue;
    }
    TracedText note = enclosed("<system>\n", message.find("content")->as_text(), "\n</system>");
    if (drafts.back().role() == "assistant") {
      drafts.emplace_back("user", std::move(note));
    } else {
      drafts.back().add("\n\n", note);
    }
  }
  messages = finish(std::move(drafts));
}

void fold_leading_system_message(std::vector<Mapping>& messages) {
  if (messages.empty() || !is_system(messages[0])) return;
  Draft merged("user", messages[0].find("content")->as_text());
  if (messages.size() > 1 && has_role(messages[1], "user")) {
    merged.add("\n\n", messages[1].find("content")->as_text());
    messages.erase(messages.begin() + 1);
  }
  messages[0] = std::move(merged).finish();
}

void ensure_user_message(std::vector<Mapping>& messages) {
  if (std::ranges::any_of(messages, [](const Mapping& message) { return has_role(message, "user"); })) return;
  messages.insert(std::ranges::find_if_not(messages, is_system),
                  Draft("user", {"Go on.", Origin::kTemplate}).finish());
}

void name_tool_results(std::vector<Mapping>& messages) {
  std::map<std::string, Value, std::less<>> names;  // by call id
  for (Mapping& message : messages) {
    if (const Value* calls = message.find("tool_calls")) {
      for (const Value& call : calls->as_list()) {
        if (const Value id = call.member("id"); id.is_string())
          names[std::string(id.as_string())] = call.member("function").member("name");
      }
    }
    const Value* id = message.find("tool_call_id");
    if (!has_role(message, "tool") || id == nullptr || message.find("name") != nullptr) continue;
    if (const auto found = names.find(id->as_string()); found != names.end())
      message.set("name", found->second);
  }
}

std::string late_tools_text(const jinja::List& tools) {
  return "These tools can now be called like the others:\n<tools>\n" + tool_lines(tools) + "</tools>";
}

void hoist_tools(Conversation& conversation) {
  std::vector<Mapping> kept;
  bool have_turns_begun = false;
  for (Mapping& message : conversation.messages) {
    have_turns_begun = have_turns_begun || !is_system(message);
    const Value* tools = message.find("tools");
    if (!is_system(message) || tools == nullptr || !tools->is_list()) {
      kept.push_back(std::move(message));
    } else if (have_turns_begun && !conversation.tools.empty()) {
      Draft draft("system", message.find("content")->as_text());
      draft.add("\n\n", {late_tools_text(tools->as_list()), Origin::kRequest});
      kept.push_back(std::move(draft).finish());
    } else {
      conversation.tools.insert(conversation.tools.end(), tools->as_list().begin(), tools->as_list().end());
      if (message.find("content")->is_truthy() || conversation.messages.size() == 1)
        kept.push_back(std::move(message));
    }
  }
  conversation.messages = std::move(kept);
}

void spell_out_tools(Conversation& conversation) {
  std::vector<Draft> drafts;
  if (!conversation.tools.empty() && (conversation.messages.empty() || !is_system(conversation.messages[0])))
    drafts.emplace_back("system", TracedText());
  bool follows_result = false;
  for (const Mapping& message : conversation.messages) {
    const bool is_result = role_of(message) == "tool" && !conversation.tools.empty();
    if (is_result) {
      if (!follows_result) drafts.emplace_back("user", TracedText());
      drafts.back().add(
          "\n", enclosed("<tool_response>\n", message.find("content")->as_text(), "\n</tool_response>"));
    } else {
      drafts.emplace_back(message);
    }
    follows_result = is_result;
    if (const Value* calls = message.find("tool_calls")) {
      for (const Value& call : calls->as_list()) drafts.back().add("\n", call_text(call.member("function")));
    }
  }
  if (!conversation.tools.empty()) drafts.front().add("\n\n", tools_text(conversation.tools));
  conversation.messages = finish(std::move(drafts));
}

}  // namespace sluice
