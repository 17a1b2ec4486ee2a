#pragma once

#include <limits>

#include "base/numeric.h"
#include "weights/weight_group.h"

namespace sluice {

// How much of the weights may be in memory.
struct WeightLimits {
  static constexpr std::uint64_t kNone = std::numeric_limits<std::uint64_t>::max();

  std::uint64_t memory = kNone;  // all memory for weights, including the staging buffers
  // The limit on resident blocks and cached experts. The embedding, the LM head and the MTP head are always
  // resident.
  std::uint64_t kept = kNone;
};

// Which of a rank's weights stay in memory, and which are streamed from disk as they are needed.
struct Placement {
  struct Choice {
    bool streams = false;        // whether the group's matrices are read in every forward pass
    std::size_t slots = 0;       // the number of slots in its ExpertCache
    std::size_t slot_bytes = 0;  // the size of its largest expert
  };

  bool is_resident() const { return groups.empty(); }
  std::uint64_t memory_bytes() const { return resident_bytes + cache_bytes + buffer_bytes; }

  std::vector<Choice> groups;  // one for each WeightGroup; empty if everything is resident
  std::size_t staging_slots = 0;
  std::size_t staging_slot_bytes = 0;
  std::size_t staging_buffer_bytes = 0;  // the size of each of the two buffers for streamed groups

  // The weights on the GPU. They are always resident, and are not counted in the figures below.
  std::uint64_t device_bytes = 0;
  // The offloaded weights that the GPU may cache and copy: all, the largest layer's, and the largest expert.
  std::uint64_t movable_bytes = 0;
  std::uint64_t movable_layer_bytes = 0;
  std::uint64_t movable_expert_bytes = 0;
  std::size_t offloaded_expert_layers = 0;
  std::size_t offloaded_mlps = 0;

  std::uint64_t resident_bytes = 0;
  std::uint64_t cache_bytes = 0;
  std::uint64_t buffer_bytes = 0;
  std::size_t streamed_groups = 0;
  std::size_t cached_experts = 0;
  std::size_t experts = 0;
  // The bytes read for one token, if all experts are equally likely. Uneven routing reads less.
  double disk_bytes_per_token = 0;
};

// Chooses a placement within `limits`, which apply to main memory. Weights that every token needs take
// priority over experts. If even the smallest placement does not fit, it is returned anyway. `other_bytes`
// are the weights outside the groups, which are always resident.
Placement place(std::span<const WeightGroup> groups, std::uint64_t other_bytes, const Backend& backend,
                const WeightLimits& limits);

}  // namespace sluice
