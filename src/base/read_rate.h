#pragma once

#include "base/system.h"

namespace sluice {

// The best rate, in bytes a second, at which this many threads read main memory. It bounds decoding.
// 0 takes a thread for each usable core. It uses at most a quarter of `memory`.
double measure_read_rate(std::size_t thread_count, std::uint64_t memory = usable_memory_bytes());

}  // namespace sluice
