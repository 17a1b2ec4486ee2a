// How the CPU backend lays out activations and sums. All instruction sets use this layout.
#pragma once

#include "ops/packed/layout.h"

namespace sluice::cpu {

using namespace packed;

// A group of one token's quantized activations: value = scale * code. A non-finite value makes the scale NaN.
// The sums undo the weights' zero point and apply their offset.
struct Int8Block {
  std::int8_t codes[kGroup];
  float scale;
  float scaled_sum;
  std::int32_t negated_sum;
  std::int32_t negated_half_sums[2];
};

struct FloatBlock {
  float values[kGroup];
};

// Some of one token's activations for a product with float weights: value = scale * code.
struct Int16Block {
  static constexpr std::size_t kCols = 128;

  std::int16_t codes[kCols];
  float scale;
};

// The maximum number of tokens in one kernel call. Their sums for a tile must stay in the L1 cache.
inline constexpr std::size_t kPanelTokens = 96;

// Activations as [group][token] blocks.
template <class Block>
struct Panel {
  Block* blocks = nullptr;
  std::size_t tokens = 0;
};

// A tile's outputs for a panel, [token][row]; or several tiles' outputs for one token.
struct alignas(64) TileSums {
  float values[kPanelTokens * kTileRows];
};

}  // namespace sluice::cpu
