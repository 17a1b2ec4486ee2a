#include "ops/cuda/offload/copy_policy.h"

#include <algorithm>
#include <utility>

namespace sluice::cuda {

std::size_t choose_copies(std::span<ExpertLoad> loads, const OffloadRates& rates) {
  const auto reading = [&](const ExpertLoad& load) {
    return static_cast<double>(load.bytes) / rates.cpu_bytes_per_s;
  };
  const auto multiplying = [&](const ExpertLoad& load) {
    return load.multiply_adds / rates.cpu_multiply_adds_per_s;
  };
  std::ranges::sort(loads, {},
                    [](const ExpertLoad& load) { return std::pair(-load.multiply_adds, load.expert); });
  double cpu_seconds = 0;
  for (const ExpertLoad& load : loads) cpu_seconds += std::max(reading(load), multiplying(load));
  double bus_seconds = 0;
  std::size_t count = 0;
  for (const ExpertLoad& load : loads) {
    bus_seconds += static_cast<double>(load.bytes) / rates.bus_bytes_per_s;
    if (multiplying(load) <= reading(load) || bus_seconds >= cpu_seconds) break;
    cpu_seconds -= multiplying(load);
    ++count;
  }
  return count;
}

}  // namespace sluice::cuda
