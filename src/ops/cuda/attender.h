#pragma once

#include "ops/cuda/kernels.h"
#include "ops/cuda/queue.h"

namespace sluice::cuda {

// Stores a batch's rows in their pages, and cuts its queries into tiles. A span with few tiles cannot fill
// the card, so its context is split among blocks as well.
class Attender {
 public:
  Attender(Queue& queue, CacheType type) : queue_(queue), type_(type) {}

  CacheType type() const { return type_; }
  std::size_t page_bytes(const AttentionShape& shape) const;
  static std::size_t work_bytes(const AttentionShape& shape);

  void attend(const Attention& op, Spans spans);

 private:
  CacheShape shape_of(const Attention& op) const;
  void store(const Attention& op, Spans spans);
  void list_tiles(const Attention& op, Spans spans);

  Queue& queue_;
  CacheType type_;
  std::vector<RowPlace> places_;
  std::vector<Address> pages_;
  std::vector<QueryTile> split_tiles_;
  std::vector<QueryTile> whole_tiles_;
};

}  // namespace sluice::cuda
