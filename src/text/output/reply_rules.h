#pragma once

#include <optional>

#include "text/jinja/value.h"
#include "text/message.h"

namespace sluice {

struct SchemaRule {
  jinja::Value schema;
  bool is_strict = false;
  std::string field;  // of the request, for messages
};

struct Tool {
  static constexpr std::size_t kLongestName = 256;

  std::string name;
  SchemaRule parameters;
};

// What a request demands of the form of its reply.
struct ReplyRules {
  enum class Calls { kAllowed, kForbidden, kRequired };

  std::vector<Tool> tools;  // that may be called
  Calls calls = Calls::kAllowed;
  bool is_one_call_enough = false;
  std::optional<SchemaRule> answer;

  // Null if there is none.
  const Tool* find_tool(std::string_view name) const;
};

// From the tools, tool_choice, parallel_tool_calls and response_format of a chat-completions body, and the
// tools of its system messages. An Error names the field at fault.
ReplyRules read_reply_rules(const jinja::Value& request, CallSyntax syntax);

}  // namespace sluice
