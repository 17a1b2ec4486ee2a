// NVFP4 and FP8 may have one scale for a whole matrix, or for each matrix of a stack. Every row gets a copy
// of it, so that rows can be taken apart and joined like any others.
#pragma once

#include "checkpoint/tensor_table.h"

namespace sluice {

// Names the tensor in which a format stores the scale, and converts the stored value to a multiplier.
struct TensorScale {
  std::string_view suffix;
  float (*to_factor)(float stored) = [](float stored) { return stored; };
  std::string_view divisor_suffix = {};  // of a second such tensor, which divides the first
};

// Returns one f32 scale per row. If the scale tensor is absent, every scale is 1.
ByteRange row_scales(const Module& module, const TensorScale& scale);

// Reads a safetensors NVFP4 module. The caller must have checked the shape of its codes.
StoredMatrix read_nvfp4(const Module& module, std::string encoding_name, std::string_view sub_scale_suffix,
                        const TensorScale& scale);

// Multiplies a GGUF `matrix`, as decoded from its blocks, by the module's ".scale" tensor.
StoredMatrix with_gguf_scale(const Module& module, StoredMatrix matrix);

}  // namespace sluice
