#pragma once

#include <cstdint>
#include <limits>
#include <memory>

#include "ops/state_memory.h"

namespace sluice {

// Part of a sequence's state. Only a sole owner may write to it.
using SharedBuffer = std::shared_ptr<const Buffer>;

// Bounds the state of all the sequences that draw on it, each shared buffer counted once. For one thread,
// which must also be the one that lets go of the buffers. Copies are handles to one budget.
class MemoryBudget {
 public:
  static constexpr std::uint64_t kUnlimited = std::numeric_limits<std::uint64_t>::max();

  explicit MemoryBudget(std::uint64_t limit = kUnlimited) : limit_(limit) {}

  // What a buffer takes from the system, and so from the budget.
  static std::size_t cost(std::size_t bytes);

  std::uint64_t limit() const { return limit_; }
  std::uint64_t used() const { return *used_; }
  bool has_room(std::uint64_t bytes) const { return bytes <= limit_ - *used_; }

  // Zeroed memory. Throws, before allocating, if it would pass the limit.
  SharedBuffer allocate(StateMemory& memory, StatePart part, std::size_t bytes) const;

 private:
  std::uint64_t limit_;
  std::shared_ptr<std::uint64_t> used_ = std::make_shared<std::uint64_t>(0);
};

}  // namespace sluice
