#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace sluice::session {

// One API key's latest responses, which `previous_response_id` and `item_reference` refer to. A response
// holds only what it added to its conversation.
class ResponseStore {
 public:
  struct Response {
    std::string id;
    std::string previous_id;  // empty at the start of a conversation
    std::string input;        // a JSON list of items
    std::string output;       // likewise
  };
  using Conversation = std::vector<std::shared_ptr<const Response>>;

  virtual ~ResponseStore() = default;

  // Makes room by dropping the conversations that have been idle longest. Returns false, and drops nothing,
  // if the response's own conversation has expired or is larger than the store.
  virtual bool add(Response response) = 0;
  // Returns the responses from the conversation's first up to `id`, or none if that is not stored.
  virtual Conversation find(std::string_view id) = 0;
};

// The store in this process's memory. This class is thread-safe.
class MemoryResponseStore final : public ResponseStore {
 public:
  explicit MemoryResponseStore(std::uint64_t max_bytes) : max_bytes_(max_bytes) {}

  bool add(Response response) override;
  Conversation find(std::string_view id) override;

 private:
  // Moves the conversation to the end of the order, with its first response last. So a response is never
  // dropped before one that continues it.
  Conversation touch(std::string_view id);

  using Order = std::list<std::shared_ptr<const Response>>;

  std::uint64_t max_bytes_;
  std::mutex mutex_;
  std::uint64_t bytes_ = 0;
  Order order_;  // the next to be dropped comes first
  std::map<std::string_view, Order::iterator> by_id_;
};

}  // namespace sluice::session
