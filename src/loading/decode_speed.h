#pragma once

#include <vector>

#include "loading/open_model.h"

namespace sluice {

// Predicts the decode speed of one short sequence with all weights in memory, without reading any weights. It
// is a roofline model: each matrix takes the longer of its bytes at the memory bandwidth and its weights at
// the backend's matmul rate. Both rates are measured on first use, and reused for further models.
class DecodePredictor {
 public:
  // An expert cache is taken to serve as many routes as check::expected_hit_rate() says.
  double tokens_per_second(const OpenModel& open, const MemoryAllocation& allocation);
  // Returns an upper bound on a GPU's prefill in whole chunks: the rate at which either its multiplies or the
  // bus would be busy all the time. It returns nothing if the CPU must compute some layers.
  std::optional<double> gpu_prefill_limit(const OpenModel& open, const MemoryAllocation& allocation);

 private:
  struct MatmulRate {
    bool on_device;
    Scheme scheme;
    double weights_per_second;
  };

  const PeakRates& gpu_rates(const ModelOptions& options);
  double read_rate(const Backend& backend, const ModelOptions& options);
  double matmul_rate(Backend& backend, const Encoding& encoding);

  double host_read_rate_ = 0;
  std::optional<PeakRates> gpu_rates_;
  std::vector<MatmulRate> matmul_rates_;
};

}  // namespace sluice
