#pragma once

#include "base/log.h"
#include "weights/placement.h"

namespace sluice {

// Streams weights from disk for a model that is not fully resident, and owns their memory. Only one thread
// may use it at a time.
class Streamer {
 public:
  // Loads the weights that stay in main memory, and gives each group's experts their cache. The groups must
  // outlive the streamer.
  Streamer(std::span<WeightGroup> groups, const Placement& placement, Backend& backend,
           const Progress& progress);

  // Returns once the group's matrices are in memory, where they stay until another group is entered. The next
  // streamed group is prefetched meanwhile.
  void enter(std::size_t group);

  std::span<const Buffer> memory() const { return memory_; }
  // The bytes read since the initial load. Any thread may call this.
  std::uint64_t bytes_read() const { return loader_.bytes_read() - loaded_bytes_; }

 private:
  static constexpr std::size_t kEmpty = std::numeric_limits<std::size_t>::max();

  struct StagingBuffer {
    Address memory;
    std::size_t group = kEmpty;
    AsyncLoader::ReadRequest read_request;
  };

  void request(std::size_t group, StagingBuffer& buffer);

  std::span<WeightGroup> groups_;
  std::vector<std::size_t> streamed_;  // the indices of the streamed groups, ascending
  std::vector<Buffer> memory_;
  std::vector<Address> staging_slots_;
  std::array<StagingBuffer, 2> buffers_;
  std::vector<AsyncLoader::ReadRequest> loads_;
  std::uint64_t loaded_bytes_ = 0;
  AsyncLoader loader_;
};

}  // namespace sluice
