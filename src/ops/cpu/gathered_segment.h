#pragma once

#include "ops/cpu/attention_plan.h"

namespace sluice::cpu {

// One segment of the positions that a token's indexer has selected, copied side by side into pages of their
// own. The dense kernels then attend to those as if they were the whole context.
class GatheredSegment {
 public:
  // The size of the memory that the constructor needs, in floats.
  static std::size_t work_floats(const AttentionShape& shape, KvCacheType type);

  GatheredSegment(const AttentionPlan::Block& block, std::size_t segment, const CacheKernels& kernels,
                  float* work);
  GatheredSegment(const GatheredSegment&) = delete;
  GatheredSegment& operator=(const GatheredSegment&) = delete;

  // Whether another block attends to the same copies, since it has further heads of the same token.
  bool serves(const QueryBlock& other) const {
    return other.queries[0].row == row_ && other.kv_head == kv_head_;
  }
  // Returns the block's queries over the copies.
  QueryBlock view_of(QueryBlock block) const;

 private:
  AttentionArgs op_;
  PageAddresses pages_;
  SpanState span_;
  std::size_t row_;
  std::size_t kv_head_;
};

}  // namespace sluice::cpu
