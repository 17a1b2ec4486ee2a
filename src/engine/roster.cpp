#include "engine/roster.h"

namespace sluice {
namespace {

void insert_by_age(Roster::Jobs& jobs, std::unique_ptr<Job> job) {
  const auto place = std::ranges::upper_bound(jobs, job->id(), {}, &Job::id);
  jobs.insert(place, std::move(job));
}

}  // namespace

Roster::Roster(Runner& runner, PrefixCache& cache, std::size_t most_running, Counters& counters)
    : runner_(runner), cache_(cache), most_running_(most_running), counters_(counters) {}

Job* Roster::find(RequestId id) const {
  for (const Jobs* jobs : {&running_, &waiting_}) {
    if (const auto found = std::ranges::find(*jobs, id, &Job::id); found != jobs->end()) return found->get();
  }
  return nullptr;
}

// An expected prompt is dropped once the real one has come, or many more are expected.
void Roster::add(std::unique_ptr<Job> job) {
  constexpr std::size_t kMostExpected = 16;
  std::size_t expected = job->is_for_idle_time() ? 1 : 0;
  for (const Jobs* jobs : {&running_, &waiting_}) {
    for (auto older = jobs->rbegin(); older != jobs->rend(); ++older) {
      Job& other = **older;
      if (!other.is_for_idle_time()) continue;
      if (common_prefix(other.tokens(), job->tokens()) == other.tokens().size() || ++expected > kMostExpected)
        other.end(Reply::End::kCancelled);
    }
  }
  insert_by_age(waiting_, std::move(job));
}

bool Roster::has_urgent_jobs() const {
  return !std::ranges::all_of(running_, &Job::is_for_idle_time) ||
         !std::ranges::all_of(waiting_, &Job::is_for_idle_time);
}

void Roster::admit(double now) {
  const bool is_idle = !has_urgent_jobs();
  for (const auto& job : running_) {
    if (job->is_for_idle_time() && !is_idle && !job->is_in_pass()) suspend(*job);
  }
  sweep(now);

  bool is_full = false;
  for (std::unique_ptr<Job>& job : waiting_) {
    if (job->is_for_idle_time() != is_idle || awaits_prefix(*job)) continue;
    is_full = is_full || running_.size() >= (is_idle ? 1 : most_running_) || !fits(*job);
    if (is_full) continue;
    start(*job, now);
    insert_by_age(running_, std::move(job));
  }
  std::erase(waiting_, nullptr);
  sweep(now);
}

bool Roster::awaits_prefix(Job& job) {
  // The search below costs time for each token, so it is not repeated at every pass.
  const auto awaited = std::ranges::find(running_, job.awaited().leader, &Job::id);
  if (awaited != running_.end() && !(*awaited)->has_ended() &&
      (*awaited)->position() < job.awaited().position)
    return true;

  Job* leader = nullptr;
  std::size_t shared = 0;
  for (const auto& other : running_) {
    if ((other->has_ended() && !other->is_in_pass()) || other->is_decoding()) continue;
    const std::size_t common =
        std::min({common_prefix(job.tokens(), other->tokens()), job.reusable(), other->reusable()});
    if (common >= other->position() && common > shared)
      std::tie(leader, shared) = std::pair(other.get(), common);
  }
  if (shared < kLeastGain || shared < cache_.reach(job.tokens(), job.reusable()) + kLeastGain) return false;
  if (shared == leader->position() && !leader->is_in_pass()) {
    cache_.remember(leader->tokens(), leader->state(), Prospect::kLikely);
    return false;
  }
  leader->plan().add(shared, Prospect::kLikely);
  job.awaited() = {leader->id(), shared};
  return true;
}

// With a page to spare for each, or a job would be started only to be pre-empted.
bool Roster::fits(const Job& job) const {
  if (running_.empty()) return true;
  const Sequence blank = runner_.new_sequence();
  const auto cost = [&](const Job& each, const Sequence* start, std::size_t elders) {
    std::size_t shared = 0;
    for (std::size_t i = 0; start != nullptr && i < elders; ++i) {
      if (running_[i]->has_state()) shared = std::max(shared, start->shared_cost(running_[i]->state().main));
    }
    return blank.cost_at(each.tokens().size() + kPageTokens, runner_.chunk()) - shared;
  };
  std::uint64_t total = cost(job, cache_.peek(job.tokens(), job.reusable()), running_.size());
  for (std::size_t i = 0; i < running_.size(); ++i) {
    if (running_[i]->has_state()) total += cost(*running_[i], &running_[i]->state().main, i);
  }
  return total <= runner_.budget().limit();
}

void Roster::start(Job& job, double now) {
  try {
    auto [state, reuse] = cache_.resume(job.tokens(), job.reusable(), [this] { return drop_draft_state(); });
    for (const auto& other : running_)
      reuse.matched = std::max(reuse.matched, common_prefix(job.tokens(), other->tokens()));
    // Two prompts have parted here, so a third may too.
    if (reuse.matched >= reuse.tokens + kLeastGain && reuse.matched < job.reusable())
      job.plan().add(reuse.matched, Prospect::kLikely);
    if (!job.has_started() && !job.is_for_idle_time()) {
      ++(reuse.tier == Tier::kNone   ? counters_.misses
         : reuse.tier == Tier::kDisk ? counters_.disk_hits
                                     : counters_.memory_hits);
      counters_.reused_tokens += reuse.tokens;
    }
    job.start(std::move(state), reuse, now);
  } catch (const std::exception& error) {
    job.fail(error.what());
  }
}

void Roster::suspend(Job& job) {
  if (!job.has_state()) return;
  cache_.remember(job.tokens(), job.state(), Prospect::kLikely);
  job.suspend();
}

bool Roster::drop_draft_state() {
  for (const auto& job : running_) {
    if (!job->has_state() || !job->state().draft) continue;
    job->state().draft.reset();
    job->notes().has_given_up = true;
    return true;
  }
  return false;
}

void Roster::reserve(Job& job, std::size_t count) {
  auto youngest = running_.rbegin();
  while (job.has_state() && !cache_.make_room(job.state().main, count)) {
    if (drop_draft_state()) continue;
    while (!(*youngest)->has_state()) ++youngest;
    if (*youngest == running_.front())
      break;  // something else holds the budget, so reserving will fail aloud
    suspend(**youngest);
    ++counters_.preemptions;
  }
  if (job.has_state()) job.state().main.reserve(count);
}

void Roster::sweep(double now) {
  for (std::unique_ptr<Job>& job : running_) {
    if (!job->has_state()) insert_by_age(waiting_, std::move(job));
  }
  for (Jobs* jobs : {&running_, &waiting_}) {
    for (std::unique_ptr<Job>& job : *jobs) {
      if (!job || !job->has_ended() || job->is_in_pass()) continue;
      // This is the snapshot at the end of a reply, or of a cancelled prefill.
      if (job->has_state() && job->state().main.is_intact()) suspend(*job);
      std::exchange(job, nullptr)->finish(now);
    }
    std::erase(*jobs, nullptr);
  }
}

}  // namespace sluice
