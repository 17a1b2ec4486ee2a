#include "ops/cpu/indexer_driver.h"

namespace sluice::cpu {
namespace {

// This many tokens' queries stay in the first-level cache while the keys pass.
constexpr std::size_t kTileTokens = 8;
constexpr std::size_t kTilesAtOnce = 8;
constexpr std::size_t kTaskGroups = 8 * kScoreUnit;

}  // namespace

std::size_t IndexerDriver::work_bytes(const IndexerShape& shape, std::size_t context) {
  if (shape.heads == 0) return 0;
  return kTilesAtOnce * kTileTokens * round_up(shape.complete_groups(context), kScoreUnit) * sizeof(float);
}

void IndexerDriver::select(const IndexerArgs& op, Spans spans) {
  tiles_.clear();
  for (const SpanState& span : spans) {
    for (std::size_t token = op.shape.dense_rows(span); token < span.rows; token += kTileTokens) {
      const std::size_t rows = std::min(kTileTokens, span.rows - token);
      const std::size_t groups = op.shape.complete_groups(span.position + token + rows - 1);
      tiles_.push_back(
          {&op, &span, span.first_row + token, rows, 0, groups, nullptr, round_up(groups, kScoreUnit)});
      if (tiles_.size() == kTilesAtOnce) run_tiles();
    }
  }
  if (!tiles_.empty()) run_tiles();
}

void IndexerDriver::run_tiles() {
  const IndexerKernels& kernels = workers_.kernels().indexer;
  std::size_t count = 0;
  for (const IndexerTile& tile : tiles_) count += tile.rows * tile.stride;
  auto* next = scores_.take<std::int32_t>(count);
  for (IndexerTile& tile : tiles_) tile.scores = std::exchange(next, next + tile.rows * tile.stride);

  workers_.run_parts(
      tiles_, [](const IndexerTile& tile) { return ceil_div(tile.end_group, kTaskGroups); },
      [&](IndexerTile tile, std::size_t part, WorkArea& /*area*/) {
        tile.first_group = part * kTaskGroups;
        tile.end_group = std::min(tile.end_group, tile.first_group + kTaskGroups);
        kernels.score(tile);
      });
  workers_.run_parts(
      tiles_, [](const IndexerTile& tile) { return tile.rows; },
      [&](const IndexerTile& tile, std::size_t token, WorkArea& /*area*/) {
        const IndexerShape& shape = tile.op->shape;
        const std::size_t row = tile.first_row + token;
        kernels.select(tile.scores + token * tile.stride,
                       shape.complete_groups(tile.span->position + row - tile.span->first_row), shape.top_k,
                       tile.op->out.row(row));
      });
  tiles_.clear();
}

}  // namespace sluice::cpu
