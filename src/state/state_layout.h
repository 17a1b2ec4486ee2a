#pragma once

#include <cassert>
#include <cstddef>
#include <utility>

#include "ops/state_memory.h"

namespace sluice {

// What a model's layers keep for each sequence. Each reserves its part and remembers its place.
class StateLayout {
 public:
  // The attention layers that share pages. All have one shape.
  struct Cache {
    AttentionShape shape;
    std::size_t layers = 0;

    std::size_t page_bytes(const StateMemory& memory) const { return layers * memory.page_bytes(shape); }
  };

  // Offsets, in floats: within the recurrent state, and within a row of the record of drafts.
  struct Place {
    std::size_t state = 0;
    std::size_t record = 0;
  };

  Place reserve(std::size_t state_floats, std::size_t record_floats) {
    return {std::exchange(recurrent_floats_, recurrent_floats_ + state_floats),
            std::exchange(record_width_, record_width_ + record_floats)};
  }
  std::size_t reserve(AttentionShape shape) {
    shape.skips_first = false;  // which has no bearing on pages
    Cache& cache = shape.window == 0 ? full_ : sliding_;
    assert(cache.layers == 0 || cache.shape == shape);
    cache.shape = shape;
    return cache.layers++;
  }

  std::size_t recurrent_bytes() const { return recurrent_floats_ * sizeof(float); }
  std::size_t record_width() const { return record_width_; }
  const Cache& full() const { return full_; }
  const Cache& sliding() const { return sliding_; }

 private:
  std::size_t recurrent_floats_ = 0;
  std::size_t record_width_ = 0;
  Cache full_;
  Cache sliding_;
};

}  // namespace sluice
