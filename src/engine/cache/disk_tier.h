#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stop_token>
#include <thread>

#include "engine/cache/state.h"
#include "engine/cache/state_folder.h"
#include "engine/counters.h"

namespace sluice {

// Describes one model's saved state to the disk tier.
struct StateKind {
  std::string identity;  // identifies everything that the state's exact values depend on
  StateMemory* memory = nullptr;
  bool has_pages = false;  // whether the model has KV cache pages of full attention
};

// The disk tier of the prefix cache. It writes snapshots on a background thread. A failing file or disk
// causes a warning and a recomputation, never an exception.
class DiskTier {
 public:
  // Throws if the folder cannot be used.
  DiskTier(const Path& folder, std::uint64_t limit);
  // Finishes the pending writes.
  ~DiskTier();

  // The result of looking a prompt up on disk.
  struct Match {
    // The length of the prompt's prefix that is stored or known, to within a page.
    std::size_t length = 0;
    // The position of the longest snapshot up to the limit, or 0 if none is worth reading.
    std::size_t position = 0;
  };
  // Looks a prompt up. The caller already has the state of the first `known` tokens. Any thread may call
  // this, and it blocks on the disk.
  Match match(const StateKind& kind, SaltedTokens prompt, std::size_t known, std::size_t limit,
              const std::stop_token& stop) const;
  // Fills the parts of a sequence that is laid out for all the tokens, and already has the first `known`. Any
  // thread may call this, and it blocks on the disk.
  bool restore(const StateKind& kind, SaltedTokens prompt, const Sequence::Parts& parts, std::size_t known,
               const std::stop_token& stop);

  // Queues a write, and returns its number. What is already stored is only marked as used. The sequence keeps
  // its memory until a later collect() has seen the write end.
  std::uint64_t save(const StateKind& kind, SaltedTokens prompt, Sequence sequence);
  // Returns the number of the last write that has ended.
  std::uint64_t collect();
  // Waits for one more write to end, and collects it. False if there is none.
  bool await_one();

  DiskCounters counters() const;

 private:
  struct Write {
    StateKind kind;
    OwnedTokens prompt;
    Sequence sequence;
  };

  bool read(const StateFile& file, const StateFile::Segment& segment, StateMemory& memory);
  void serve();
  void write(const Write& job);
  void count(std::uint64_t DiskCounters::*counter, std::uint64_t amount);
  void complain(std::string_view reason);

  StateFolder folder_;
  std::uint64_t limit_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // Only the caller's thread adds and removes writes, so that no other thread touches the MemoryBudget.
  std::deque<Write> writes_;
  std::uint64_t collected_ = 0;
  std::uint64_t ended_ = 0;
  bool stopping_ = false;
  DiskCounters counters_;
  std::thread writer_;
};

}  // namespace sluice
