// Attention has one query in each vector lane, so that lanes never mix and the heads that share a KV cache
// row read it once. Arrays are [index][lane].
#pragma once

#include "ops/cpu/kernels/parts.h"
#include "ops/cpu/kernels/vector.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr std::size_t kQueryLanes = 2 * kLanes;
static_assert(kQueryLanes <= kMaxQueryLanes);

// Values that are all below this are quantized to zeros.
inline constexpr float kNegligible = 0x1p-100F;

// The rows of a partial result.
inline constexpr std::size_t kTop = 0;
inline constexpr std::size_t kWeight = kQueryLanes;
inline constexpr std::size_t kValues = kPartialHeaderRows * kQueryLanes;

// The part of `tensor` that belongs to a lane's token and head.
float* lane_row(const QueryBlock& block, std::size_t lane, Tensor tensor);

// The positions of a segment that a block must visit. They start at the edge of a page.
struct Positions {
  std::size_t start;
  std::size_t count;
};
Positions positions_in(const QueryBlock& block, std::size_t segment);

// Turns scores into weights, and starts a partial result with no values in it. A position that a lane
// does not see gets a weight of exactly zero, and so changes none of its sums.
void weigh(const QueryBlock& block, Positions positions, float* scores, float* partial);

}  // namespace sluice::cpu::SLUICE_ISA
