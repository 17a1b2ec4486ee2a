#pragma once

#include <mutex>

#include "cluster/partition.h"
#include "state/state_handle.h"

namespace sluice::cluster {

// One rank's shard of every state buffer: the byte ranges of its own layers. The Addresses in arguments are
// StateHandles. Only save() and restore() may be called from other threads.
class StateShard {
 public:
  StateShard(Backend& backend, StateRanges runs) : backend_(backend), runs_(std::move(runs)) {}

  void allocate(Address buffer);
  void free(Address buffer);
  void copy(Address from, Address to);
  // The bytes to save must lie within this rank's range.
  void save(Address from, std::span<std::byte> to) const;
  // The bytes to restore must lie within this rank's range.
  void restore(std::span<const std::byte> from, Address to);

  // Translates the spans' StateHandles to local addresses; see Stages::here().
  Spans here(Spans spans);

 private:
  // Translates a StateHandle to a local address. Layers index their state by its offset in the whole buffer,
  // so the result may point before this rank's allocation.
  Address local(Address place) const;
  Address local_from_any_thread(Address place) const;

  Backend& backend_;
  StateRanges runs_;
  mutable std::mutex mutex_;  // guards `buffers_` against changes while other threads read it
  std::vector<Buffer> buffers_;
  SpanTranslator translator_;
};

}  // namespace sluice::cluster
