#pragma once

#include "ops/cuda/kernels.h"

namespace sluice::cuda {

// Describes a matrix to the kernels. Its scheme must have a packed layout. Throws if the matrix is too large
// for the kernels.
Weights describe(const Matrix& matrix);
ExpertWeights describe(const Mlp& mlp);

}  // namespace sluice::cuda
