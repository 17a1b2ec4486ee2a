#include "cuda/shim/gpu_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/numeric.h"

namespace sluice::emulator {
namespace {

constexpr char kRubbish = '\xFF';  // a NaN in every type of float

std::size_t with_guard(std::size_t bytes) { return round_up(bytes, 256) + 256; }

bool is_within(const std::map<const char*, std::size_t>& blocks, const void* first, std::size_t bytes) {
  const char* start = static_cast<const char*>(first);
  const auto after = blocks.upper_bound(start);
  return after != blocks.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

}  // namespace

void crash(const char* fault) {
  std::fprintf(stderr, "emulated GPU: %s\n", fault);
  std::abort();
}

Memory& Memory::instance() {
  static Memory memory;
  return memory;
}

Memory::Memory()
    : base_(static_cast<char*>(
          mmap(nullptr, kCapacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (base_ == MAP_FAILED) crash("there is no room for its memory");
}

void Memory::protect(bool is_open) {
  const std::size_t end =
      blocks_.empty() ? 0 : blocks_.rbegin()->first - base_ + with_guard(blocks_.rbegin()->second);
  if (mprotect(base_, is_open ? end : kCapacity, is_open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
    crash("its memory cannot be protected");
}

void* Memory::allocate(std::size_t bytes) {
  char* place = base_;
  for (const auto& [first, size] : blocks_) {
    if (place + with_guard(bytes) <= first) break;
    place = base_ + (first - base_) + with_guard(size);
  }
  blocks_[place] = bytes;
  used_ += bytes;
  protect(true);
  ASAN_UNPOISON_MEMORY_REGION(place, with_guard(bytes));
  std::memset(place, kRubbish, with_guard(bytes));
  ASAN_POISON_MEMORY_REGION(place + bytes, with_guard(bytes) - bytes);
  return place;
}

void Memory::free(void* block) {
  char* place = static_cast<char*>(block);
  const auto found = blocks_.find(place);
  if (found == blocks_.end()) crash("memory is freed that is not allocated");
  const std::size_t bytes = found->second;
  ASAN_UNPOISON_MEMORY_REGION(place, with_guard(bytes));
  if (!std::all_of(place + bytes, place + with_guard(bytes), [](char byte) { return byte == kRubbish; }))
    crash("something has written past the end of a buffer");
  std::memset(place, kRubbish, bytes);
  ASAN_POISON_MEMORY_REGION(place, with_guard(bytes));
  used_ -= bytes;
  blocks_.erase(found);
}

bool Memory::is_in_one_block(const void* first, std::size_t bytes) const {
  return is_within(blocks_, first, bytes);
}

void Memory::unpin(const void* first) {
  if (pinned_.erase(static_cast<const char*>(first)) == 0) crash("memory is unpinned that is not pinned");
}

bool Memory::is_pinned(const void* first, std::size_t bytes) const {
  return is_within(pinned_, first, bytes);
}

}  // namespace sluice::emulator
