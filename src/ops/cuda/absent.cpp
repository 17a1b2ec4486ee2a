// A stub that replaces the CUDA backend in builds without nvcc.
#include "base/error.h"
#include "ops/cuda/cuda_backend.h"

namespace sluice {
namespace {

[[noreturn]] void refuse() {
  fail("this build has no CUDA backend; build Sluice again with the nvcc of CUDA 13 on the path");
}

}  // namespace

std::optional<std::string> find_cuda_gpu() { return std::nullopt; }
std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& /*options*/) { refuse(); }
PeakRates measure_cuda_peak_rates(const CudaOptions& /*options*/) { refuse(); }

}  // namespace sluice
