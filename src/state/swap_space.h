#pragma once

#include <list>
#include <shared_mutex>

#include "base/memory.h"
#include "ops/backend.h"
#include "state/state_handle.h"

namespace sluice {

// Keeps the state that forward passes use in a GPU's memory, and swaps the least recently used out to main
// memory. Sequences hold StateHandles, so they, their forks and the caches need not know where a buffer is.
class SwapSpace : public StateMemory {
 public:
  struct Limits {
    std::uint64_t device = 0;
    std::uint64_t host = 0;
    // Whether idle state leaves before the GPU is full, since an expert cache can use its room.
    bool evicts_idle = false;
  };

  // State is idle once this many passes have not used it. A prefill that is paced waits for fewer.
  static constexpr std::uint64_t kIdlePasses = 256;

  // The backend must outlive this object, and this object its buffers.
  SwapSpace(Backend& backend, const Limits& limits) : backend_(backend), limits_(limits) {}

  const Limits& limits() const { return limits_; }
  std::uint64_t device_bytes() const { return device_bytes_; }
  std::uint64_t host_bytes() const { return host_bytes_; }

  std::size_t page_bytes(const AttentionShape& shape) const override { return backend_.page_bytes(shape); }
  Buffer allocate_state(StatePart part, std::size_t bytes) override;
  void copy(Address from, Address to, std::size_t bytes) override;
  void save(Address from, std::span<std::byte> to) const override;
  void restore(std::span<const std::byte> from, Address to) override;
  std::size_t piece_bytes() const override { return backend_.piece_bytes(); }

  // Brings these buffers to the GPU ahead of their pass, so that a lack of memory fails only their owner.
  void swap_in(std::span<const Buffer* const> buffers);
  // Brings the spans' state to the GPU, and translates its handles; see Stages::here().
  Spans here(Spans spans);

 private:
  class Lease;

  struct Entry {
    std::size_t bytes = 0;
    Buffer on_device = {};
    Pages on_host = {};
    bool is_swapped_out = false;
    std::uint64_t last_pass = 0;
    std::list<std::size_t>::iterator place = {};  // in `by_recency_`, unless it is swapped out
  };

  Entry& entry_of(Address handle) { return entries_[StateHandle::of(handle).buffer]; }
  Address address_of(Address handle) const;
  void touch(Address handle);
  void bring_in(Address handle);
  // Allocates on the GPU, where it swaps out only buffers that were last used before pass `protected_from`.
  Buffer allocate_on_device(std::size_t bytes, std::uint64_t protected_from);
  bool swap_out_oldest(std::uint64_t protected_from);
  bool swap_out_idle();
  void evict_idle();
  void free(std::size_t number);

  Backend& backend_;
  Limits limits_;
  // Other threads hold this shared while they save or restore, and this one exclusively to move a buffer.
  mutable std::shared_mutex mutex_;
  std::vector<Entry> entries_ = std::vector<Entry>(1);  // by number, which is never 0
  std::vector<std::size_t> free_numbers_;
  std::list<std::size_t> by_recency_;  // the buffers on the GPU, the least recently used first
  std::uint64_t pass_ = 0;
  std::uint64_t device_bytes_ = 0;
  std::uint64_t host_bytes_ = 0;
  SpanTranslator translator_;
};

}  // namespace sluice
