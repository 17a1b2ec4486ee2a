#pragma once

#include <vector>

#include "ops/backend.h"

namespace sluice {

// Pairs a matrix in the files with the Matrix that layers point to. Whoever loads it sets that Matrix's
// address.
struct WeightHandle {
  explicit WeightHandle(StoredMatrix source)
      : stored(std::move(source)), matrix{stored.rows, stored.cols, stored.encoding.scheme, {}} {}

  StoredMatrix stored;
  Matrix matrix;
};

// Matrices that are loaded together, one after another: an expert, or the rest of a block.
using WeightList = std::vector<WeightHandle*>;

inline std::uint64_t loaded_bytes(std::span<WeightHandle* const> matrices, const Backend& backend) {
  std::uint64_t bytes = 0;
  for (const WeightHandle* handle : matrices) bytes += backend.loaded_bytes(handle->stored);
  return bytes;
}

inline std::uint64_t loaded_bytes(std::span<const WeightList> experts, const Backend& backend) {
  std::uint64_t bytes = 0;
  for (const WeightList& expert : experts) bytes += loaded_bytes(expert, backend);
  return bytes;
}

inline std::uint64_t stored_bytes(const WeightList& matrices) {
  std::uint64_t bytes = 0;
  for (const WeightHandle* handle : matrices) bytes += handle->stored.stored_bytes();
  return bytes;
}

}  // namespace sluice
