// Decides which of the experts that are not cached go over the bus, and which the CPU computes in place.
#pragma once

#include <span>

namespace sluice::cuda {

struct OffloadRates {
  double bus_bytes_per_s = 0;
  double cpu_bytes_per_s = 0;
  double cpu_multiply_adds_per_s = 0;
};

// What a batch asks of one expert.
struct ExpertLoad {
  std::size_t expert = 0;
  std::size_t bytes = 0;
  double multiply_adds = 0;
};

// Sorts the loads so that those to copy come first, and returns their number. The bus and the CPU work at the
// same time, so the busiest experts are copied until both would end together. The GPU computes far faster
// than either. An expert that the CPU computes as fast as it can read it is never copied, since the copy
// would read the same memory.
std::size_t choose_copies(std::span<ExpertLoad> loads, const OffloadRates& rates);

}  // namespace sluice::cuda
