// Every call that Linux and macOS do not share. The build chooses os_linux.cpp or os_darwin.cpp.
#pragma once

#include <pthread.h>
#include <sys/stat.h>

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <optional>
#include <vector>

namespace sluice {

// A list of hardware threads, numbered as the operating system numbers them.
using CpuList = std::vector<int>;

namespace os {

// The path of the running program.
std::filesystem::path executable_path();

// The name of a locale whose encoding is UTF-8, and that every installation has.
const char* utf8_locale();

// When a file's contents were last written.
std::timespec modification_time(const struct stat& status);
// When a file was last changed in any way. No program can set this time.
std::timespec change_time(const struct stat& status);
// Opens an open file again, for reads that bypass the page cache. Returns the new descriptor, or -1.
int reopen_uncached(int descriptor);
// Asks the system to start reading these bytes into the page cache. It may ignore that.
void advise_will_read(int descriptor, std::uint64_t offset, std::size_t bytes);
// Creates a file without a name in `folder`, for writing. Returns -1 if the system or its file system cannot.
int create_unnamed(const std::filesystem::path& folder, unsigned permissions);
// Gives a file from create_unnamed() a name, which must not exist yet. On failure, returns false and sets
// errno.
bool link_unnamed(int descriptor, const std::filesystem::path& name);

// Asks for huge pages in a mapping, or for none. The system may ignore it.
void advise_huge_pages(void* address, std::size_t bytes, bool wants_huge);
// Returns how much memory can be allocated without swapping out other processes, if the system reports it.
std::optional<std::uint64_t> free_memory_bytes();
// Returns this process's current resident memory, if the system reports it.
std::optional<std::uint64_t> resident_bytes();
// Returns this process's peak resident memory.
std::uint64_t peak_resident_bytes();

// A number that no other running thread of any process has.
std::uint64_t thread_id();
// The CPUs on which the calling thread should compute.
CpuList allowed_cpus();

// Pins a thread to `cpus`. Affinity affects only speed, so all the affinity functions ignore failures.
void set_affinity(pthread_t thread, const CpuList& cpus);
// Pins the thread with this thread_id() to `cpus`. Does nothing if that thread has ended.
void set_affinity_by_id(std::uint64_t thread, const CpuList& cpus);
// Lets the calling thread run on every CPU.
void clear_affinity();

// Whether the processor has Arm's dot-product instructions.
bool has_arm_dot_products();
bool has_arm_i8mm();
// Returns, without blocking, whether the peer has closed a connected socket or its sending half.
bool has_peer_hung_up(int socket);

}  // namespace os
}  // namespace sluice
