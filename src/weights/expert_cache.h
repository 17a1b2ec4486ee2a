#pragma once

#include "weights/async_loader.h"

namespace sluice {

// Caches as many of one layer's experts as it has slots, and reads the others from disk on demand. Each layer
// has its own slots: in a shared cache, a token that needs more experts than fit would evict each one just
// before its turn.
class ExpertCache {
 public:
  // `staging_slots` is memory, shared by all layers, for experts that are used but not cached. Every slot and
  // staging slot must have room for any of the experts. All arguments except `slots` must outlive the cache.
  ExpertCache(std::span<const WeightList> experts, const std::vector<Address>& slots,
              std::span<const Address> staging_slots, AsyncLoader& loader);

  // Implements ExpertProvider::provide(). If a read fails it throws, and the cache remains usable.
  void provide(std::span<const std::size_t> wanted, const ExpertProvider::Consumer& consume);
  bool has(std::size_t expert) const { return entries_[expert].slot != Address(); }

 private:
  struct Entry {
    Address slot;      // null unless the expert is cached
    float demand = 0;  // an exponentially decaying count of the batches that used it
    bool is_wanted = false;
    AsyncLoader::ReadRequest read_request;
  };

  struct Arrival {
    std::size_t expert;
    Address place;
    bool is_kept;
  };

  void sort_out(std::span<const std::size_t> wanted);
  void start_cached_reads();
  void start(const Arrival& arrival);
  void deliver(const ExpertProvider::Consumer& consume);

  std::span<const WeightList> experts_;
  std::span<const Address> staging_slots_;
  AsyncLoader& loader_;
  std::vector<Entry> entries_;
  std::vector<Address> free_slots_;
  // The members below describe the batch in progress.
  std::vector<std::size_t> present_;
  std::vector<std::size_t> missing_;  // experts whose reads have not started, the most in demand last
  std::vector<std::size_t> victims_;
  std::vector<Arrival> arrivals_;
  std::vector<Address> free_staging_slots_;
  std::vector<std::size_t> ready_;
};

}  // namespace sluice
