#include "loading/devices.h"

#include "base/error.h"
#include "base/read_rate.h"
#include "ops/check/self_test.h"
#include "ops/cuda/cuda_backend.h"

namespace sluice {
namespace {

CudaOptions cuda_options(const DeviceOptions& options) {
  return {options.cpu, options.launch.gpu(), options.profile};
}

std::unique_ptr<Backend> make_checked_gpu(const DeviceOptions& options) {
  std::unique_ptr<Backend> backend = make_cuda_backend(cuda_options(options));
  check::require_self_test(*backend, options.cpu.precision, backend->gpu()->host());
  return backend;
}

}  // namespace

std::unique_ptr<Backend> make_backend(const DeviceOptions& options) {
  if (options.device == Device::kCuda) return make_cuda_backend(cuda_options(options));
  if (options.device == Device::kAuto) {
    try {
      return make_checked_gpu(options);
    } catch (const Error& error) {
      warn(fmt::format("--device auto takes the CPU: {}", error.what()));
    }
  }
  return make_cpu_backend(options.cpu);
}

std::unique_ptr<Backend> make_checked_backend(const DeviceOptions& options) {
  return options.device == Device::kCuda ? make_checked_gpu(options) : make_backend(options);
}

void mention_unused_gpu(const DeviceOptions& options) {
  if (options.device) return;
  if (const std::optional<std::string> name = find_cuda_gpu())
    warn(fmt::format("the {} is not used; try it with --device auto, or hide this line with --device cpu",
                     *name));
}

PeakRates measure_gpu_ceilings(const DeviceOptions& options) {
  return measure_cuda_peak_rates(cuda_options(options));
}

PeakRates measure_cpu_ceilings(const DeviceOptions& options, std::uint64_t memory) {
  return {measure_read_rate(options.cpu.threads, memory), measure_multiply_rate(options.cpu)};
}

}  // namespace sluice
