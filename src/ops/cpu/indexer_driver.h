#pragma once

#include "ops/cpu/workers.h"

namespace sluice::cpu {

// Selects the groups of a batch's tokens, a few dozen tokens at a time. One parallel phase scores, in tiles
// of tokens and groups, and another selects for each token.
class IndexerDriver {
 public:
  explicit IndexerDriver(Workers& workers) : workers_(workers) {}

  static std::size_t work_bytes(const IndexerShape& shape, std::size_t context);
  // The keys must be in the cache already.
  void select(const IndexerArgs& op, Spans spans);

 private:
  // Scores and selects for `tiles_`, each of which has all its tokens' groups.
  void run_tiles();

  Workers& workers_;
  std::vector<IndexerTile> tiles_;
  WorkArea scores_;
};

}  // namespace sluice::cpu
