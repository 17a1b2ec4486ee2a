#include "engine/cache/prefix_cache.h"

#include "engine/cache/disk_tier.h"

namespace sluice {
namespace {

// Bounds the search for a victim, and the bookkeeping, which the budget does not see.
constexpr std::size_t kMostSnapshots = 1024;

StateKind kind_of(Runner& runner, const std::string& identity) {
  return {identity + signature_of(runner), &runner.state_memory(), runner.model().state.full().layers != 0};
}

bool can_rewind(const State& state) {
  return state.main.can_rewind() && (!state.draft || state.draft->can_rewind());
}

void rewind(State& state, std::size_t position) {
  state.main.rewind(position);
  if (state.draft) state.draft->rewind(std::min(position, state.draft->position()));
}

}  // namespace

// Two tokens' logits also tell apart what no setting names, such as builds whose kernels or libraries round
// differently.
std::string signature_of(Runner& runner) {
  std::string signature = fmt::format("\n{}\ndraft head {}\n", runner.backend().arithmetic(),
                                      runner.model().draft_head != nullptr);
  Sequence sequence = runner.new_sequence();
  const std::array<Token, 2> probe = {0, static_cast<Token>(runner.model().vocabulary() / 2)};
  runner.feed({&sequence, probe, 1, [&](std::span<const float> logits) {
                 logits = logits.first(std::min<std::size_t>(logits.size(), 256));
                 signature.append(reinterpret_cast<const char*>(logits.data()), logits.size_bytes());
               }});
  return signature;
}

struct PrefixCache::Shelf {
  Runner* runner;
  StateKind kind;
};

struct PrefixCache::Disk {
  Disk(Runner& runner, Runner* draft_runner, const DiskOptions& options)
      : main{&runner, kind_of(runner, options.identity)}, tier(options.folder, options.limit) {
    if (draft_runner != nullptr)
      draft = {draft_runner, kind_of(*draft_runner, "draft\n" + options.draft_identity)};
  }

