#pragma once

#include "checkpoint/stored_matrix.h"
#include "ops/cuda/layout.h"

namespace sluice::cuda {

Weights describe(const Matrix& matrix);

// Sets `tiles` to the layout of these rows, without loss.
void pack_tiles(const StoredMatrix& stored, RowReader& reader, std::vector<std::uint8_t>& tiles);

}  // namespace sluice::cuda
