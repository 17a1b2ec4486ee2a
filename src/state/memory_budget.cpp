#include "state/memory_budget.h"

#include "base/error.h"
#include "base/log.h"
#include "base/numeric.h"
#include "state/swap_space.h"

namespace sluice {

MemoryBudget::MemoryBudget(std::shared_ptr<SwapSpace> swap_space)
    : limit_(swap_space->limits().device + swap_space->limits().host),
      running_limit_(swap_space->limits().device),
      swap_space_(std::move(swap_space)) {}

std::size_t MemoryBudget::cost(std::size_t bytes) { return round_up(bytes, 4096); }

SharedBuffer MemoryBudget::allocate(StateMemory& memory, StatePart part, std::size_t bytes) const {
  if (!has_room(cost(bytes))) {
    fail("the sequences' state would grow to {}, but the memory limit leaves it {}; see --memory",
         format_bytes(used() + cost(bytes)), format_bytes(limit_));
  }
  auto buffer = std::make_unique<Buffer>(memory.allocate_state(part, bytes));
  *used_ += cost(bytes);
  return {buffer.release(), [used = used_, owner = swap_space_](const Buffer* freed) {
            *used -= cost(freed->bytes());
            delete freed;
          }};
}

}  // namespace sluice
