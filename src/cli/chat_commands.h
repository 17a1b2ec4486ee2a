// The commands of the terminal chat, such as /system.
#pragma once

#include <string_view>
#include <vector>

#include "chat/message.h"

namespace sluice::cli {

enum class ChatCommand { kNone, kSystem, kHelp, kClear, kLeave };

// Applies the command in `said` to the conversation, and returns which it was. Throws if it is unknown.
ChatCommand run_chat_command(std::string_view said, bool is_raw, std::vector<Message>& messages);

}  // namespace sluice::cli
