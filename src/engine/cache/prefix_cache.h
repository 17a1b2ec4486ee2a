#pragma once

#include "engine/cache/prefix_tree.h"
#include "engine/counters.h"
#include "engine/options.h"
#include "engine/request.h"
#include "engine/runner.h"

namespace sluice {

// Differs between runners of one model whose state would have other bits. It costs a short pass.
std::string signature_of(Runner& runner);

// Snapshots in memory and on disk. They take whatever the running sequences leave of the runner's budget.
class PrefixCache {
 public:
  // A folder that cannot be used costs a warning.
  PrefixCache(Runner& runner, const EngineOptions& options);
  ~PrefixCache();

  // Each `limit` is the most tokens that may be reused.
  // How many a resume() would reuse now.
  std::size_t reach(std::span<const Token> tokens, std::size_t limit) const;
  // The snapshot that a resume() from memory would share its pages with, or null.
  const Sequence* peek(std::span<const Token> tokens, std::size_t limit) const;

  struct Resumed {
    State state;
    Reuse reuse;
  };
  // Frees some memory that the cache does not hold, or returns false.
  using GiveWay = std::function<bool()>;
  // `give_way` is asked if state on disk would not fit otherwise.
  Resumed resume(std::span<const Token> tokens, std::size_t limit, const GiveWay& give_way);

  // Keeps the state, which has seen a start of `tokens`. That takes no memory until the state next changes,
  // and frees any of its pages that the cache has already.
  void remember(std::span<const Token> tokens, State& state, Prospect prospect);

  // Evicts until the budget has room for need() more bytes, which may shrink as snapshots go. False if none
  // is left.
  bool make_room(const std::function<std::size_t()>& need);
  bool make_room(const Sequence& sequence, std::size_t more_tokens) {
    return make_room([&] { return sequence.growth(more_tokens); });
  }
  // Lets go of what has been written. With `wait`, that is everything.
  void collect(bool wait = false);
  // Empties the memory tier, for tests that look for leaks.
  void clear();

  CacheCounters counters() const;
  // Any thread may ask for these.
  DiskCounters disk_counters() const;

 private:
  using Node = PrefixTree::Node;
  struct Shelf;
  struct Disk;

  // The snapshot to start from, or null, and the position that it is good for.
  static std::pair<Node*, std::size_t> find(const PrefixTree::Match& match, std::size_t limit);
  void restore(std::span<const Token> tokens, std::size_t limit, Resumed& resumed, const GiveWay& give_way);
  // Replaces a sequence, which has seen a start of the tokens, by a deeper one from disk if there is one.
  // Returns how many of the tokens the disk knows.
  std::size_t deepen(const Shelf& shelf, std::span<const Token> tokens, std::size_t limit, Sequence& sequence,
                     const GiveWay& give_way = {});
  void use(Node& node, std::span<const Token> tokens, Prospect prospect);
  double worth(const Node& node) const;
  bool evict_one();

  Runner& runner_;
  PrefixTree tree_;
  std::unique_ptr<Disk> disk_;
  std::uint64_t requests_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t evictions_ = 0;
};

}  // namespace sluice
