#include "cli/chat_commands.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/unicode.h"

namespace sluice::cli {
namespace {

constexpr const char* kChatHelp = R"(/system TEXT  sets the system message; alone, it shows it
/clear        starts afresh, with the same system message
/bye, /exit   leave, as Ctrl-D does
Ctrl-C stops a reply. End a line with \ to go on in the next. To send text such as /tmp, put a space before it.
)";

// Returns the command that a message starts with, or nothing. A path or a comment in C is no command.
std::string_view command_in(std::string_view said) {
  const std::string_view word = said.substr(0, said.find_first_of(" \t\n"));
  const bool is_command = word.starts_with('/') && std::ranges::all_of(word.substr(1), [](unsigned char c) {
                            return std::isalpha(c) != 0 || c == '?';
                          });
  return is_command ? word : "";
}

void set_or_show_system(std::string_view text, std::vector<Message>& messages) {
  const bool has_one = !messages.empty() && messages.front().role == "system";
  if (text.empty()) {
    fmt::print(stderr, "{}\n", has_one ? printable(messages.front().content) : "There is no system message.");
    return;
  }
  if (!has_one) messages.insert(messages.begin(), {"system", ""});
  messages.front().content = text;
}

}  // namespace

ChatCommand run_chat_command(std::string_view said, bool is_raw, std::vector<Message>& messages) {
  const std::string_view command = command_in(said);
  if (command.empty()) return ChatCommand::kNone;
  const std::string_view rest = trim_start(said.substr(command.size()), is_python_space);
  if (command == "/system") {
    if (is_raw) fail("--raw has no system message");
    set_or_show_system(rest, messages);
    return ChatCommand::kSystem;
  }
  if (command == "/help" || command == "/?") {
    std::fputs(kChatHelp, stderr);
    return ChatCommand::kHelp;
  }
  if (command == "/clear" && rest.empty()) {
    std::erase_if(messages, [](const Message& message) { return message.role != "system"; });
    return ChatCommand::kClear;
  }
  if ((command == "/bye" || command == "/exit") && rest.empty()) return ChatCommand::kLeave;
  fail("that is no command, and was not sent; see /help");
}

}  // namespace sluice::cli
