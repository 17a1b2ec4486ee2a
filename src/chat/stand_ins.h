// Rewrites of a conversation for templates that cannot express what agents send.
#pragma once

#include "chat/conversation.h"

namespace sluice {

// Appends each system message except the first to the preceding user message or tool result, or else turns it
// into a user message. The text stays in place, so the prompt before it does not change. Appending starts no
// new turn, which would make some templates drop the reasoning so far.
void fold_late_system_messages(std::vector<jinja::Mapping>& messages);

// If the first message is a system message, moves its text to the start of the first user message.
void fold_leading_system_message(std::vector<jinja::Mapping>& messages);

// Adds a user message after the system prompt if the conversation has none, as happens after some clients
// compact their context.
void ensure_user_message(std::vector<jinja::Mapping>& messages);

// Gives each tool result the `name` of the latest call with its id. Inkling's template would otherwise search
// the whole conversation for each result, which a long task's rendering has no time for.
void name_tool_results(std::vector<jinja::Mapping>& messages);

// Returns text that declares tools in the middle of a conversation, which leaves the earlier prompt
// unchanged.
std::string late_tools_text(const jinja::List& tools);

// Moves the tools that system messages declare to the conversation's tool list. Once that list is non-empty
// and the turns have begun, they are declared in the message's text instead.
void hoist_tools(Conversation& conversation);

// Writes tools, tool calls and tool results into the messages' text, in the Hermes format.
void spell_out_tools(Conversation& conversation);

}  // namespace sluice
