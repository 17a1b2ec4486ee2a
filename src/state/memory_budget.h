#pragma once

#include <cstdint>
#include <limits>
#include <memory>

#include "ops/state_memory.h"

namespace sluice {

class SwapSpace;

// A copy-on-write part of a sequence's state. Only a sole owner may write to it.
using SharedBuffer = std::shared_ptr<const Buffer>;

// Limits the memory of all sequences that allocate from it; a shared buffer counts once. Only one thread may
// use it, and that thread must also release the buffers. Copies of this object refer to the same budget.
class MemoryBudget {
 public:
  static constexpr std::uint64_t kUnlimited = std::numeric_limits<std::uint64_t>::max();

  explicit MemoryBudget(std::uint64_t limit = kUnlimited) : limit_(limit), running_limit_(limit) {}
  // Makes the budget for both tiers of the swap space, in which all its sequences must then lie.
  explicit MemoryBudget(std::shared_ptr<SwapSpace> swap_space);

  // The memory that a buffer of this size takes from the system, and so from the budget.
  static std::size_t cost(std::size_t bytes);

  std::uint64_t limit() const { return limit_; }
  // The part of the limit that the sequences of one forward pass may take.
  std::uint64_t running_limit() const { return running_limit_; }
  SwapSpace* swap_space() const { return swap_space_.get(); }
  std::uint64_t used() const { return *used_; }
  bool has_room(std::uint64_t bytes) const { return bytes <= limit_ - *used_; }

  // Allocates zeroed memory. Throws, before allocating, if that would exceed the limit.
  SharedBuffer allocate(StateMemory& memory, StatePart part, std::size_t bytes) const;

 private:
  std::uint64_t limit_;
  std::uint64_t running_limit_;
  std::shared_ptr<SwapSpace> swap_space_;
  std::shared_ptr<std::uint64_t> used_ = std::make_shared<std::uint64_t>(0);
};

}  // namespace sluice
