#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/topology.h"
#include "ops/offload_host.h"

namespace sluice {

struct CpuOptions {
  std::size_t threads = 0;   // 0 uses one thread per usable core
  std::string isa = "auto";  // or one of cpu::available_isas()
  Precision precision = Precision::kFast;
  std::optional<KvCacheType> cache = {};  // by default kF32 if exact, and else kInt8
  std::optional<Topology> topology = {};  // by default the machine's
};

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options);
// Makes the same backend, for a GPU to work with.
std::unique_ptr<OffloadHost> make_offload_host(const CpuOptions& options);

// Measures the peak rate of small-integer multiply-adds per second on the threads of a CPU backend with these
// options. This rate bounds prefill speed.
double measure_multiply_rate(const CpuOptions& options);

}  // namespace sluice
