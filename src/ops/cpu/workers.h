#pragma once

#include <algorithm>
#include <vector>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "ops/cpu/kernels.h"

namespace sluice::cpu {

// With about this many tasks per thread in a phase, all threads finish at about the same time.
inline constexpr std::size_t kTasksPerThread = 8;
// One pass over this many values costs less than a barrier.
inline constexpr std::size_t kLightFloats = 32768;

inline std::size_t tile_count(const Matrix& matrix) { return ceil_div(matrix.rows, kTileRows); }

// The threads that operations run on, the kernels they call, and each one's working memory.
class Workers {
 public:
  Workers(ThreadPool& pool, const Kernels& kernels) : pool_(pool), kernels_(kernels), areas_(pool.size()) {}

  const Kernels& kernels() const { return kernels_; }
  std::size_t count() const { return pool_.size(); }
  std::size_t nodes() const { return pool_.nodes(); }

  // The tiles after this one follow it in memory, up to the end of its NUMA node's range.
  std::uint8_t* tile_address(const Matrix& matrix, std::size_t index) const {
    const std::size_t stride = tile_bytes(matrix.scheme, matrix.cols);
    if (matrix.node_parts == nullptr) return matrix.data.as<std::uint8_t>() + index * stride;
    std::size_t node = 0;
    while (index >= pool_.part_of(node, tile_count(matrix)).end) ++node;
    return matrix.node_parts[node].as<std::uint8_t>() +
           (index - pool_.part_of(node, tile_count(matrix)).first) * stride;
  }

  // The size of a NUMA node's tiles of the matrix.
  std::size_t part_bytes(const Matrix& matrix, std::size_t node) const {
    const auto [first, end] = pool_.part_of(node, tile_count(matrix));
    return (end - first) * tile_bytes(matrix.scheme, matrix.cols);
  }

  Tile tile_of(const Matrix& matrix, std::size_t index) const {
    return {matrix.scheme, matrix.cols, tile_address(matrix, index), 1,
            tile_bytes(matrix.scheme, matrix.cols)};
  }

  // Calls body(task, area) for each task, in parallel.
  template <class Body>
  void run(std::size_t tasks, const Body& body) {
    pool_.run(tasks, [&](std::size_t task, std::size_t thread) { body(task, areas_[thread]); });
  }

  // Works like run(), for tasks that each pass once over `floats` values. Light work stays on the calling
  // thread.
  template <class Body>
  void run_light(std::size_t tasks, std::size_t floats, const Body& body) {
    if (tasks * floats > kLightFloats) return run(tasks, body);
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
      const std::size_t job = run_of(task);
      body(jobs[job], task - starts_[job], area);
    });
  }

  // Runs jobs on the NUMA nodes that hold their data, in one parallel phase. A job has things(job) items, of
  // which `own` is one node's range. Each node calls body(job, own, part, area) for each of its parts(job,
  // own) parts.
  template <class Job, class Things, class Parts, class Body>
  void run_numa_local(const std::vector<Job>& jobs, const Things& things, const Parts& parts,
                      const Body& body) {
    starts_.assign(1, 0);
    node_ends_.clear();
    for (std::size_t node = 0; node < pool_.nodes(); ++node) {
      for (const Job& job : jobs)
        starts_.push_back(starts_.back() + parts(job, pool_.part_of(node, things(job))));
      node_ends_.push_back(starts_.back());
    }
    pool_.run_on_nodes(node_ends_, [&](std::size_t task, std::size_t thread) {
      const std::size_t run = run_of(task);
      const Job& job = jobs[run % jobs.size()];
      body(job, pool_.part_of(run / jobs.size(), things(job)), task - starts_[run], areas_[thread]);
    });
  }

 private:
  std::size_t run_of(std::size_t task) const {
    return std::upper_bound(starts_.begin(), starts_.end(), task) - 1 - starts_.begin();
  }

  ThreadPool& pool_;
  Kernels kernels_;
  std::vector<WorkArea> areas_;
  std::vector<std::size_t> starts_;  // the first task of each job
  std::vector<std::size_t> node_ends_;
};

}  // namespace sluice::cpu
