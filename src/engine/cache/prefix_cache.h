#pragma once

#include <chrono>

#include "engine/cache/prefix_tree.h"
#include "engine/counters.h"
#include "engine/options.h"
#include "engine/request.h"
#include "engine/runner.h"

namespace sluice {

class DiskRead;

// Returns a signature that differs between runners of one model whose state would not be bit-identical. It
// costs one short forward pass.
std::string signature_of(Runner& runner);

// Prefix caching, by snapshots of sequence state in memory and on disk. The snapshots use whatever the
// running sequences leave of the runner's memory budget.
class PrefixCache {
 public:
  // If the disk cache's folder cannot be used, this warns and caches in memory only.
  PrefixCache(Runner& runner, const EngineOptions& options);
  ~PrefixCache();

  // Returns how many tokens resume() would reuse from memory now. Here and below, `limit` is the most tokens
  // that may be reused.
  std::size_t reach(SaltedTokens prompt, std::size_t limit) const;
  // The snapshot that a resume() from memory would share its pages with, or null.
  const Sequence* peek(SaltedTokens prompt, std::size_t limit) const;

  // A disk read in progress. Dropping this handle abandons the read. The cache frees it later, so that nobody
  // waits for the disk.
  using Reading = std::unique_ptr<DiskRead, void (*)(DiskRead*)>;
  struct Resumed {
    State state;
    Reuse reuse = {};
    Reading reading = {nullptr, nullptr};  // set while the disk may have a longer prefix
  };
  // Returns the state of the longest prefix that is cached in memory. While the result has a `reading`, it
  // may only be passed to advance().
  Resumed resume(SaltedTokens prompt, std::size_t limit);
  // A callback that frees some memory that the cache does not hold, or returns false if it cannot.
  using Reclaim = std::function<bool()>;
  // Continues a disk read for up to `timeout`. Returns false, and ends the read, if the state on disk does
  // not fit in memory even after eviction and `reclaim`.
  bool advance(Resumed& resumed, SaltedTokens prompt, std::chrono::milliseconds timeout,
               const Reclaim& reclaim);

  // Caches a snapshot of `state`, which covers a prefix of the prompt. The snapshot is copy-on-write, so it
  // takes no memory until the state next changes. Pages of the state that the cache already has are
  // deduplicated. For `rest_of_page`, see Snapshot.
  void insert(SaltedTokens prompt, State& state, ReusePriority priority,
              std::span<const Token> rest_of_page = {});

  // Evicts snapshots until the budget has room for need() more bytes, a number that may shrink as snapshots
  // are evicted. Returns false if nothing is left to evict.
  bool make_room(const std::function<std::size_t()>& need);
  bool make_room(const Sequence& sequence, std::size_t more_tokens) {
    return make_room([&] { return sequence.growth(more_tokens); });
  }
  // Makes room for so many more tokens and reserves them. Returns false if the budget or the system has none.
  bool try_reserve(Sequence& sequence, std::size_t more_tokens);
  // Releases the memory of finished writes and abandoned reads. With `wait`, it waits for all of them.
  void collect(bool wait = false);
  // Empties the memory tier, for tests that look for leaks.
  void clear();

  CacheCounters counters() const;
  // Any thread may call this.
  DiskCounters disk_counters() const;

 private:
  using Node = PrefixTree::Node;
  struct DiskNamespace;
  struct Disk;

  // Returns the snapshot to start from, or null, and the number of tokens that it provides.
  static std::pair<Node*, std::size_t> find(const PrefixTree::Match& match, std::size_t limit);
  Reading search(const DiskNamespace& disk_namespace, SaltedTokens prompt, std::size_t known,
                 std::size_t limit);
  // Starts reading into a new sequence that will replace `shallow`. Returns false if there is no room for
  // one.
  bool start_filling(DiskRead& read, const DiskNamespace& disk_namespace, Sequence& shallow,
                     const Reclaim& reclaim);
  // Completes one read. The main model's is followed by the draft model's, and that one ends the reading.
  void finish_reading(Resumed& resumed, SaltedTokens prompt);
  void use(Node& node, SaltedTokens prompt, ReusePriority priority);
  double retention_value(const Node& node) const;
  bool evict_one();
  // Waits for a write or an abandoned read to release its memory. Returns false if there is none.
  bool await_disk();

  Runner& runner_;
  PrefixTree tree_;
  std::unique_ptr<Disk> disk_;
  std::uint64_t requests_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t evictions_ = 0;
};

}  // namespace sluice
