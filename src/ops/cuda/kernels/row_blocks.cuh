// How thread blocks divide a token's row: kRowThreads columns for each block, or one block that reduces it.
#pragma once

#include <algorithm>

#include "ops/cuda/kernels/common.cuh"

namespace sluice::cuda {

inline constexpr int kRowThreads = 256;
inline constexpr std::size_t kMaxWarps = 32;

// Returns the size of a block that reduces a row. It determines the order of the sums, so it depends only on
// the width.
inline std::size_t threads_for(std::size_t width) {
  return kLanes * std::min(ceil_div(width, std::size_t{4} * kLanes), kMaxWarps);
}

// Sums a value over the block, using the first kMaxWarps floats of shared memory.
SLUICE_DEVICE float sum_block(float value) {
  value = sum_lanes(value);
  if (thread_count() == kLanes) return value;
  float* sums = shared_memory<float>();
  __syncthreads();
  if (lane() == 0) sums[warp()] = value;
  __syncthreads();
  return sum_lanes(lane() * kLanes < thread_count() ? sums[lane()] : 0);
}

SLUICE_DEVICE float dot_block(const float* a, const float* b, int width) {
  float sum = 0;
  SLUICE_UNROLL_BY_4 for (int i = thread_index(); i < width; i += thread_count()) sum = fmaf(a[i], b[i], sum);
  return sum_block(sum);
}

SLUICE_DEVICE float inverse_rms(const float* values, int width, float epsilon) {
  return 1 / sqrtf(dot_block(values, values, width) / static_cast<float>(width) + epsilon);
}

SLUICE_DEVICE std::size_t own_column() { return std::size_t{blockIdx.y} * kRowThreads + threadIdx.x; }

}  // namespace sluice::cuda