  Shelf main;
  std::optional<Shelf> draft;
  DiskTier tier;
};

PrefixCache::PrefixCache(Runner& runner, const EngineOptions& options) : runner_(runner) {
  if (!options.disk || options.disk->limit == 0) return;
  try {
    disk_ = std::make_unique<Disk>(runner, options.drafts.model, *options.disk);
  } catch (const NonFiniteLogits&) {
    // Such a model's state is not worth keeping, and its requests will say what is wrong.
  } catch (const Error& error) {
    warn(fmt::format("the disk cache is off: {}", error.what()));
  }
}

PrefixCache::~PrefixCache() = default;

std::pair<PrefixTree::Node*, std::size_t> PrefixCache::find(const PrefixTree::Match& match,
                                                            std::size_t limit) {
  const std::size_t depth = match.deepest != nullptr ? match.deepest->depth : 0;
  const std::size_t usable = std::min(match.length, limit);
  if (usable > depth && can_rewind(match.nearest->snapshot->state)) return {match.nearest, usable};
  return {match.deepest, depth};
}

std::size_t PrefixCache::reach(std::span<const Token> tokens, std::size_t limit) const {
  return std::max(find(tree_.match(tokens, limit), limit).second,
                  disk_ ? disk_->tier.match(disk_->main.kind, tokens, limit).position : 0);
}

const Sequence* PrefixCache::peek(std::span<const Token> tokens, std::size_t limit) const {
  const Node* node = tree_.match(tokens, limit).deepest;
  return node != nullptr ? &node->snapshot->state.main : nullptr;
}

PrefixCache::Resumed PrefixCache::resume(std::span<const Token> tokens, std::size_t limit,
                                         const GiveWay& give_way) {
  ++requests_;
  const PrefixTree::Match match = tree_.match(tokens, limit);
  Resumed resumed{{runner_.new_sequence()}, {.matched = match.length}};
  if (const auto [node, position] = find(match, limit); node != nullptr) {
    resumed = {node->snapshot->state.fork(), {position, Tier::kMemory, match.length}};
    node->snapshot->last_use = requests_;
    if (position < node->depth) {
      rewind(resumed.state, position);
      // Only what is in memory can be cut back, so the disk needs a snapshot of this fork.
      if (disk_ && position >= kLeastGain) remember(tokens, resumed.state, Prospect::kLikely);
    } else {
      use(*node, tokens, Prospect::kLikely);
    }
  }
  if (disk_ && resumed.reuse.tokens + kLeastGain <= limit) restore(tokens, limit, resumed, give_way);
  return resumed;
}

void PrefixCache::restore(std::span<const Token> tokens, std::size_t limit, Resumed& resumed,
                          const GiveWay& give_way) {
  auto& [state, reuse] = resumed;
  const auto drafts_give_way = [&] {
    return std::exchange(resumed.state.draft, std::nullopt).has_value() || give_way();
  };
  reuse.matched = std::max(reuse.matched, deepen(disk_->main, tokens, limit, state.main, drafts_give_way));
  if (state.main.position() == reuse.tokens) return;
  reuse = {state.main.position(), state.main.position() == 0 ? Tier::kNone : Tier::kDisk, reuse.matched};
  if (state.draft && state.draft->position() > reuse.tokens) state.draft.reset();
  if (const std::optional<Shelf>& shelf = disk_->draft) {
    if (!state.draft) state.draft = shelf->runner->new_sequence();
    deepen(*shelf, tokens, reuse.tokens, *state.draft);
  }
  remember(tokens, state, Prospect::kLikely);
}

std::size_t PrefixCache::deepen(const Shelf& shelf, std::span<const Token> tokens, std::size_t limit,
                                Sequence& sequence, const GiveWay& give_way) {
  const std::size_t page_cost =
      MemoryBudget::cost(shelf.runner->model().state.full().page_bytes(shelf.runner->backend()));
  const std::size_t known = sequence.position();
  while (true) {
    const DiskTier::Match match = disk_->tier.match(shelf.kind, tokens, limit);
    if (match.position < known + kLeastGain) return match.length;
    if (!make_room([&] { return sequence.cost_at(match.position, 0) - known / kPageTokens * page_cost; })) {
      if (give_way && give_way()) continue;
      // The deeper state may fit in place of this one, though not beside it.
      if (known == 0 ||
          !runner_.budget().has_room(left_of(sequence.cost_at(match.position, 0), sequence.own_cost())))
        return match.length;
      sequence = shelf.runner->new_sequence();
      return deepen(shelf, tokens, limit, sequence, give_way);
    }
    Sequence deeper = shelf.runner->new_sequence();
    deeper.lay_out(match.position, sequence, known);
    if (disk_->tier.restore(shelf.kind, tokens.first(match.position), deeper, known)) {
      sequence = std::move(deeper);
      return match.length;
    }
    limit = match.position - 1;
  }
}

void PrefixCache::remember(std::span<const Token> tokens, State& state, Prospect prospect) {
  assert(state.main.is_intact() && (!state.draft || state.draft->position() <= state.main.position()));
  tokens = tokens.first(state.main.position());
  if (tokens.empty()) return;
  const PrefixTree::Match match = tree_.match(tokens, tokens.size());
  // The same tokens gave the same bits, however they were computed.
  if (match.nearest != nullptr) state.main.share_prefix(match.nearest->snapshot->state.main, match.length);
  if (match.deepest != nullptr && match.deepest->depth == tokens.size())
    return use(*match.deepest, tokens, prospect);
  if (tree_.holders().size() >= kMostSnapshots) evict_one();
  use(tree_.insert(tokens, {state.fork(), prospect}), tokens, prospect);
}

void PrefixCache::use(Node& node, std::span<const Token> tokens, Prospect prospect) {
  Snapshot& snapshot = *node.snapshot;
  snapshot.prospect = std::max(snapshot.prospect, prospect);
  snapshot.last_use = requests_;
  if (!disk_ || snapshot.write > written_) return;
  const auto save = [&](const Shelf& shelf, const Sequence& sequence) {
    if (sequence.position() >= kLeastGain)
      snapshot.write = disk_->tier.save(shelf.kind, tokens.first(sequence.position()), sequence.fork());
  };
  save(disk_->main, snapshot.state.main);
  const std::optional<Shelf>& shelf = disk_->draft;
  if (const std::optional<Sequence>& draft = snapshot.state.draft; shelf && draft) save(*shelf, *draft);
}

// The tokens that it can be expected to save, for each byte. What it shares with a running sequence is only
// free until that moves on, so it costs at least what a fork would.
double PrefixCache::worth(const Node& node) const {
  const Snapshot& snapshot = *node.snapshot;
  const std::size_t bytes = std::max(snapshot.state.own_cost(), snapshot.state.main.cost_at(1, 0));
  return static_cast<double>(static_cast<std::size_t>(snapshot.prospect) * node.gain()) /
         static_cast<double>(bytes) / static_cast<double>(1 + requests_ - snapshot.last_use);
}

// Evicting a snapshot that is still to be written would free nothing.
bool PrefixCache::evict_one() {
  Node* victim = nullptr;
  double least = std::numeric_limits<double>::infinity();
  for (Node* node : tree_.holders()) {
    if (node->snapshot->write > written_) continue;
    if (const double value = worth(*node); value < least) std::tie(victim, least) = std::pair(node, value);
  }
  if (victim == nullptr) return false;
  tree_.erase(*victim);
  ++evictions_;
  return true;
}

bool PrefixCache::make_room(const std::function<std::size_t()>& need) {
  while (!runner_.budget().has_room(need())) {
    collect();
    if (!runner_.budget().has_room(need()) && !evict_one() && !(disk_ && disk_->tier.await_one()))
      return false;
  }
  return true;
}

void PrefixCache::collect(bool wait) {
  if (!disk_) return;
  while (wait && disk_->tier.await_one()) {
  }
  written_ = disk_->tier.collect();
}

void PrefixCache::clear() {
  collect(true);
  while (!tree_.holders().empty()) tree_.erase(*tree_.holders().back());
}

CacheCounters PrefixCache::counters() const {
  return {tree_.holders().size(), evictions_, runner_.budget().used(), runner_.budget().limit(),
          disk_counters()};
}

DiskCounters PrefixCache::disk_counters() const { return disk_ ? disk_->tier.counters() : DiskCounters(); }

}  // namespace sluice
