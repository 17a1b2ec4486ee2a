#pragma once

#include <algorithm>
#include <vector>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "ops/cpu/kernels.h"

namespace sluice::cpu {

// With about this many tasks in a phase, all threads end at about the same time.
inline constexpr std::size_t kTasksPerThread = 8;

// The threads that operations run on, the kernels they call, and each one's working memory.
class Workers {
 public:
  Workers(ThreadPool& pool, const Kernels& kernels) : pool_(pool), kernels_(kernels), areas_(pool.size()) {}

  const Kernels& kernels() const { return kernels_; }
  std::size_t count() const { return pool_.size(); }

  // Calls body(task, area) for each task, in parallel.
  template <class Body>
  void run(std::size_t tasks, const Body& body) {
    pool_.run(tasks, [&](std::size_t task, std::size_t thread) { body(task, areas_[thread]); });
  }

  // The same for tasks that each pass once over `floats` values. Little work stays on the calling thread,
  // where it costs less than a barrier.
  template <class Body>
  void run_light(std::size_t tasks, std::size_t floats, const Body& body) {
    constexpr std::size_t kLittle = 32768;
    if (tasks * floats > kLittle) return run(tasks, body);
    run(1, [&](std::size_t /*task*/, WorkArea& area) {
      for (std::size_t task = 0; task < tasks; ++task) body(task, area);
    });
  }

  // Calls body(job, part, area) for each of every job's parts(job) parts, all in one parallel phase.
  template <class Job, class Parts, class Body>
  void run_parts(const std::vector<Job>& jobs, const Parts& parts, const Body& body) {
    starts_.assign(1, 0);
    for (const Job& job : jobs) starts_.push_back(starts_.back() + parts(job));
    run(starts_.back(), [&](std::size_t task, WorkArea& area) {
      const auto start = std::upper_bound(starts_.begin(), starts_.end(), task) - 1;
      body(jobs[start - starts_.begin()], task - *start, area);
    });
  }

 private:
  ThreadPool& pool_;
  Kernels kernels_;
  std::vector<WorkArea> areas_;
  std::vector<std::size_t> starts_;
};

}  // namespace sluice::cpu
