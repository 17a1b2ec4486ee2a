#pragma once

#include "ops/cuda/kernels.h"
#include "ops/cuda/queue.h"

namespace sluice::cuda {

// Stores an indexer's keys, and selects groups for as many tokens at a time as have room for their scores.
class IndexerDriver {
 public:
  explicit IndexerDriver(Queue& queue) : queue_(queue) {}

  static std::size_t work_bytes(const IndexerShape& shape, std::size_t context);
  void run(const IndexerArgs& op, Spans spans);

 private:
  Queue& queue_;
  std::vector<Address> pages_;
  std::vector<IndexedRow> rows_;
};

}  // namespace sluice::cuda
