#include "loading/devices.h"

#include "base/read_rate.h"
#include "ops/check/self_test.h"
#include "ops/cuda/cuda_backend.h"

namespace sluice {
namespace {

CudaOptions cuda_options(const DeviceOptions& options) {
  return {options.cpu.precision, options.cpu.cache, options.launch.gpu(), options.cpu.threads,
          options.profile};
}

}  // namespace

std::unique_ptr<Backend> make_backend(const DeviceOptions& options) {
  return options.device == Device::kCuda ? make_cuda_backend(cuda_options(options))
                                         : make_cpu_backend(options.cpu);
}

std::unique_ptr<Backend> make_checked_backend(const DeviceOptions& options) {
  std::unique_ptr<Backend> backend = make_backend(options);
  if (options.device == Device::kCuda)
    check::require_self_test(*backend, options.cpu.precision, *make_cpu_backend(options.cpu));
  return backend;
}

PeakRates measure_ceilings(const DeviceOptions& options, std::uint64_t memory) {
  if (options.device == Device::kCuda) return measure_cuda_peak_rates(cuda_options(options));
  return {measure_read_rate(options.cpu.threads, memory), measure_multiply_rate(options.cpu)};
}

}  // namespace sluice
