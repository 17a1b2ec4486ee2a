// A kernel's threads, as fibers. Each runs for as long as it can, and the order turns from block to block, so
// that a missing barrier shows.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <string_view>

namespace sluice::emulator {

struct Kernel {
  std::string_view signature;
  std::size_t argument_bytes;
  void (*call)(const void* arguments);
};

void run_grid(const Kernel& kernel, const void* arguments, dim3 grid, unsigned threads,
              std::size_t shared_bytes);

// The rest is for the thread that is running.
struct Position {
  dim3 thread, block, block_size, grid_size;
  void* shared = nullptr;
};
inline Position position;

// Once all 32 lanes of the warp have come with the same `exchange`, it is called with their data.
using LaneData = std::array<void*, 32>;
void meet_warp(void (*exchange)(const LaneData& lanes), void* data);
void meet_block();

void start_copy(const void* from, void* to);
void finish_copies();
// Crashes unless this is aligned, and in the card's memory.
void check_global(const void* address, std::size_t alignment);

}  // namespace sluice::emulator
