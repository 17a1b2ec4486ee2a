#pragma once

#include "cluster/placed_model.h"
#include "ops/cuda/cuda_backend.h"

namespace sluice::test {

// With these rates, the CPU computes an expert that has one row, and shares those with more with the bus.
inline constexpr cuda::OffloadRates kEvenRates{1e9, 1e9, 3e9};

inline std::unique_ptr<Backend> gpu(Precision precision = Precision::kFast) {
  return make_cuda_backend({.cpu = {.threads = 1, .precision = precision}, .rates = kEvenRates});
}

inline Placing on_gpus(std::size_t ranks = 1, cluster::Split split = cluster::Split::kLayers) {
  return {.ranks = ranks, .split = split, .backend = [] { return gpu(); }};
}

// `cached` is the share of the offloaded weights that the GPU may cache.
inline Placing offloaded(double cached, Placing placing = on_gpus()) {
  placing.offloads = true;
  placing.cached_on_gpu = cached;
  return placing;
}

}  // namespace sluice::test
