#pragma once

#include <optional>

#include "ops/backend.h"
#include "ops/cpu/gathered_segment.h"
#include "ops/cpu/workers.h"

namespace sluice::cpu {

// Divides attention among the threads: by blocks of queries where there are many, and by segments of
// positions where few queries meet a long context.
class AttentionDriver {
 public:
  AttentionDriver(Workers& workers, KvCacheType type);

  KvCacheType type() const { return type_; }
  // Returns the size of the partial results that threads share.
  std::size_t work_bytes(const AttentionShape& shape, std::size_t context) const;
  // Implements Backend::page_bytes().
  std::size_t page_bytes(const AttentionShape& shape) const {
    return shape.kv_heads * head_page_bytes(type_, shape);
  }
  void append(const KvAppendArgs& op, Spans spans);
  void attend(const AttentionArgs& op, Spans spans);

 private:
  using Block = AttentionPlan::Block;
  using Blocks = std::span<const Block>;

  // A block whose segments are tasks of their own.
  struct SplitBlock {
    const Block* block = nullptr;
    float* queries = nullptr;
    float* partials = nullptr;  // one for each segment
  };

  void run(Blocks blocks);
  // Runs blocks on the calling thread, a segment at a time, so that they find its pages in the cache.
  void attend_on_one_thread(Blocks blocks, WorkArea& area) const;
  // Runs the blocks in `split_`, with a task for each segment.
  void attend_by_segments();
  // The size, in floats, of the working memory of attend_segment().
  std::size_t segment_floats(const AttentionShape& shape) const;
  // A sparse block uses the copies in `gathered`, which are of this segment, or replaces them.
  void attend_segment(const Block& block, const float* queries, std::size_t segment,
                      std::optional<GatheredSegment>& gathered, float* work, float* partial) const;
  // Returns the partial result that a block continues from, or null.
  const float* prefix_result(const Block& block) const;
  // Writes a block's outputs, or keeps its partial result if it is a shared prefix's.
  void finish(const Block& block, ValueRange range, const float* total) const;

  Workers& workers_;
  KvCacheType type_;
  const AttentionKernels& kernels_;
  const CacheKernels& cache_;
  AttentionPlan plan_;
  std::vector<Blocks> runs_;  // neighboring blocks that one thread takes together
  std::vector<const Block*> long_blocks_;
  std::vector<SplitBlock> split_;
  WorkArea split_memory_;
  WorkArea prefix_memory_;
  float* prefix_results_ = nullptr;
  bool is_in_prefixes_ = false;
};

}  // namespace sluice::cpu
