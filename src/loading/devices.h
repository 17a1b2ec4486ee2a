#pragma once

#include "base/system.h"
#include "loading/options.h"

namespace sluice {

// With Device::kAuto, this takes the GPU if that starts and passes the quick self-test, and otherwise says
// why it does not.
std::unique_ptr<Backend> make_backend(const DeviceOptions& options);
// Like make_backend(), but a GPU must always pass the quick self-test.
std::unique_ptr<Backend> make_checked_backend(const DeviceOptions& options);
// Says how to try the machine's GPU, if it has one and the user has chosen no device.
void mention_unused_gpu(const DeviceOptions& options);

PeakRates measure_gpu_ceilings(const DeviceOptions& options);
// Uses at most a quarter of `memory`.
PeakRates measure_cpu_ceilings(const DeviceOptions& options, std::uint64_t memory = usable_memory_bytes());

}  // namespace sluice
