#pragma once

#include "engine/job.h"

namespace sluice {

// The running and waiting jobs. Jobs are admitted in order of arrival, when their prompts fit in memory
// beside the others'. When the replies outgrow the memory, the youngest jobs are preempted, so the oldest
// always finishes.
class RequestQueues {
 public:
  using Jobs = std::vector<std::unique_ptr<Job>>;  // oldest first

  RequestQueues(Runner& runner, PrefixCache& cache, std::size_t max_running, Counters& counters);

  const Jobs& running() const { return running_; }
  const Jobs& waiting() const { return waiting_; }
  // Returns null if the job has finished.
  Job* find(RequestId id) const;

  void add(std::unique_ptr<Job> job);
  void admit(double now);
  // Waits up to `timeout` for disk reads, and starts the running jobs whose state has arrived.
  void await_disk(std::chrono::milliseconds timeout, double now);
  // Makes room for `count` more tokens of a running job. It evicts snapshots first, then drops draft models'
  // state, and then preempts younger jobs. If `job` is the youngest, it may be preempted itself. Unless
  // evicting snapshots suffices, no job may be in a forward pass.
  void reserve(Job& job, std::size_t count);
  // Finishes the jobs that have ended and are not in a forward pass, and moves preempted jobs back to the
  // waiting queue.
  void sweep(double now);

 private:
  bool has_urgent_jobs() const;
  // Whether `job` should wait because a running job is about to prefill a prefix of its tokens. The running
  // job is told to leave a snapshot there.
  bool awaits_prefix(Job& job);
  // The state that the running jobs and any newcomer take once each has so many tokens more.
  std::uint64_t running_cost(std::size_t spare_tokens, const Job* newcomer = nullptr) const;
  bool fits(const Job& job) const;
  // With a swap space the budget has room for more than can run at once, so reserve() would preempt too late.
  void preempt_to_fit_the_gpu();
  void resume(Job& job, double now);
  void advance(Job& job, std::chrono::milliseconds timeout);
  void start(Job& job);
  void suspend(Job& job);
  bool drop_draft_state();

  Runner& runner_;
  PrefixCache& cache_;
  std::size_t max_running_;
  Counters& counters_;
  Jobs running_;
  Jobs waiting_;
};

}  // namespace sluice
