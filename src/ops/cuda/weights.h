#pragma once

#include "ops/cuda/layout.h"

namespace sluice::cuda {

// The matrix's scheme must have a layout. Throws if the matrix is too large for the kernels.
Weights describe(const Matrix& matrix);

}  // namespace sluice::cuda
