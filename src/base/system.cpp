#include "base/system.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "base/topology.h"

namespace sluice {
namespace {

// From a file with lines such as "MemAvailable: 123 kB".
std::uint64_t listed_bytes(const char* path, std::string_view label, std::uint64_t otherwise) {
  std::ifstream file(path);
  for (std::string word; file >> word; file.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (std::uint64_t kilobytes = 0; word == label && file >> kilobytes) return kilobytes * 1024;
  }
  return otherwise;
}

}  // namespace

std::uint64_t usable_memory_bytes() {
  return within_memory_limits(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

std::uint64_t available_memory_bytes() {
  const std::uint64_t usable = usable_memory_bytes();
  return std::min(usable, resident_bytes() + listed_bytes("/proc/meminfo", "MemAvailable:", usable));
}

std::uint64_t resident_bytes() { return listed_bytes("/proc/self/status", "VmRSS:", peak_resident_bytes()); }

std::uint64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace sluice
