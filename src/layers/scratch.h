#pragma once

#include <array>
#include <utility>

#include "base/numeric.h"
#include "ops/tensor.h"

namespace sluice {

// Scratch is one tensor with a row for each token; users take runs of its columns. These are the
// widths of those runs.
template <std::size_t kCount>
struct Widths {
  static constexpr std::size_t kAlignment = 16;  // a cache line

  std::array<std::size_t, kCount> each;

  // Of the first `count` runs.
  std::size_t total(std::size_t count = kCount) const {
    std::size_t sum = 0;
    for (std::size_t i = 0; i < count; ++i) sum += round_up(each[i], kAlignment);
    return sum;
  }

  std::array<Tensor, kCount> carve(Tensor scratch) const {
    std::array<Tensor, kCount> tensors;
    for (std::size_t i = 0, first = 0; i < kCount; first += round_up(each[i++], kAlignment)) {
      tensors[i] = scratch.columns(first, each[i]);
    }
    return tensors;
  }
};

// For rows of scratch: an odd number of cache lines, so that a column's values do not crowd into a few sets.
constexpr std::size_t spread_stride(std::size_t width) { return (ceil_div(width, 16) | 1) * 16; }

// Lays such rows out from `next` on, and moves that past them.
inline Tensor take_spread(Address& next, std::size_t rows, std::size_t cols) {
  return {std::exchange(next, next + rows * spread_stride(cols) * sizeof(float)), rows, cols,
          spread_stride(cols)};
}

}  // namespace sluice
