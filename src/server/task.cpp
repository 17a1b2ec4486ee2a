#include "server/task.h"

#include <fmt/format.h>

#include <random>

namespace sluice::server {

Prompt ServedModel::chat_prompt(const Conversation& conversation) const {
  if (!text.has_chat_template())
    fail("the model has no chat template; start the server with --chat-template");
  if (!text.chat_error().empty()) fail("the model's chat template is faulty; the server's log says why");
  return text.chat_prompt(conversation);
}

std::string new_id(std::string_view prefix) {
  thread_local std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

}  // namespace sluice::server
