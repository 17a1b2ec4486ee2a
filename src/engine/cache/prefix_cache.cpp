#include "engine/cache/prefix_cache.h"

#include <list>

#include "engine/cache/disk_read.h"

namespace sluice {
namespace {

// This limit bounds the search for a snapshot to evict, and the bookkeeping memory, which the budget does not
// count.
constexpr std::size_t kMaxSnapshots = 1024;

StateKind kind_of(Runner& runner, const std::string& identity) {
  return {identity + signature_of(runner), &runner.state_memory(),
          runner.model().state.full_attention_page_bytes(runner.backend()) != 0};
}

bool can_rewind(const State& state) {
  return state.main.can_rewind() && (!state.draft || state.draft->can_rewind());
}

void rewind(State& state, std::size_t position) {
  state.main.rewind(position);
  if (state.draft) state.draft->rewind(std::min(position, state.draft->position()));
}

}  // namespace

// The signature includes the logits of two tokens. They reveal differences that no setting names, such as
// builds whose kernels or libraries round differently.
std::string signature_of(Runner& runner) {
  std::string signature =
      fmt::format("\n{}\ndraft head {}\n", runner.model().weights.numerics_id(runner.backend()),
                  runner.model().mtp_head != nullptr);
  Sequence sequence = runner.new_sequence();
  const std::array<Token, 2> probe = {0, static_cast<Token>(runner.model().vocabulary() / 2)};
  runner.feed({&sequence, probe, 1, [&](std::span<const float> logits) {
                 logits = logits.first(std::min<std::size_t>(logits.size(), 256));
                 signature.append(reinterpret_cast<const char*>(logits.data()), logits.size_bytes());
               }});
  return signature;
}

struct PrefixCache::DiskNamespace {
  Runner* runner;
  StateKind kind;
};

struct PrefixCache::Disk {
  Disk(Runner& runner, Runner* draft_runner, const DiskOptions& options)
      : main{&runner, kind_of(runner, options.identity)}, tier(options.folder, options.limit) {
    if (draft_runner != nullptr)
      draft = {draft_runner, kind_of(*draft_runner, "draft\n" + options.draft_identity)};
  }

