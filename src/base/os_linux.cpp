#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <limits>
#include <numeric>
#include <thread>

#include "base/os.h"

namespace sluice::os {
namespace {

// This path leads to the open file, whatever name that has by now.
std::string path_of(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

// Reads a figure from a file with lines such as "MemAvailable: 123 kB".
std::optional<std::uint64_t> listed_bytes(const char* path, std::string_view label) {
  std::ifstream file(path);
  for (std::string word; file >> word; file.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (std::uint64_t kilobytes = 0; word == label && file >> kilobytes) return kilobytes * 1024;
  }
  return std::nullopt;
}

cpu_set_t set_of(const CpuList& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  return set;
}

}  // namespace

std::filesystem::path executable_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

const char* utf8_locale() { return "C.UTF-8"; }

std::timespec modification_time(const struct stat& status) { return status.st_mtim; }

std::timespec change_time(const struct stat& status) { return status.st_ctim; }

int reopen_uncached(int descriptor) {
  return open(path_of(descriptor).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
}

void advise_will_read(int descriptor, std::uint64_t offset, std::size_t bytes) {
  posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_WILLNEED);
}

int create_unnamed(const std::filesystem::path& folder, unsigned permissions) {
  // Without /proc, the file could never be given a name.
  if (access("/proc/self/fd", F_OK) != 0) return -1;
  return open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, permissions);
}

bool link_unnamed(int descriptor, const std::filesystem::path& name) {
  return linkat(AT_FDCWD, path_of(descriptor).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void advise_huge_pages(void* address, std::size_t bytes, bool wants_huge) {
  madvise(address, bytes, wants_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

std::optional<std::uint64_t> free_memory_bytes() { return listed_bytes("/proc/meminfo", "MemAvailable:"); }

std::optional<std::uint64_t> resident_bytes() { return listed_bytes("/proc/self/status", "VmRSS:"); }

std::uint64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

std::uint64_t thread_id() { return gettid(); }

CpuList allowed_cpus() {
  CpuList cpus;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    cpus.resize(std::thread::hardware_concurrency());
    std::iota(cpus.begin(), cpus.end(), 0);
    return cpus;
  }
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

void set_affinity(pthread_t thread, const CpuList& cpus) {
  const cpu_set_t set = set_of(cpus);
  pthread_setaffinity_np(thread, sizeof(set), &set);
}

void set_affinity_by_id(std::uint64_t thread, const CpuList& cpus) {
  const cpu_set_t set = set_of(cpus);
  const auto id = static_cast<pid_t>(thread);
  if (tgkill(getpid(), id, 0) == 0) sched_setaffinity(id, sizeof(set), &set);
}

void clear_affinity() {
  cpu_set_t all;
  std::memset(&all, 0xFF, sizeof(all));
  sched_setaffinity(0, sizeof(all), &all);
}

bool has_arm_dot_products() {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

bool has_arm_i8mm() {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#else
  return false;
#endif
}

bool has_peer_hung_up(int socket) {
  pollfd watched{.fd = socket, .events = POLLRDHUP, .revents = 0};
  return poll(&watched, 1, 0) > 0;
}

}  // namespace sluice::os
