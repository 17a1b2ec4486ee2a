#include "ops/cpu/attention_plan.h"

#include <algorithm>

namespace sluice::cpu {
namespace {

std::size_t queries_per_kv_head(const AttentionShape& shape, const SpanState& span) {
  return span.rows * (shape.heads / shape.kv_heads);
}

// Counts the leading segments that lie in the same pages for both spans, and before the rows of either.
std::size_t common_segments(const KvCacheSlot& slot, const SpanState& a, const SpanState& b) {
  const PageAddresses pages = slot.pages(a).first(std::min(a.position, b.position) / kPageTokens);
  const std::size_t same = std::ranges::mismatch(pages, slot.pages(b)).in1 - pages.begin();
  return same * kPageTokens / kSegmentTokens;
}

AttentionPlan::Block block_of(QueryBlock block, const SpanState& span, std::span<const Query> queries) {
  block.span = &span;
  block.queries = queries.data();
  block.count = queries.size();
  block.first_seen = block.op->shape.first_seen(queries.front().position);
  block.last_seen = queries.back().position;
  return {block};
}

}  // namespace

std::size_t AttentionPlan::make(const AttentionArgs& op, Spans spans, KvCacheType type, std::size_t lanes) {
  candidates_.clear();
  queries_.clear();
  prefixes_.clear();
  blocks_.clear();
  std::size_t rows = 0;
  for (const SpanState& span : spans) {
    candidates_.push_back({&span, 0});
    rows += span.rows;
  }
  queries_.reserve(rows * op.shape.heads);  // blocks point into it

  for (std::span<Candidate> rest = candidates_; !rest.empty();) {
    const bool has_room = prefixes_.size() + op.shape.kv_heads <= kMaxSharedPrefixes;
    const std::span<const Candidate> group = has_room ? take_group(op, rest, lanes) : rest.first(1);
    rest = rest.subspan(group.size());
    for (std::size_t kv_head = 0; kv_head < op.shape.kv_heads; ++kv_head) {
      const QueryBlock blank{.op = &op, .cache = type, .kv_head = kv_head};
      if (group.size() > 1) {
        add_group(blank, group);
      } else {
        add_span(blank, *group[0].span, lanes);
      }
    }
  }

  std::size_t segments = 0;
  for (const Block& block : prefixes_) segments += block.segments();
  for (const Block& block : blocks_) segments += block.segments();
  return segments;
}

std::span<AttentionPlan::Candidate> AttentionPlan::take_group(const AttentionArgs& op,
                                                              std::span<Candidate> candidates,
                                                              std::size_t lanes) {
  const SpanState& first = *candidates[0].span;
  std::size_t filled = queries_per_kv_head(op.shape, first);
  const auto is_dense = [&](const SpanState& span) { return op.shape.indexer.dense_rows(span) == span.rows; };
  if (op.shape.window != 0 || filled >= lanes || !is_dense(first)) return candidates.first(1);
  for (Candidate& other : candidates.subspan(1))
    other.shared_segments = is_dense(*other.span) ? common_segments(op, first, *other.span) : 0;

  std::size_t size = 1;
  for (std::size_t saved = 0; size < candidates.size(); ++size) {
    const auto on_offer = [&](const Candidate& other) {
      return filled + queries_per_kv_head(op.shape, *other.span) <= lanes ? other.shared_segments : 0;
    };
    const std::span<Candidate> others = candidates.subspan(size);
    Candidate& best = *std::ranges::max_element(others, {}, on_offer);
    // Each member but one is spared the group's prefix, which a new member may shorten.
    if (size * on_offer(best) <= saved) break;
    saved = size * on_offer(best);
    filled += queries_per_kv_head(op.shape, *best.span);
    std::swap(others[0], best);
  }
  return candidates.first(size);
}

void AttentionPlan::add_span(const QueryBlock& blank, const SpanState& span, std::size_t lanes) {
  const AttentionShape& shape = blank.op->shape;
  const auto add_blocks = [&](std::span<const Query> queries, bool is_sparse) {
    for (std::size_t first = 0; first < queries.size(); first += lanes)
      blocks_
          .emplace_back(
              block_of(blank, span, queries.subspan(first, std::min(lanes, queries.size() - first))))
          .is_sparse = is_sparse;
  };
  const std::span<const Query> queries = list_queries(*blank.op, span, blank.kv_head);
  const std::size_t sharing = shape.heads / shape.kv_heads;
  const std::size_t dense = shape.indexer.dense_rows(span);
  add_blocks(queries.first(dense * sharing), false);
  for (std::size_t token = dense; token < span.rows; ++token)
    add_blocks(queries.subspan(token * sharing, sharing), true);
}

void AttentionPlan::add_group(const QueryBlock& blank, std::span<const Candidate> group) {
  const std::size_t prefix_tokens = group.back().shared_segments * kSegmentTokens;
  const std::size_t first_query = queries_.size();
  for (const Candidate& member : group) {
    const std::size_t lane = queries_.size() - first_query;
    Block& own = blocks_.emplace_back(
        block_of(blank, *member.span, list_queries(*blank.op, *member.span, blank.kv_head)));
    own.first_seen = prefix_tokens;
    own.prefix = prefixes_.size();
    own.prefix_lane = lane;
  }
  Block& prefix =
      prefixes_.emplace_back(block_of(blank, *group[0].span, std::span(queries_).subspan(first_query)));
  prefix.last_seen = prefix_tokens - 1;
}

std::span<const Query> AttentionPlan::list_queries(const AttentionArgs& op, const SpanState& span,
                                                   std::size_t kv_head) {
  const AttentionShape& shape = op.shape;
  const std::size_t sharing = shape.heads / shape.kv_heads;
  for (std::size_t token = 0; token < span.rows; ++token) {
    for (std::size_t head = kv_head * sharing; head < (kv_head + 1) * sharing; ++head) {
      queries_.push_back(
          {static_cast<std::uint32_t>(span.first_row + token), static_cast<std::uint32_t>(head),
           static_cast<std::uint32_t>(shape.indexer.attended(op.last_visible(span.position + token)) - 1)});
    }
  }
  return std::span(queries_).last(span.rows * sharing);
}

}  // namespace sluice::cpu