  DiskNamespace main;
  std::optional<DiskNamespace> draft;
  DiskTier tier;
  std::list<DiskRead> reads;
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
  const std::size_t usable = whole_pages(std::min(match.length, limit));
  if (usable > depth && can_rewind(match.nearest->snapshot->state)) return {match.nearest, usable};
  return {match.deepest, depth};
}

std::size_t PrefixCache::reach(SaltedTokens prompt, std::size_t limit) const {
  return find(tree_.match(prompt, limit), limit).second;
}

const Sequence* PrefixCache::peek(SaltedTokens prompt, std::size_t limit) const {
  const Node* node = tree_.match(prompt, limit).deepest;
  return node != nullptr ? &node->snapshot->state.main : nullptr;
}

PrefixCache::Resumed PrefixCache::resume(SaltedTokens prompt, std::size_t limit) {
  ++requests_;
  const PrefixTree::Match match = tree_.match(prompt, limit);
  Resumed resumed{{runner_.new_sequence()}, {.matched = match.length}};
  if (const auto [node, position] = find(match, limit); node != nullptr) {
    resumed = {node->snapshot->state.fork(), {position, Tier::kMemory, match.length}};
    node->snapshot->last_use = requests_;
    if (position < node->depth) {
      rewind(resumed.state, position);
      // Only state in memory can be rewound, so the disk needs a snapshot at this branch point.
      if (disk_) insert(prompt, resumed.state, ReusePriority::kLikely);
    } else {
      use(*node, prompt, ReusePriority::kLikely);
    }
  }
  if (disk_ && resumed.reuse.tokens + kMinTokensSaved <= limit)
    resumed.reading = search(disk_->main, prompt, resumed.reuse.tokens, limit);
  return resumed;
}

PrefixCache::Reading PrefixCache::search(const DiskNamespace& disk_namespace, SaltedTokens prompt,
                                         std::size_t known, std::size_t limit) {
  return {&disk_->reads.emplace_back(disk_->tier, disk_namespace.kind, prompt, known, limit),
          [](DiskRead* read) { read->abandon(); }};
}

bool PrefixCache::advance(Resumed& resumed, SaltedTokens prompt, std::chrono::milliseconds timeout,
                          const Reclaim& reclaim) {
  while (resumed.reading && resumed.reading->wait_for(timeout)) {
    DiskRead& read = *resumed.reading;
    const bool is_main = &read.kind() == &disk_->main.kind;
    const DiskNamespace& disk_namespace = is_main ? disk_->main : disk_->draft.value();
    // The draft model's state may have been dropped meanwhile.
    Sequence* sequence = is_main               ? &resumed.state.main
                         : resumed.state.draft ? &*resumed.state.draft
                                               : nullptr;
    if (is_main) resumed.reuse.matched = std::max(resumed.reuse.matched, read.match().length);
    if (sequence == nullptr || read.match().position == 0) {
      finish_reading(resumed, prompt);
    } else if (read.is_searching()) {
      if (start_filling(read, disk_namespace, *sequence, is_main ? reclaim : Reclaim())) continue;
      finish_reading(resumed, prompt);
      if (is_main) return false;
    } else if (std::optional<Sequence> deeper = read.take()) {
      *sequence = std::move(*deeper);
      finish_reading(resumed, prompt);
    } else {
      resumed.reading = search(disk_namespace, prompt, sequence->position(), read.match().position - 1);
    }
  }
  return true;
}

bool PrefixCache::start_filling(DiskRead& read, const DiskNamespace& disk_namespace, Sequence& shallow,
                                const Reclaim& reclaim) {
  const std::size_t position = read.match().position;
  const std::size_t page_cost = MemoryBudget::cost(
      disk_namespace.runner->model().state.full_attention_page_bytes(disk_namespace.runner->backend()));
  while (!make_room(
      [&] { return shallow.cost_at(position, 0) - shallow.position() / kPageTokens * page_cost; })) {
    if (reclaim && reclaim()) continue;
    // The longer state may fit in place of this one, though not beside it.
    if (shallow.position() == 0 ||
        !runner_.budget().has_room(saturating_sub(shallow.cost_at(position, 0), shallow.own_cost())))
      return false;
    shallow = disk_namespace.runner->new_sequence();
  }
  Sequence deeper = disk_namespace.runner->new_sequence();
  deeper.lay_out(position, shallow, shallow.position());
  read.fill(std::move(deeper), shallow.position());
  return true;
}

void PrefixCache::finish_reading(Resumed& resumed, SaltedTokens prompt) {
  auto& [state, reuse, reading] = resumed;
  const bool was_main = &reading->kind() == &disk_->main.kind;
  reading.reset();
  if (was_main) {
    if (state.main.position() == reuse.tokens) return;
    reuse = {state.main.position(), state.main.position() == 0 ? Tier::kNone : Tier::kDisk, reuse.matched};
    if (state.draft && state.draft->position() > reuse.tokens) state.draft.reset();
    if (const std::optional<DiskNamespace>& disk_namespace = disk_->draft;
        disk_namespace && reuse.tokens != 0) {
      if (!state.draft) state.draft = disk_namespace->runner->new_sequence();
      reading = search(*disk_namespace, prompt, state.draft->position(), reuse.tokens);
      return;
    }
  }
  insert(prompt, state, ReusePriority::kLikely);
}

void PrefixCache::insert(SaltedTokens prompt, State& state, ReusePriority priority,
                         std::span<const Token> rest_of_page) {
  assert(state.main.is_intact() && (!state.draft || state.draft->position() <= state.main.position()));
  const std::size_t position = state.main.position();
  if (position == 0) return;
  prompt = prompt.first(position);
  const PrefixTree::Match match = tree_.match(prompt, position);
  // The same tokens give bit-identical pages however they were batched, so the pages can be shared.
  if (match.nearest != nullptr) state.main.share_prefix(match.nearest->snapshot->state.main, match.length);
  if (match.nearest != nullptr && match.length == position && match.nearest->depth == position) {
    std::vector<Token>& rest = match.nearest->snapshot->rest_of_page;
    if (!rest.empty()) rest.assign(rest_of_page.begin(), rest_of_page.end());
    return use(*match.nearest, prompt, priority);
  }
  if (tree_.holders().size() >= kMaxSnapshots) evict_one();
  use(tree_.insert(prompt, {state.fork(), priority, {rest_of_page.begin(), rest_of_page.end()}}), prompt,
      priority);
}

void PrefixCache::use(Node& node, SaltedTokens prompt, ReusePriority priority) {
  Snapshot& snapshot = *node.snapshot;
  snapshot.priority = std::max(snapshot.priority, priority);
  snapshot.last_use = requests_;
  // A snapshot with `rest_of_page` is not written, since its file would serve any prompt that starts with its
  // tokens.
  if (!disk_ || snapshot.write > written_ || !snapshot.rest_of_page.empty()) return;
  const auto save = [&](const DiskNamespace& disk_namespace, const Sequence& sequence) {
    if (sequence.position() >= kMinTokensSaved)
      snapshot.write =
          disk_->tier.save(disk_namespace.kind, prompt.first(sequence.position()), sequence.fork());
  };
  save(disk_->main, snapshot.state.main);
  const std::optional<DiskNamespace>& disk_namespace = disk_->draft;
  if (const std::optional<Sequence>& draft = snapshot.state.draft; disk_namespace && draft)
    save(*disk_namespace, *draft);
}

// Returns the tokens that a snapshot is expected to save, per byte. Memory that it shares with a running
// sequence is free only until that sequence advances, so it is charged at least the cost of a fork.
double PrefixCache::retention_value(const Node& node) const {
  const Snapshot& snapshot = *node.snapshot;
  const std::size_t bytes = std::max(snapshot.state.own_cost(), snapshot.state.main.cost_at(1, 0));
  return static_cast<double>(static_cast<std::size_t>(snapshot.priority) * node.gain()) /
         static_cast<double>(bytes) / static_cast<double>(1 + requests_ - snapshot.last_use);
}

// Evicting a snapshot that is still to be written would free nothing.
bool PrefixCache::evict_one() {
  Node* victim = nullptr;
  double least = std::numeric_limits<double>::infinity();
  for (Node* node : tree_.holders()) {
    if (node->snapshot->write > written_) continue;
    if (const double value = retention_value(*node); value < least)
      std::tie(victim, least) = std::pair(node, value);
  }
  if (victim == nullptr) return false;
  tree_.erase(*victim);
  ++evictions_;
  return true;
}

bool PrefixCache::make_room(const std::function<std::size_t()>& need) {
  while (!runner_.budget().has_room(need())) {
    collect();
    if (!runner_.budget().has_room(need()) && !evict_one() && !await_disk()) return false;
  }
  return true;
}

bool PrefixCache::try_reserve(Sequence& sequence, std::size_t more_tokens) {
  if (!make_room(sequence, more_tokens)) return false;
  try {
    sequence.reserve(more_tokens);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool PrefixCache::await_disk() {
  return disk_ &&
         (disk_->reads.remove_if(std::mem_fn(&DiskRead::is_abandoned)) != 0 || disk_->tier.await_one());
}

void PrefixCache::collect(bool wait) {
  if (!disk_) return;
  while (wait && await_disk()) {
  }
  disk_->reads.remove_if([](const DiskRead& read) { return read.is_abandoned() && read.wait_for({}); });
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
