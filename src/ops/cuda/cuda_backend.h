#pragma once

#include <memory>
#include <optional>

#include "ops/cpu/cpu_backend.h"
#include "ops/cuda/offload/copy_policy.h"

namespace sluice {

struct CudaOptions {
  // The settings of the CPU that loads weights and computes offloaded ones. Its precision and KV cache type
  // are the GPU's too, except that the cache is kQ16 by default if fast.
  CpuOptions cpu = {};
  std::size_t gpu = 0;    // among those that CUDA_VISIBLE_DEVICES leaves
  bool profiles = false;  // waits after each operation, so that the profile has its time
  std::optional<cuda::OffloadRates> rates = {};  // by default they are measured
};

// Returns the name of a GPU that the backend supports, or nothing if there is none.
std::optional<std::string> find_cuda_gpu();
// Creates the backend. Throws if there is no driver or suitable GPU, or if Sluice was built without CUDA.
std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options);
// Measures the GPU's peak rates. Throws in the same cases as make_cuda_backend().
PeakRates measure_cuda_peak_rates(const CudaOptions& options);

}  // namespace sluice
