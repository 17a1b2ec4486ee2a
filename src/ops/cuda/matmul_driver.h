#pragma once

#include "ops/backend.h"
#include "ops/cuda/kernels.h"
#include "ops/cuda/queue.h"

namespace sluice::cuda {

// Turns matmuls and MLPs into tasks for the matrix kernels.
class MatmulDriver {
 public:
  MatmulDriver(Queue& queue, Precision precision)
      : queue_(queue), is_exact_(precision == Precision::kExact) {}

  void matmul(std::span<const MatmulArgs> products);
  void mlp(const Mlp& weights, Tensor in, Tensor out);

 private:
  void run(std::span<const Task> tasks);

  Queue& queue_;
  bool is_exact_;
  std::vector<Task> tasks_;
};

}  // namespace sluice::cuda
