#pragma once

#include <cstdint>

namespace sluice {

// The counters in this file are cumulative since the engine's start, unless their comment says "now".
struct DiskCounters {
  std::uint64_t bytes = 0;  // the folder's size at the last write
  std::uint64_t bytes_written = 0;
  std::uint64_t bytes_read = 0;
  std::uint64_t evictions = 0;  // files that were evicted
  std::uint64_t failures = 0;   // snapshots that could not be written, and files that could not be read
};

struct CacheCounters {
  std::uint64_t snapshots = 0;    // in memory now
  std::uint64_t evictions = 0;    // from memory
  std::uint64_t state_bytes = 0;  // now, of snapshots and running requests together
  std::uint64_t state_limit = 0;
  DiskCounters disk;
};

// The weights of this process, without those of other ranks.
struct WeightCounters {
  std::uint64_t resident_bytes = 0;      // now
  std::uint64_t expert_cache_bytes = 0;  // the capacity of the expert caches
  std::uint64_t bytes_read = 0;          // from the files, since loading
};

struct Counters {
  // Requests, by the prefix cache tier that their prompts were resumed from.
  std::uint64_t memory_hits = 0;
  std::uint64_t disk_hits = 0;
  std::uint64_t misses = 0;

  std::uint64_t reused_tokens = 0;
  std::uint64_t prefilled_tokens = 0;  // includes idle prefills, and recomputation after a preemption
  std::uint64_t generated_tokens = 0;
  std::uint64_t accepted_drafts = 0;
  std::uint64_t rejected_drafts = 0;
  std::uint64_t passes = 0;
  std::uint64_t decoded_images = 0;
  std::uint64_t encoded_images = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t running = 0;  // now
  std::uint64_t waiting = 0;  // now
  bool has_last_pass_failed = false;
  CacheCounters cache;
  WeightCounters weights;
};

}  // namespace sluice
