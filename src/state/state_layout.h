#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "base/numeric.h"
#include "ops/state_memory.h"

namespace sluice {

// The attention layers that share pages of the KV cache, since they have the same KV shape and the same
// window.
struct CacheGroup {
  AttentionShape shape;
  std::size_t layers = 0;
  bool is_indexer = false;  // its pages hold the keys of those layers' indexers

  bool is_sliding() const { return shape.window != 0; }
  std::size_t page_bytes(const StateMemory& memory) const {
    return layers * (is_indexer ? shape.indexer.page_floats() * sizeof(float) : memory.page_bytes(shape));
  }
};

// What a model's layers keep for each sequence: recurrent state, and any number of cache groups. Each layer
// reserves its part, and remembers its slot.
class StateLayout {
 public:
  // A recurrent layer's offsets, in floats.
  struct RecurrentSlot {
    std::size_t state = 0;   // within the sequence's recurrent state
    std::size_t record = 0;  // within a row of the record from which accepted draft tokens are replayed
  };

  RecurrentSlot reserve_recurrent(std::size_t state_floats, std::size_t record_floats) {
    return {std::exchange(recurrent_floats_, recurrent_floats_ + state_floats),
            std::exchange(record_width_, record_width_ + record_floats)};
  }

  RowHistory reserve_history(std::size_t reach, std::size_t width) {
    RowHistory history{0, reach, width};
    // The layers after this one keep their state aligned to cache lines.
    history.state_offset = reserve_recurrent(round_up(history.floats(), 16), 0).state;
    return histories_.emplace_back(history);
  }

  // Each of these adds a layer to the cache group that has this shape, or to a new one.
  KvCacheSlot reserve_kv(const AttentionShape& shape) {
    const std::size_t group = group_for(shape, false);
    return {shape, group, groups_[group].layers++};
  }
  IndexerArgs reserve_indexer_keys(const AttentionShape& shape) {
    const std::size_t group = group_for(shape, true);
    return {shape.indexer, group, groups_[group].layers++};
  }

  std::size_t recurrent_bytes() const { return recurrent_floats_ * sizeof(float); }
  std::size_t record_width() const { return record_width_; }
  // The parts of the recurrent state that, like the KV cache, may hold rows of rejected draft tokens.
  std::span<const RowHistory> histories() const { return histories_; }
  std::span<const CacheGroup> groups() const { return groups_; }

  // What each further page of context takes, in the groups that have no sliding window.
  std::size_t full_attention_page_bytes(const StateMemory& memory) const {
    std::size_t bytes = 0;
    for (const CacheGroup& group : groups_) bytes += group.is_sliding() ? 0 : group.page_bytes(memory);
    return bytes;
  }

 private:
  std::size_t group_for(AttentionShape shape, bool is_indexer) {
    shape.skips_first = false;  // this flag does not affect the pages
    const auto matches = [&](const CacheGroup& group) {
      return group.shape == shape && group.is_indexer == is_indexer;
    };
    const std::size_t group = std::ranges::find_if(groups_, matches) - groups_.begin();
    if (group == groups_.size()) groups_.push_back({shape, 0, is_indexer});
    return group;
  }

  std::size_t recurrent_floats_ = 0;
  std::size_t record_width_ = 0;
  std::vector<CacheGroup> groups_;
  std::vector<RowHistory> histories_;
};

}  // namespace sluice
