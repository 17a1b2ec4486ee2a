#include "cuda/shim/fibers.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <vector>

#include "cuda/shim/gpu_memory.h"

namespace sluice::emulator {
namespace {

using boost::context::fiber;

constexpr unsigned kWarpLanes = 32;

struct Thread {
  enum class State { kAtWarp, kAtBlock, kDone };

  fiber other_side;  // the thread's own while it waits, and the scheduler's while it runs
  State state = State::kDone;
  void (*exchange)(const LaneData&) = nullptr;
  void* data = nullptr;
  std::vector<std::pair<const void*, void*>> copies;
};

// The fibers are reused, and never end.
struct Machine {
  std::array<Thread, 1024> threads;
  Thread* running = nullptr;
  const Kernel* kernel = nullptr;
  const void* arguments = nullptr;
  bool is_reversed = false;
};

Machine& machine = *new Machine;

void pause(Thread::State state) {
  Thread& self = *machine.running;
  self.state = state;
  self.other_side = std::move(self.other_side).resume();
}

fiber serve(fiber&& scheduler) {
  machine.running->other_side = std::move(scheduler);
  while (true) {
    machine.kernel->call(machine.arguments);
    machine.running->copies.clear();
    pause(Thread::State::kDone);
  }
}

void resume(unsigned index) {
  Thread& thread = machine.threads[index];
  machine.running = &thread;
  position.thread.x = index;
  if (!thread.other_side)
    thread.other_side = fiber(std::allocator_arg, boost::context::fixedsize_stack(1 << 17), serve);
  thread.other_side = std::move(thread.other_side).resume();
}

unsigned in_order(unsigned index, unsigned count) { return machine.is_reversed ? count - 1 - index : index; }

// Up to a barrier of the block, or to its end.
Thread::State run_warp(unsigned first) {
  const Thread& leader = machine.threads[first];
  while (true) {
    for (unsigned i = 0; i < kWarpLanes; ++i) resume(first + in_order(i, kWarpLanes));
    LaneData lanes;
    for (unsigned i = 0; i < kWarpLanes; ++i) {
      const Thread& lane = machine.threads[first + i];
      if (lane.state != leader.state ||
          (lane.state == Thread::State::kAtWarp && lane.exchange != leader.exchange))
        crash("the lanes of a warp wait for different things");
      lanes[i] = lane.data;
    }
    if (leader.state != Thread::State::kAtWarp) return leader.state;
    if (leader.exchange != nullptr) leader.exchange(lanes);
  }
}

void run_block(unsigned warps) {
  for (unsigned done = 0; done != warps;) {
    for (unsigned i = 0; i < warps; ++i)
      done += run_warp(in_order(i, warps) * kWarpLanes) == Thread::State::kDone ? 1 : 0;
    if (done != 0 && done != warps) crash("some warps have ended, and others wait at a barrier");
  }
}

}  // namespace

void run_grid(const Kernel& kernel, const void* arguments, dim3 grid, unsigned threads,
              std::size_t shared_bytes) {
  constexpr std::size_t kGuard = 64;
  if (threads % kWarpLanes != 0) crash("a block has part of a warp");
  machine.kernel = &kernel;
  machine.arguments = arguments;
  std::vector<unsigned char> shared(shared_bytes + kGuard);
  position = {dim3(0, 0, 0), dim3(), dim3(threads), grid, shared.data()};
  const unsigned blocks = grid.x * grid.y * grid.z;
  static bool starts_at_end = false;
  starts_at_end = !starts_at_end;
  for (unsigned i = 0; i < blocks; ++i) {
    const unsigned block = starts_at_end ? blocks - 1 - i : i;
    position.block = dim3(block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y);
    machine.is_reversed = !machine.is_reversed;
    std::memset(shared.data(), 0xFF, shared.size());
    run_block(threads / kWarpLanes);
    if (std::count(shared.end() - kGuard, shared.end(), 0xFF) != kGuard)
      crash("a block has written past its shared memory");
  }
}

void meet_warp(void (*exchange)(const LaneData& lanes), void* data) {
  machine.running->exchange = exchange;
  machine.running->data = data;
  pause(Thread::State::kAtWarp);
}

void meet_block() { pause(Thread::State::kAtBlock); }

// The target is rubbish until the copy is awaited.
void start_copy(const void* from, void* to) {
  check_global(from, 16);
  if (reinterpret_cast<std::uintptr_t>(to) % 16 != 0) crash("a copy to shared memory is misaligned");
  std::memset(to, 0xFF, 16);
  machine.running->copies.emplace_back(from, to);
}

void finish_copies() {
  for (const auto& [from, to] : machine.running->copies) std::memcpy(to, from, 16);
  machine.running->copies.clear();
}

void check_global(const void* address, std::size_t alignment) {
  if (!Memory::instance().contains(address) && !Memory::instance().is_pinned(address, 1))
    crash("a kernel uses the host's memory");
  if ((reinterpret_cast<std::uintptr_t>(address) & (alignment - 1)) != 0) crash("an access is misaligned");
}

}  // namespace sluice::emulator
