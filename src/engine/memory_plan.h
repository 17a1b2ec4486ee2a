#pragma once

#include <optional>

#include "models/model.h"

namespace sluice {

// Divides one limit for the whole process, before anything is loaded: what is fixed, and the rest for state.
class MemoryPlan {
 public:
  // Counts what the process holds now.
  MemoryPlan();

  // A model that will be run as a Runner with these arguments does, for so many requests at once.
  void add(const Model& model, const Backend& backend, std::size_t chunk, std::size_t draft_rows = 0,
           std::size_t sequences = 1);

  // The bytes for live state and snapshots. Throws, with the numbers, if not even a short sequence fits. The
  // default limit is nine tenths of the memory that is available, or up to all that is usable if the models
  // need it.
  std::uint64_t state_bytes(std::optional<std::uint64_t> limit) const;

  // Of a runner and of its backend, for sequences of up to `context`.
  static std::uint64_t scratch_bytes(const Model& model, const Backend& backend, std::size_t chunk,
                                     std::size_t draft_rows, std::size_t context);

 private:
  struct Entry {
    const Model* model;
    const Backend* backend;
    std::size_t chunk;
    std::size_t draft_rows;
  };

  // If sequences may take `state` bytes.
  std::uint64_t scratch_for(std::uint64_t state) const;

  std::vector<Entry> entries_;
  std::uint64_t process_;
  std::uint64_t weights_ = 0;
  std::uint64_t least_state_ = 0;
};

}  // namespace sluice
