#pragma once

#include <cstddef>

namespace sluice {

// The best rate, in bytes a second, at which this many threads read main memory. It bounds decoding.
// 0 takes a thread for each usable core.
double measure_read_rate(std::size_t thread_count);

}  // namespace sluice
