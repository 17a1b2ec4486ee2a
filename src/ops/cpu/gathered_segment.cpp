#include "ops/cpu/gathered_segment.h"

#include <algorithm>

namespace sluice::cpu {
namespace {

constexpr std::size_t kSegmentPages = kSegmentTokens / kPageTokens;

// The kernels look one page past a segment, to prefetch it.
std::size_t table_size(const IndexerShape& indexer) {
  return round_up(ceil_div((indexer.top_k + 1) * indexer.group, kPageTokens), kSegmentPages) + 1;
}

}  // namespace

std::size_t GatheredSegment::work_floats(const AttentionShape& shape, KvCacheType type) {
  if (shape.indexer.heads == 0) return 0;
  return round_up(kSegmentPages * head_page_bytes(type, shape) + table_size(shape.indexer) * sizeof(Address),
                  64) /
         sizeof(float);
}

GatheredSegment::GatheredSegment(const AttentionPlan::Block& block, std::size_t segment,
                                 const CacheKernels& kernels, float* work)
    : op_(*block.op), row_(block.queries[0].row), kv_head_(block.kv_head) {
  const IndexerShape& indexer = op_.shape.indexer;
  const std::size_t page_bytes = head_page_bytes(block.cache, op_.shape);
  const std::uint32_t* selected = op_.selection.row(row_);
  const std::size_t unfinished = indexer.complete_groups(block.span->position + row_ - block.span->first_row);
  const std::size_t groups = ceil_div(block.last_seen + 1, indexer.group);

  const Address copies(work);
  auto* table = (copies + kSegmentPages * page_bytes).as<Address>();
  for (std::size_t i = 0; i <= kSegmentPages; ++i)
    table[segment * kSegmentPages + i] = copies + i % kSegmentPages * page_bytes;
  for (std::size_t index = segment * kSegmentPages; index < (segment + 1) * kSegmentPages; ++index) {
    const std::size_t first = index * indexer.page_groups();
    if (first >= groups) break;
    GatherPage page{.shape = &op_.shape,
                    .cache = block.cache,
                    .count = std::min(indexer.page_groups(), groups - first),
                    .to = table[index].as<std::uint8_t>()};
    for (std::size_t i = 0; i < page.count; ++i) {
      const std::size_t position =
          (first + i < indexer.top_k ? selected[first + i] : unfinished) * indexer.group;
      page.pages[i] =
          op_.page(*block.span, position).as<std::uint8_t>() + op_.place_in_page(block.kv_head) * page_bytes;
      page.rows[i] = static_cast<std::uint8_t>(position % kPageTokens);
    }
    kernels.gather(page);
  }

  op_.group = op_.layer = 0;
  op_.shape.skips_first = op_.shape.skips_first && selected[0] == 0;
  pages_ = {table, table_size(indexer)};
  span_.page_tables = {&pages_, 1};
}

QueryBlock GatheredSegment::view_of(QueryBlock block) const {
  block.op = &op_;
  block.span = &span_;
  block.kv_head = 0;
  return block;
}

}  // namespace sluice::cpu
