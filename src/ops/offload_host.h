#pragma once

#include "ops/host_backend.h"

namespace sluice {

// An MLP applied to rows that may lie anywhere.
struct MlpRows {
  Mlp weights;
  std::span<const float* const> in;
  std::span<float* const> out;
};

// What a GPU needs of the backend that holds its offloaded weights.
class OffloadHost : public HostBackend {
 public:
  using HostBackend::HostBackend;

  virtual void mlps(std::span<const MlpRows> mlps) = 0;
  // Passes the matrix's tiles to `take` in order, in as many runs as they have in memory.
  virtual void visit_tiles(const Matrix& matrix,
                           const std::function<void(std::span<const std::byte>)>& take) const = 0;
};

}  // namespace sluice
