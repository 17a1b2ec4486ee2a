#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace sluice {

// Hardware threads, by the system's numbers.
using CpuList = std::vector<int>;

// Those that the calling thread may run on.
CpuList allowed_cpus();

// The part of the machine that this process may use.
struct Topology {
  // `root` is where /proc and /sys are.
  static Topology read(const CpuList& allowed = allowed_cpus(), const std::filesystem::path& root = "/");

  std::size_t cores = 1;       // physical ones, or the container's quota if that is lower
  std::vector<CpuList> nodes;  // of memory, each with its allowed CPUs; none is empty
};

// `bytes`, or the lowest limit on memory among the process's control groups, of either version.
std::uint64_t within_memory_limits(std::uint64_t bytes, const std::filesystem::path& root = "/");

}  // namespace sluice
