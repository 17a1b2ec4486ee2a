// What each source in this folder adds to its instruction set's table of kernels.
#pragma once

#include "ops/cpu/kernels.h"

namespace sluice::cpu::SLUICE_ISA {

MatrixKernels matrix_kernels();
ShortMatrixKernels short_matrix_kernels();
void multiply_floats(const Tile& tile, Panel<FloatBlock> panel, TileSums& sums);
void widen_floats(const Tile& tile, float* out);
AttentionKernels attention_kernels();
CacheKernels float_cache_kernels();
CacheKernels short_cache_kernels();
CacheKernels byte_cache_kernels();
DeltaKernels delta_kernels();
IndexerKernels indexer_kernels();

}  // namespace sluice::cpu::SLUICE_ISA
