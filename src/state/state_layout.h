#pragma once

#include <cassert>
#include <cstddef>
#include <utility>

#include "ops/backend.h"

namespace sluice {

// What a model's layers keep for each sequence. Each reserves its part and remembers its place.
class StateLayout {
 public:
  // The attention layers that share pages. All have one shape.
  struct Cache {
    AttentionShape shape;
    std::size_t layers = 0;

    std::size_t page_bytes(const Backend& backend) const { return layers * backend.page_bytes(shape); }
  };

  std::size_t reserve(const DeltaShape& shape) {
    return std::exchange(recurrent_floats_, recurrent_floats_ + shape.state_floats());
  }
  std::size_t reserve(const AttentionShape& shape) {
    Cache& cache = shape.window == 0 ? full_ : sliding_;
    assert(cache.layers == 0 || cache.shape == shape);
    cache.shape = shape;
    return cache.layers++;
  }

  std::size_t recurrent_bytes() const { return recurrent_floats_ * sizeof(float); }
  const Cache& full() const { return full_; }
  const Cache& sliding() const { return sliding_; }

 private:
  std::size_t recurrent_floats_ = 0;
  Cache full_;
  Cache sliding_;
};

}  // namespace sluice
