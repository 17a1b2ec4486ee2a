#pragma once

#include "base/system.h"
#include "loading/options.h"

namespace sluice {

std::unique_ptr<Backend> make_backend(const DeviceOptions& options);
// A card must first pass the quick self-test.
std::unique_ptr<Backend> make_checked_backend(const DeviceOptions& options);

// On the CPU it uses at most a quarter of `memory`.
Ceilings measure_ceilings(const DeviceOptions& options, std::uint64_t memory = usable_memory_bytes());

}  // namespace sluice
