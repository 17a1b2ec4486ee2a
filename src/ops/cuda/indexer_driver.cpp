#include "ops/cuda/indexer_driver.h"

#include <algorithm>
#include <bit>

#include "ops/cuda/thresholds.h"

namespace sluice::cuda {
namespace {

std::size_t score_stride(const IndexerShape& shape, std::size_t position) {
  return std::bit_ceil(std::max(shape.complete_groups(position), shape.top_k));
}

}  // namespace

std::size_t IndexerDriver::work_bytes(const IndexerShape& shape, std::size_t context) {
  return shape.heads == 0 ? 0 : std::max(kScoreBytes, score_stride(shape, context) * sizeof(float));
}

void IndexerDriver::run(const IndexerArgs& op, Spans spans) {
  std::size_t stride = 0;
  std::size_t rows = 0;
  pages_.clear();
  for (const SpanState& span : spans) {
    stride = std::max(stride, score_stride(op.shape, span.position + span.rows - 1));
    rows += span.rows;
    std::ranges::copy(op.pages(span), std::back_inserter(pages_));
  }
  const std::size_t round = std::min(rows, ceil_div(kScoreBytes, stride * sizeof(float)));
  const Rows scores(queue_.work(round * stride * sizeof(float)).as<float>(), stride);

  std::uint8_t* const* pages = queue_.stage_pages(pages_, op.group);
  rows_.clear();
  for (const SpanState& span : spans) {
    for (std::size_t i = 0; i < span.rows; ++i)
      rows_.push_back({pages, static_cast<int>(span.first_row + i), static_cast<int>(span.position + i)});
    pages += op.pages(span).size();
  }
  IndexerCall call{.rows = queue_.stage(rows_),
                   .keys = op.keys,
                   .queries = op.queries,
                   .head_weights = op.head_weights,
                   .out = op.out,
                   .scores = scores,
                   .first_float = op.layer * op.shape.page_floats(),
                   .heads = static_cast<int>(op.shape.heads),
                   .dim = static_cast<int>(op.shape.dim),
                   .group = static_cast<int>(op.shape.group),
                   .top_k = static_cast<int>(op.shape.top_k)};
  queue_.add(store_index_keys(call, rows));
  for (std::size_t first = 0; !op.queries.empty() && first < rows; first += round) {
    const std::size_t count = std::min(round, rows - first);
    for (const Launch& launch : select_top_groups(call, count)) queue_.add(launch);
    call.rows += count;
  }
}

}  // namespace sluice::cuda
