// Rewrites of a conversation for templates that cannot express what agents send.
#pragma once

#include "text/chat/conversation.h"

namespace sluice {

// Appends each system message but the first to the user's message or the result before it, or else makes it a
// user's. It stays where it stands, so the prompt before it does not change, and it starts no new turn, which
// would make some templates drop the reasoning so far.
void fold_late_system_messages(std::vector<jinja::Mapping>& messages);

// Moves the tools that system messages declare to the conversation's list.
void hoist_tools(Conversation& conversation);

// Writes tools, calls and results into the messages' text, in the Hermes form.
void spell_out_tools(Conversation& conversation);

}  // namespace sluice
