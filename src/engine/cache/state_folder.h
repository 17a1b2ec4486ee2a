#pragma once

#include <set>

#include "engine/cache/state_file.h"

namespace sluice {

// The folder of the disk tier, which any number of processes and models may share. It alone is the index, so
// there is none to go stale. Files with other names than its own are neither counted nor touched.
class StateFolder {
 public:
  // Creates it if need be. Throws if that fails, or if other users could read or change its files.
  StateFolder(const Path& root, std::uint64_t limit);

  Path page_path(const StateKey& key) const;
  Path snapshot_path(std::size_t position, const StateKey& key) const;
  // At which any model has a snapshot.
  std::set<std::size_t> snapshot_positions() const;

  // Keeps other writers out while it lasts, but no reader. Throws if one of them takes too long.
  class Lock {
   public:
    explicit Lock(const StateFolder& folder);

   private:
    Descriptor descriptor_;
  };

  struct Trimmed {
    bool has_room = false;
    std::size_t removed = 0;
    std::uint64_t bytes = 0;  // that are left
  };
  // Removes the least recently used files, except those to `keep`, until `bytes` more fit the limit and leave
  // the disk some room. If they cannot, it removes only what the limit demands as it is.
  Trimmed make_room(const Lock& lock, std::uint64_t bytes, const std::set<Path>& keep) const;

  // What a file takes on the disk.
  static std::uint64_t footprint(std::uint64_t bytes);

 private:
  // Makes whatever is missing, and returns the folder that writers lock.
  const Path& create() const;

  Path pages_;
  Path snapshots_;
  std::uint64_t limit_;
};

}  // namespace sluice
