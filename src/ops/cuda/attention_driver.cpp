#include "ops/cuda/attention_driver.h"

#include <algorithm>
#include <bit>

#include "ops/cuda/thresholds.h"

namespace sluice::cuda {
namespace {

// Each token that attends sparsely has tiles of its own.
std::size_t tiles_in(const AttentionShape& shape, const SpanState& span) {
  const std::size_t sharing = shape.heads / shape.kv_heads;
  const std::size_t dense = shape.indexer.dense_rows(span);
  return ceil_div(dense * sharing, kTileQueries) + (span.rows - dense) * ceil_div(sharing, kTileQueries);
}

bool is_split(const AttentionShape& shape, const SpanState& span) {
  return tiles_in(shape, span) * shape.kv_heads <= kMaxSplitBlocks;
}

std::size_t tile_partial_bytes(const AttentionShape& shape) {
  return shape.kv_heads * kTileQueries * kStrands * partial_floats(shape.value_dim) * sizeof(float);
}

std::size_t round_tiles(const AttentionShape& shape) {
  return ceil_div(kPartialBytes, tile_partial_bytes(shape));
}

}  // namespace

std::size_t AttentionDriver::page_bytes(const AttentionShape& shape) const {
  assert(shape.key_dim <= kMaxKeyDim && shape.value_dim <= kMaxValueDim);
  return shape.kv_heads * head_page_bytes(type_, shape.row_width());
}

std::size_t AttentionDriver::work_bytes(const AttentionShape& shape) {
  return shape.kv_heads == 0 ? 0 : round_tiles(shape) * tile_partial_bytes(shape);
}

CacheShape AttentionDriver::shape_of(const KvCacheSlot& op) const {
  const AttentionShape& shape = op.shape;
  return {.first_byte = op.layer * page_bytes(shape),
          .head_bytes = static_cast<int>(head_page_bytes(type_, shape.row_width())),
          .row_bytes = static_cast<int>(kv_row_bytes(type_, shape.row_width())),
          .kv_heads = static_cast<int>(shape.kv_heads),
          .key_dim = static_cast<int>(shape.key_dim),
          .value_dim = static_cast<int>(shape.value_dim),
          .value_start = static_cast<int>(shape.value_start())};
}

void AttentionDriver::append(const KvAppendArgs& op, Spans spans) {
  places_.clear();
  for (const SpanState& span : spans) {
    for (std::size_t i = 0; i < span.rows; ++i) {
      places_.push_back({op.page(span, span.position + i).as<std::uint8_t>(),
                         static_cast<int>((span.position + i) % kPageTokens),
                         static_cast<int>(span.first_row + i)});
    }
  }
  queue_.add(store_kv(type_, {shape_of(op), queue_.stage(places_), op.keys, op.values}, places_.size()));
}

void AttentionDriver::list_tiles(const AttentionArgs& op, Spans spans) {
  pages_.clear();
  for (const SpanState& span : spans) std::ranges::copy(op.pages(span), std::back_inserter(pages_));
  std::uint8_t* const* pages = queue_.stage_pages(pages_, op.group);
  split_tiles_.clear();
  whole_tiles_.clear();
  for (const SpanState& span : spans) {
    std::vector<QueryTile>& tiles = is_split(op.shape, span) ? split_tiles_ : whole_tiles_;
    const auto add_tiles = [&](std::size_t token, std::size_t count, const std::uint32_t* selected) {
      const auto queries = static_cast<int>(count * (op.shape.heads / op.shape.kv_heads));
      const std::size_t position = op.last_visible(span.position + token);
      for (int first = 0; first < queries; first += kTileQueries) {
        tiles.push_back({pages, static_cast<int>(span.first_row + token),
                         static_cast<int>(op.shape.indexer.attended(position) - 1), first,
                         std::min(kTileQueries, queries - first), selected, position});
      }
    };
    const std::size_t dense = op.shape.indexer.dense_rows(span);
    add_tiles(0, dense, nullptr);
    for (std::size_t token = dense; token < span.rows; ++token)
      add_tiles(token, 1, op.selection.row(span.first_row + token));
    pages += op.pages(span).size();
  }
}

void AttentionDriver::attend(const AttentionArgs& op, Spans spans) {
  const AttentionShape& shape = op.shape;
  std::size_t split = 0;
  for (const SpanState& span : spans) split += is_split(shape, span) ? tiles_in(shape, span) : 0;
  const std::size_t round = std::min(split, round_tiles(shape));
  AttendCall call{.shape = shape_of(op),
                  .tiles = nullptr,
                  .queries = op.queries,
                  .out = op.out,
                  .partials = queue_.work(round * tile_partial_bytes(shape)).as<float>(),
                  .group = static_cast<int>(shape.heads / shape.kv_heads),
                  .window = static_cast<int>(std::min<std::size_t>(shape.window, INT32_MAX)),
                  .skips_first = shape.skips_first,
                  .scale = op.scale,
                  .top_k = static_cast<int>(shape.indexer.top_k),
                  .group_shift = std::countr_zero(shape.indexer.group),
                  .sinks = op.sinks,
                  .bias_states = op.bias.states,
                  .bias_table = op.bias.table,
                  .bias_distances = static_cast<int>(op.bias.table.rows),
                  .bias_dim = static_cast<int>(op.bias.table.cols),
                  .last_position = static_cast<std::int64_t>(op.last_visible(INT32_MAX))};
  list_tiles(op, spans);
  call.tiles = queue_.stage(whole_tiles_);
  queue_.add(attend_whole(type_, call, whole_tiles_.size()));
  call.tiles = queue_.stage(split_tiles_);
  for (std::size_t first = 0; first < split; first += round) {
    const std::size_t count = std::min(round, split - first);
    for (const Launch& launch : attend_split(type_, call, count)) queue_.add(launch);
    call.tiles += count;
  }
}

}  // namespace sluice::cuda
