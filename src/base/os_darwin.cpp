// This file has been compiled, but not run.
#include <fcntl.h>
#include <mach-o/dyld.h>
#include <mach/mach.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <numeric>
#include <thread>

#include "base/os.h"

namespace sluice::os {
namespace {

// Returns the integer sysctl with this name, or 0.
int sysctl_number(const char* name) {
  int value = 0;
  std::size_t size = sizeof(value);
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

std::filesystem::path executable_path() {
  std::uint32_t size = 0;
  _NSGetExecutablePath(nullptr, &size);
  std::vector<char> path(size);
  _NSGetExecutablePath(path.data(), &size);
  return std::filesystem::canonical(path.data());
}

const char* utf8_locale() { return "UTF-8"; }

std::timespec modification_time(const struct stat& status) { return status.st_mtimespec; }

std::timespec change_time(const struct stat& status) { return status.st_ctimespec; }

void advise_will_read(int descriptor, std::uint64_t offset, std::size_t bytes) {
  radvisory range{static_cast<off_t>(offset), static_cast<int>(bytes)};
  fcntl(descriptor, F_RDADVISE, &range);
}

// A duplicate would share F_NOCACHE with the original, so the file is opened by its present path.
int reopen_uncached(int descriptor) {
  std::array<char, MAXPATHLEN> path{};
  if (fcntl(descriptor, F_GETPATH, path.data()) != 0) return -1;
  const int again = open(path.data(), O_RDONLY | O_CLOEXEC);
  if (again < 0) return -1;
  struct stat first {};
  struct stat second {};
  if (fstat(descriptor, &first) == 0 && fstat(again, &second) == 0 && first.st_dev == second.st_dev &&
      first.st_ino == second.st_ino && fcntl(again, F_NOCACHE, 1) == 0)
    return again;
  close(again);
  return -1;
}

int create_unnamed(const std::filesystem::path& /*folder*/, unsigned /*permissions*/) { return -1; }

bool link_unnamed(int /*descriptor*/, const std::filesystem::path& /*name*/) {
  errno = ENOTSUP;
  return false;
}

void advise_huge_pages(void* /*address*/, std::size_t /*bytes*/, bool /*wants_huge*/) {}

std::optional<std::uint64_t> free_memory_bytes() {
  static const host_t host = mach_host_self();
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) !=
      KERN_SUCCESS)
    return std::nullopt;
  // The system gives up cached files and purgeable memory before it swaps.
  return (std::uint64_t{pages.free_count} + pages.external_page_count + pages.purgeable_count) *
         getpagesize();
}

std::optional<std::uint64_t> resident_bytes() {
  mach_task_basic_info_data_t task{};
  mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
  if (task_info(mach_task_self(), MACH_TASK_BASIC_INFO, reinterpret_cast<task_info_t>(&task), &count) !=
      KERN_SUCCESS)
    return std::nullopt;
  return task.resident_size;
}

std::uint64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

std::uint64_t thread_id() {
  std::uint64_t id = 0;
  pthread_threadid_np(nullptr, &id);
  return id;
}

// Returns only the performance cores, since every barrier would otherwise wait for an efficiency core.
CpuList allowed_cpus() {
  const int performance = sysctl_number("hw.perflevel0.physicalcpu");
  CpuList cpus(performance != 0 ? performance : std::thread::hardware_concurrency());
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

// macOS has no thread affinity, and only one NUMA node.
void set_affinity(pthread_t /*thread*/, const CpuList& /*cpus*/) {}

void set_affinity_by_id(std::uint64_t /*thread*/, const CpuList& /*cpus*/) {}

void clear_affinity() {}

bool has_arm_dot_products() { return sysctl_number("hw.optional.arm.FEAT_DotProd") != 0; }

bool has_arm_i8mm() { return sysctl_number("hw.optional.arm.FEAT_I8MM") != 0; }

bool has_peer_hung_up(int socket) {
  pollfd watched{.fd = socket, .events = POLLIN, .revents = 0};
  if (poll(&watched, 1, 0) <= 0) return false;
  char next = 0;
  return (watched.revents & (POLLHUP | POLLERR)) != 0 || recv(socket, &next, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
}

}  // namespace sluice::os
