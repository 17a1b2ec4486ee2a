#pragma once

#include "cuda/shim/fibers.h"
#include "ops/cuda/kernels/vec.cuh"

namespace sluice::emulator {

// One lane's operands of an mma instruction.
template <class Sum>
struct Fragments {
  cuda::Vec<cuda::Word, 4> a;
  cuda::Vec<cuda::Word, 2> b;
  cuda::Vec<Sum, 4>& c;
};

// For meet_warp(). The first is m16n8k32, which with half its operands zero is also m16n8k16.
void multiply_bytes(const LaneData& lanes);
void multiply_f16(const LaneData& lanes);
void multiply_bf16(const LaneData& lanes);

}  // namespace sluice::emulator
