#include "session/response_store.h"

#include <algorithm>

namespace sluice::session {
namespace {

std::uint64_t bytes_of(const ResponseStore::Response& response) {
  constexpr std::uint64_t kOverhead = 512;  // the ids, and the nodes of the containers
  return kOverhead + response.input.size() + response.output.size();
}

}  // namespace

bool MemoryResponseStore::add(Response response) {
  response.input.shrink_to_fit();
  response.output.shrink_to_fit();
  const std::uint64_t own_bytes = bytes_of(response);
  const std::lock_guard lock(mutex_);
  const Conversation earlier = touch(response.previous_id);
  std::uint64_t whole = own_bytes;
  for (const auto& each : earlier) whole += bytes_of(*each);
  if (whole > max_bytes_ || (earlier.empty() && !response.previous_id.empty())) return false;

  while (bytes_ + own_bytes > max_bytes_) {
    bytes_ -= bytes_of(*order_.front());
    by_id_.erase(order_.front()->id);
    order_.pop_front();
  }
  const auto added = order_.insert(std::prev(order_.end(), std::ssize(earlier)),
                                   std::make_shared<const Response>(std::move(response)));
  by_id_.emplace((*added)->id, added);
  bytes_ += own_bytes;
  return true;
}

ResponseStore::Conversation MemoryResponseStore::find(std::string_view id) {
  const std::lock_guard lock(mutex_);
  return touch(id);
}

ResponseStore::Conversation MemoryResponseStore::touch(std::string_view id) {
  Conversation conversation;
  for (auto found = by_id_.find(id); found != by_id_.end();
       found = by_id_.find(conversation.back()->previous_id)) {
    order_.splice(order_.end(), order_, found->second);
    conversation.push_back(*found->second);
  }
  std::ranges::reverse(conversation);
  return conversation;
}

}  // namespace sluice::session
