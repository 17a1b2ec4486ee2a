// Chunked prefill: decides where a prompt is cut into forward passes. This code is independent of any model.
#pragma once

#include <map>

#include "engine/cache/state.h"

namespace sluice {

// The positions at which one request leaves snapshots in the prefix cache.
class SnapshotPlan {
 public:
  explicit SnapshotPlan(std::size_t interval) : interval_(interval) {}

  void add(std::size_t position, ReusePriority priority);
  // Plans snapshots at the ends of chat messages, each rounded down to a page boundary. Every snapshot cuts a
  // forward pass short, so all but the last few ends are taken only `min_gap` apart.
  void add_message_ends(std::vector<std::size_t> ends, std::size_t min_gap);

  // The first snapshot position after `position`.
  std::size_t next(std::size_t position) const;
  // The priority of the snapshot that is due after a forward pass from `from` to `to`, if one is. Accepted
  // draft tokens may carry a pass beyond a multiple of the interval.
  std::optional<ReusePriority> due(std::size_t from, std::size_t to) const;

 private:
  std::size_t interval_;
  std::map<std::size_t, ReusePriority> stops_;
};

// One prompt's share of a batch's prefill tokens.
struct PrefillShare {
  std::size_t left = 0;  // the prompt's tokens that are still to be prefilled
  std::size_t most = 0;  // the tokens before its next snapshot
  std::size_t tokens = 0;
};

// Divides a budget of `tokens` among prompts, which come oldest first. The oldest is offered half, so that it
// cannot starve. The rest goes to the shortest first, so that they need not wait for the oldest.
void divide_prefill_budget(std::size_t tokens, std::span<PrefillShare> shares);

// Bounds how much a long prefill slows the replies that are being generated. Smaller chunks could not: at a
// long context, a few prompt tokens cost as much as a decode step. So chunks stay efficient, and decode-only
// passes follow each one until the replies have caught up.
class DecodePacer {
 public:
  // On average, a reply waits at most this many decode steps for each of its passes.
  static constexpr double kMaxSlowdown = 3.5;

  // Records a pass in which a reply was being generated.
  void record(double seconds, bool had_prefill);
  // Forgets the lag, once no reply is being generated.
  void reset() { lag_seconds_ = 0; }
  bool allows_prefill() const { return lag_seconds_ <= 0; }

 private:
  double step_seconds_ = 0;  // the last decode-only pass
  double lag_seconds_ = 0;
};

}  // namespace sluice
