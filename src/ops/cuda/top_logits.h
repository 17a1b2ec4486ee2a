#pragma once

#include "ops/cuda/queue.h"

namespace sluice::cuda {

// Brings the largest logits of each row to the host, which is a few hundred in place of the whole vocabulary.
class TopLogitsFinder {
 public:
  explicit TopLogitsFinder(Queue& queue) : queue_(queue) {}

  void start(Tensor logits, std::span<const float> temperatures);
  // Requires that the queue has been waited for. The result is valid until the next call.
  std::span<const TopLogits> collect(Tensor logits, std::span<const float> temperatures);

 private:
  // The buckets' sums follow the logits of all rows.
  float* sums(std::size_t rows) const;

  Queue& queue_;
  PinnedMemory found_;
  std::vector<TopLogits> rows_;
};

}  // namespace sluice::cuda
