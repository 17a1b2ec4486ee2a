#include "cuda/timing.h"

namespace sluice::test {

void for_each_timing(const std::function<void()>& run) { run(); }

UnsteadyTiming::UnsteadyTiming() = default;
UnsteadyTiming::~UnsteadyTiming() = default;

}  // namespace sluice::test
