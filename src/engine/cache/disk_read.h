#pragma once

#include <future>

#include "engine/cache/disk_tier.h"

namespace sluice {

// Looks up a prompt's longest snapshot on disk, and then reads it. Both steps run on a background thread, so
// that forward passes continue meanwhile. Only the thread that owns the MemoryBudget may use or destroy this
// object.
class DiskRead {
 public:
  // Starts the search. The tier and the kind must outlive the read.
  DiskRead(DiskTier& tier, const StateKind& kind, SaltedTokens prompt, std::size_t known, std::size_t limit);
  // Stops the background thread and waits for it, which takes at most the reading of one file segment.
  ~DiskRead();

  const StateKind& kind() const { return kind_; }
  // Waits up to `timeout` for the background thread, and returns whether it has ended.
  bool wait_for(std::chrono::milliseconds timeout) const;
  void abandon() { stop_.request_stop(); }
  bool is_abandoned() const { return stop_.stop_requested(); }

  // The members below require that the background thread has ended.
  const DiskTier::Match& match() const { return match_; }
  // Starts reading the match into `sequence`, which must be laid out for it and already have the pages of its
  // first `known` tokens.
  void fill(Sequence sequence, std::size_t known);
  bool is_searching() const { return !sequence_; }
  // Returns the filled sequence, or nothing if the read has failed.
  std::optional<Sequence> take();

 private:
  SaltedTokens prompt() const { return prompt_.view(); }

  DiskTier& tier_;
  const StateKind& kind_;
  OwnedTokens prompt_;
  std::stop_source stop_;
  DiskTier::Match match_;
  std::optional<Sequence> sequence_;
  bool is_filled_ = false;
  std::future<void> work_;  // declared last, since its thread uses the other members
};

}  // namespace sluice
