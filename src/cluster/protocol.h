// The messages that rank 0 (the leader) and the other ranks (its workers) exchange on Channel::kControl.
//
// A worker sends its Hello, receives all ranks' capacities and the RunConfig, loads its shard, and sends
// Ready. From then on it executes commands in the order in which they were sent.
#pragma once

#include "cluster/link.h"

namespace sluice::cluster {

// Increase this version with any change to a message.
inline constexpr int kProtocolVersion = 3;

struct Hello {
  // The build and all flags that affect numerics. They must be the same on every rank.
  std::string settings;
  std::uint64_t digest = 0;      // the model's digest, which must be the same on every rank
  std::string fingerprint = {};  // identifies this rank's model files
  std::uint64_t capacity = 0;    // the memory available for weights
};

enum class Split { kLayers, kExperts };

struct RunConfig {
  std::size_t chunk = 0;
  std::size_t draft_rows = 0;
};

struct Ready {
  std::uint64_t state_limit = 0;  // the largest MemoryBudget that this rank's memory allows
  bool streams = false;
};

// In a message, each command is followed by the arguments listed here.
enum class Command : std::uint64_t {
  kStop,
  kReport,    // answered by a Report
  kAllocate,  // handle
  kFree,      // handle
  kCopy,      // from, to
  kSave,      // handle, size; answered on kSaved
  kRestore,   // handle, bytes
  kPass,      // microbatch ends, the tokens' inputs, spans; images' embeddings and activations go on kRows
  kReplay,    // the batch's number, spans
  kExperts,   // group, rows, routes; activations come and go on kRows
};

struct Report {
  std::uint64_t weight_bytes = 0;  // the weights assigned to the rank, resident or not
  std::uint64_t bytes_read = 0;    // the weights read from disk since loading
  std::uint64_t peak_resident_bytes = 0;
  Link::Traffic sent;
};

}  // namespace sluice::cluster
