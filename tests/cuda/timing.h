// The emulator lets tests choose when copies and kernels run. A real card chooses for itself.
#pragma once

#include <functional>

namespace sluice::test {

// Calls `run` with work that runs as late as it may, as early as it may, and at random.
void for_each_timing(const std::function<void()>& run);

// While this lives, copies and kernels run at random times.
class UnsteadyTiming {
 public:
  UnsteadyTiming();
  ~UnsteadyTiming();
};

}  // namespace sluice::test
