// NVFP4 and FP8 may have one scale for a whole matrix, or for each matrix of a stack. Every row gets a copy
// of it, so that rows can be taken apart and joined like any others.
#pragma once

#include "checkpoint/tensor_table.h"

namespace sluice {

// The tensor in which a writer keeps the scale, and how it turns into a factor.
struct TensorScale {
  std::string_view suffix;
  float (*to_factor)(float stored) = [](float stored) { return stored; };
};

// One f32 for each row. Without the tensor, the factor is 1.
ByteRange row_scales(const Module& module, const TensorScale& scale);

// A folder's NVFP4 module, whose codes have been found to have the right shape.
StoredMatrix read_nvfp4(const Module& module, std::string encoding_name, std::string_view sub_scale_suffix,
                        const TensorScale& scale);

// A GGUF's `matrix` as its blocks give it, times the module's ".scale".
StoredMatrix with_gguf_scale(const Module& module, StoredMatrix matrix);

}  // namespace sluice
