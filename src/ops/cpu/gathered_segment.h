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

  // The same queries, over the copies.
  const QueryBlock& block() const { return block_; }

 private:
  AttentionArgs op_;
  PageAddresses pages_;
  SpanState span_;
  QueryBlock block_;
};

}  // namespace sluice::cpu
