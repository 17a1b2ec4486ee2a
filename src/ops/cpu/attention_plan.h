#pragma once

#include <span>
#include <vector>

#include "ops/cpu/kernels.h"

namespace sluice::cpu {

// The most blocks over shared prefixes in one plan, which bounds the memory for their results.
inline constexpr std::size_t kMaxSharedPrefixes = 64;

// Cuts a batch's queries into blocks. Decoding sequences that share the pages of a prefix also share blocks
// for it (cascade attention), which fills the vector lanes and reads those pages once. Lanes never mix, and
// segments are merged in the same order either way, so the plan changes no result.
class AttentionPlan {
 public:
  static constexpr std::size_t kNoPrefix = SIZE_MAX;

  struct Block : QueryBlock {
    // For a block that continues from a shared prefix: that prefix's block, and this one's first lane in it.
    std::size_t prefix = kNoPrefix;
    std::size_t prefix_lane = 0;
    // A sparse block has one token. Its positions count only those that the token attends to.
    bool is_sparse = false;

    std::size_t first_segment() const { return first_seen / kSegmentTokens; }
    std::size_t end_segment() const { return last_seen / kSegmentTokens + 1; }
    std::size_t segments() const { return end_segment() - first_segment(); }
  };

  // Plans blocks of at most `lanes` queries, and returns their total number of segments.
  std::size_t make(const AttentionArgs& op, Spans spans, KvCacheType type, std::size_t lanes);

  // The blocks over shared prefixes. They must run first, and their partial results be kept.
  std::span<const Block> prefixes() const { return prefixes_; }
  // The blocks that end in outputs.
  std::span<const Block> blocks() const { return blocks_; }

 private:
  struct Candidate {
    const SpanState* span;
    std::size_t shared_segments;  // with the first of its group
  };

  // Moves the candidates that gain by sharing a prefix with the first one to its side, and returns them all.
  static std::span<Candidate> take_group(const AttentionArgs& op, std::span<Candidate> candidates,
                                         std::size_t lanes);
  void add_group(const QueryBlock& blank, std::span<const Candidate> group);
  // Adds the blocks of a span that shares none.
  void add_span(const QueryBlock& blank, const SpanState& span, std::size_t lanes);
  // Lists a span's queries for one key/value head, tokens slowest.
  std::span<const Query> list_queries(const AttentionArgs& op, const SpanState& span, std::size_t kv_head);

  std::vector<Candidate> candidates_;
  std::vector<Query> queries_;
  std::vector<Block> prefixes_;
  std::vector<Block> blocks_;
};

}  // namespace sluice::cpu
