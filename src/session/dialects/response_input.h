#pragma once

#include "session/dialects/body.h"
#include "session/response_store.h"

namespace sluice::session {

// The items that a request of the Responses API stands for.
struct ResponseInput {
  std::vector<Field> earlier;  // those of the conversation that `previous_response_id` names
  std::vector<Field> own;      // those of `input`, in which each reference to a stored item is replaced by it
};

// `charge` is called with the memory of the stored items. Throws if the previous response is not stored.
ResponseInput read_response_input(const Body& body, ResponseStore& store, const MemoryCharge& charge);

// Returns an item's type, which a message and a reference may leave out.
std::string item_type(const Field& item);

}  // namespace sluice::session
