#pragma once

#include <optional>

#include "base/token.h"
#include "state/sequence.h"

namespace sluice {

// Saving fewer tokens than this is not worth a copy of the recurrent state, in memory or on disk.
inline constexpr std::size_t kLeastGain = 16;

// What the engine knows of some tokens.
struct State {
  Sequence main;
  std::optional<Sequence> draft = {};  // a draft model's, which may lag behind

  State fork() const { return {main.fork(), draft ? std::optional(draft->fork()) : std::nullopt}; }
  std::size_t own_cost() const { return main.own_cost() + (draft ? draft->own_cost() : 0); }
};

// How likely a later prompt is to go on from a position, as relative odds.
enum class Prospect { kInterval = 1, kMessageEnd = 4, kLikely = 64 };

struct Snapshot {
  State state;
  Prospect prospect = Prospect::kLikely;
  std::uint64_t last_use = 0;  // by the cache's count of requests
  std::uint64_t write = 0;     // the number of the last write to disk that took it
};

}  // namespace sluice
