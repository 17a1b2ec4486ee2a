#include "engine/request_queues.h"

#include "base/numeric.h"

namespace sluice {
namespace {

void insert_by_age(RequestQueues::Jobs& jobs, std::unique_ptr<Job> job) {
  const auto place = std::ranges::upper_bound(jobs, job->id(), {}, &Job::id);
  jobs.insert(place, std::move(job));
}

}  // namespace

RequestQueues::RequestQueues(Runner& runner, PrefixCache& cache, std::size_t max_running, Counters& counters)
    : runner_(runner), cache_(cache), max_running_(max_running), counters_(counters) {}

Job* RequestQueues::find(RequestId id) const {
  for (const Jobs* jobs : {&running_, &waiting_}) {
    if (const auto found = std::ranges::find(*jobs, id, &Job::id); found != jobs->end()) return found->get();
  }
  return nullptr;
}

// The idle prefill of an expected prompt is dropped once the real prompt has arrived, or many newer ones are
// expected.
void RequestQueues::add(std::unique_ptr<Job> job) {
  constexpr std::size_t kMaxExpected = 16;
  std::size_t expected = job->is_idle_prefill() ? 1 : 0;
  for (const Jobs* jobs : {&running_, &waiting_}) {
    for (auto older = jobs->rbegin(); older != jobs->rend(); ++older) {
      Job& other = **older;
      if (!other.is_idle_prefill()) continue;
      if (job->shared_with(other) == other.tokens().size() || ++expected > kMaxExpected)
        other.end(Reply::End::kCancelled);
    }
  }
  insert_by_age(waiting_, std::move(job));
}

bool RequestQueues::has_urgent_jobs() const {
  return !std::ranges::all_of(running_, &Job::is_idle_prefill) ||
         !std::ranges::all_of(waiting_, &Job::is_idle_prefill);
}

void RequestQueues::admit(double now) {
  const bool is_idle = !has_urgent_jobs();
  for (const auto& job : running_) {
    if (job->is_idle_prefill() && !is_idle && !job->is_in_pass()) suspend(*job);
  }
  preempt_to_fit_the_gpu();
  sweep(now);

  bool is_full = false;
  for (std::unique_ptr<Job>& job : waiting_) {
    // The newest expected prompt is the likeliest to arrive. Older ones often belong to sub-agents that have
    // ended.
    const bool must_wait = is_idle ? &job != &waiting_.back() : job->is_idle_prefill();
    if (must_wait || awaits_prefix(*job)) continue;
    is_full = is_full || running_.size() >= (is_idle ? 1 : max_running_) || !fits(*job);
    if (is_full) continue;
    Job& admitted = *job;
    insert_by_age(running_, std::move(job));
    resume(admitted, now);
  }
  std::erase(waiting_, nullptr);
  sweep(now);
}

void RequestQueues::await_disk(std::chrono::milliseconds timeout, double now) {
  for (const auto& job : running_) {
    if (job->is_reading_disk()) advance(*job, std::exchange(timeout, {}));
  }
  sweep(now);
}

bool RequestQueues::awaits_prefix(Job& job) {
  // The search below takes time for each token, so it is not repeated at every step.
  const auto awaited = std::ranges::find(running_, job.awaited().leader, &Job::id);
  if (awaited != running_.end() && !(*awaited)->has_ended() && (*awaited)->has_state() &&
      (*awaited)->position() < job.awaited().position)
    return true;

  Job* leader = nullptr;
  std::size_t shared = 0;
  for (const auto& other : running_) {
    if (!other->has_state() || (other->has_ended() && !other->is_in_pass()) || other->is_decoding()) continue;
    std::size_t common = std::min({job.shared_with(*other), job.reusable(), other->reusable()});
    if (common < other->reusable()) common = whole_pages(common);
    if (common >= other->position() && common > shared)
      std::tie(leader, shared) = std::pair(other.get(), common);
  }
  if (shared < kMinTokensSaved ||
      shared < cache_.reach(job.salted_tokens(), job.reusable()) + kMinTokensSaved)
    return false;
  if (shared == leader->position() && !leader->is_in_pass()) {
    cache_.insert(leader->salted_tokens(), leader->state(), ReusePriority::kLikely);
    return false;
  }
  leader->plan().add(shared, ReusePriority::kLikely);
  job.awaited() = {leader->id(), shared};
  return true;
}

std::uint64_t RequestQueues::running_cost(std::size_t spare_tokens, const Job* newcomer) const {
  const Sequence blank = runner_.new_sequence();
  const auto cost = [&](const Job& each, const Sequence* start, std::size_t older) {
    std::size_t shared = 0;
    for (std::size_t i = 0; start != nullptr && i < older; ++i) {
      if (running_[i]->has_state()) shared = std::max(shared, start->shared_cost(running_[i]->state().main));
    }
    return blank.cost_at(each.tokens().size() + spare_tokens, runner_.chunk()) - shared;
  };
  std::uint64_t total = 0;
  if (newcomer != nullptr) {
    const Job& job = *newcomer;
    total = cost(job, job.uses_cache() ? cache_.peek(job.salted_tokens(), job.reusable()) : nullptr,
                 running_.size());
  }
  for (std::size_t i = 0; i < running_.size(); ++i) {
    if (running_[i]->has_state()) total += cost(*running_[i], &running_[i]->state().main, i);
  }
  return total;
}

// Each job needs a page to spare, or a job would be admitted only to be preempted.
bool RequestQueues::fits(const Job& job) const {
  return running_.empty() || running_cost(kPageTokens, &job) <= runner_.budget().running_limit();
}

void RequestQueues::preempt_to_fit_the_gpu() {
  const MemoryBudget& budget = runner_.budget();
  if (budget.swap_space() == nullptr) return;
  const auto cost_with_draft_models = [&] {
    std::uint64_t total = running_cost(kMaxDrafts);
    for (const auto& job : running_) {
      if (!job->has_state()) continue;
      if (const std::optional<Sequence>& draft = job->state().draft)
        total += draft->cost_at(job->tokens().size() + kMaxDrafts, runner_.chunk());
    }
    return total;
  };
  while (cost_with_draft_models() > budget.running_limit() && drop_draft_state()) {
  }
  for (std::size_t count = running_.size(); count > 1 && running_cost(kMaxDrafts) > budget.running_limit();
       --count) {
    suspend(*running_[count - 1]);
    ++counters_.preemptions;
  }
}

void RequestQueues::resume(Job& job, double now) {
  // A disk lookup usually ends within this time, and the job then joins the next batch.
  constexpr std::chrono::milliseconds kPollInterval(2);
  try {
    std::optional<Sequence> own = job.take_callers_sequence();
    job.resume(job.uses_cache() ? cache_.resume(job.salted_tokens(), job.reusable())
                                : PrefixCache::Resumed{{own ? std::move(*own) : runner_.new_sequence()}},
               now);
  } catch (const std::exception& error) {
    return job.fail(error.what());
  }
  advance(job, kPollInterval);
}

void RequestQueues::advance(Job& job, std::chrono::milliseconds timeout) {
  try {
    const bool had_room =
        cache_.advance(job.resumed(), job.salted_tokens(), timeout, [this] { return drop_draft_state(); });
    // If the other jobs have grown since this one was admitted, it waits for them rather than recompute what
    // is on disk.
    if (!had_room && std::ranges::count_if(running_, &Job::has_state) > 1) return job.suspend();
    if (!job.is_reading_disk()) start(job);
  } catch (const std::exception& error) {
    job.fail(error.what());
    job.suspend();
  }
}

void RequestQueues::start(Job& job) {
  if (SwapSpace* swap_space = runner_.budget().swap_space())
    swap_space->swap_in(job.state().main.parts().all());
  Reuse& reuse = job.resumed().reuse;
  for (const auto& other : running_) {
    if (other.get() != &job) reuse.matched = std::max(reuse.matched, job.shared_with(*other));
  }
  // Two prompts have diverged here, so a third may too.
  if (const std::size_t fork = whole_pages(reuse.matched);
      fork >= reuse.tokens + kMinTokensSaved && fork < job.reusable())
    job.plan().add(fork, ReusePriority::kLikely);
  if (!job.has_started() && !job.is_idle_prefill()) {
    ++(reuse.tier == Tier::kNone   ? counters_.misses
       : reuse.tier == Tier::kDisk ? counters_.disk_hits
                                   : counters_.memory_hits);
    counters_.reused_tokens += reuse.tokens;
  }
  job.start();
}

void RequestQueues::suspend(Job& job) {
  if (!job.has_state()) return;
  const std::size_t page_end = std::min(round_up(job.position(), kPageTokens), job.reusable());
  if (job.leaves_snapshot() && !job.is_reading_disk()) {
    cache_.insert(
        job.salted_tokens(), job.state(), ReusePriority::kLikely,
        job.salted_tokens().tokens.subspan(job.position(), saturating_sub(page_end, job.position())));
  }
  job.suspend();
}

bool RequestQueues::drop_draft_state() {
  for (const auto& job : running_) {
    if (!job->has_state() || !job->state().draft) continue;
    job->state().draft.reset();
    job->draft_state().is_drafting_disabled = true;
    return true;
  }
  return false;
}

void RequestQueues::reserve(Job& job, std::size_t count) {
  auto youngest = running_.rbegin();
  while (job.has_state() && !cache_.make_room(job.state().main, count)) {
    if (drop_draft_state()) continue;
    while (!(*youngest)->has_state()) ++youngest;
    if (*youngest == running_.front()) break;  // callers' own sequences hold the rest, so this job fails
    suspend(**youngest);
    ++counters_.preemptions;
  }
  try {
    if (job.has_state()) job.state().main.reserve(count);
  } catch (const Error& error) {
    job.fail(error.what());
    job.suspend();
  }
}

void RequestQueues::sweep(double now) {
  for (std::unique_ptr<Job>& job : running_) {
    if (!job->has_state()) insert_by_age(waiting_, std::move(job));
  }
  std::erase(running_, nullptr);
  const auto is_over = [](const auto& job) { return job->has_ended() && !job->is_in_pass(); };
  for (Jobs* jobs : {&running_, &waiting_}) {
    for (auto at = jobs->begin(); (at = std::find_if(at, jobs->end(), is_over)) != jobs->end();) {
      const std::unique_ptr<Job> job = std::move(*at);
      at = jobs->erase(at);
      // Suspending takes the snapshot at the end of a reply, or of a cancelled prefill.
      if (job->has_state() && job->state().main.is_intact()) suspend(*job);
      job->finish(now);
    }
  }
}

}  // namespace sluice
