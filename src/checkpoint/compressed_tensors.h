// Readers for the quantized modules of compressed-tensors, ModelOpt and block FP8, which differ in little but
// their tensor names.
#pragma once

#include "checkpoint/declared_quantization.h"
#include "checkpoint/tensor_table.h"

namespace sluice {

// Reads a module that has ".weight_packed": MXFP4, NVFP4, or integers of 4 or 8 bits.
StoredMatrix read_packed_module(const Module& module);

// Reads a module that has a U8 weight and ".weight_scale": ModelOpt's NVFP4 or MXFP4.
StoredMatrix read_modelopt_module(const Module& module);

// Reads a module whose weight is F8_E4M3: MXFP8, or FP8 with a scale per tensor, per row or per block.
StoredMatrix read_fp8_module(const Module& module, const DeclaredQuantization& declared);

// Reads a bare parameter in NVFP4 or MXFP8, as Inkling's experts are published. Its scales are in "_scale".
StoredMatrix read_scaled_parameter(const Module& parameter);

}  // namespace sluice
