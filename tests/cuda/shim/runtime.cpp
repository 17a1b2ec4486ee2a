// Streams are lists of work that runs when it is awaited, and a graph is a copy of such a list. An event is a
// place in a list, and waiting for it runs that list up to there and no other.
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "base/denormals.h"
#include "cuda/shim/emulator.h"
#include "cuda/shim/fibers.h"
#include "cuda/shim/gpu_memory.h"

struct EmulatedGraph {
  std::vector<std::function<void()>> work;
};

struct EmulatedWork {
  std::deque<std::function<void()>> waiting;
  std::size_t started = 0;

  std::size_t end() const { return started + waiting.size(); }
};

struct EmulatedStream {
  int gpu;
  std::shared_ptr<EmulatedWork> work = std::make_shared<EmulatedWork>();
  std::optional<EmulatedGraph> captured = {};
};

struct EmulatedEvent {
  std::shared_ptr<EmulatedWork> work = std::make_shared<EmulatedWork>();
  std::size_t place = 0;
};

struct EmulatedPool {};

namespace sluice::emulator {
namespace {

std::mutex runtime_mutex;
thread_local int current_card = 0;

template <class Body>
cudaError_t call(Body body) {
  const std::lock_guard lock(runtime_mutex);
  return ++counters().calls == settings().failing_call ? cudaErrorUnknown : body();
}

bool by_chance(double chance) {
  static std::mt19937 random(1);
  return std::bernoulli_distribution(chance)(random);
}

void run_until(EmulatedWork& work, std::size_t place) {
  if (work.started >= place) return;
  const Memory::Opened opened(Memory::instance());
  while (work.started < place) {
    const std::function<void()> next = std::move(work.waiting.front());
    work.waiting.pop_front();
    ++work.started;
    next();
  }
}

void drain(cudaStream_t stream) { run_until(*stream->work, stream->work->end()); }

// The backend captures nothing but launches.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  if (stream->gpu != current_card) return cudaErrorInvalidDevice;
  if (stream->captured) return cudaErrorStreamCaptureUnsupported;
  stream->work->waiting.push_back(std::move(work));
  if (by_chance(settings().eagerness)) drain(stream);
  return cudaSuccess;
}

bool is_where_it_should_be(const void* first, std::size_t bytes, bool on_card) {
  return on_card ? Memory::instance().is_in_one_block(first, bytes) : !Memory::instance().contains(first);
}

// From "... [with auto kKernel = a::<unnamed>::name<b::c>]".
std::string name_of(const Kernel& kernel) {
  std::string_view name = kernel.signature.substr(kernel.signature.find("= ") + 2);
  std::size_t end = 0;
  do {
    end = name.find_first_of("<];", end + 1);
  } while (name[end - 1] == ':');
  name = name.substr(0, end);
  return std::string(name.substr(name.rfind(':') + 1));
}

template <class T>
cudaError_t give(T* to, T value) {
  *to = value;
  return cudaSuccess;
}

template <class T>
cudaError_t destroy(T* object) {
  delete object;
  return cudaSuccess;
}

}  // namespace

Settings& settings() {
  static const char* gigabytes = std::getenv("SLUICE_EMULATE_GIB");
  static Settings chosen{.memory = gigabytes != nullptr ? std::stoul(gigabytes) << 30 : Settings().memory,
                         .has_unified_memory = std::getenv("SLUICE_EMULATE_UNIFIED_MEMORY") != nullptr,
                         .multiplies_wrongly = std::getenv("SLUICE_EMULATE_A_FAULTY_CARD") != nullptr};
  return chosen;
}

Counters& counters() {
  static Counters counted;
  return counted;
}

std::size_t used_bytes() { return Memory::instance().used(); }

}  // namespace sluice::emulator

using namespace sluice::emulator;

const char* cudaGetErrorString(cudaError_t error) {
  return std::array{"no error",  "invalid argument", "out of memory",  "invalid configuration",
                    "no driver", "no device",        "invalid device", "not during a capture",
                    "not ready", "emulated failure"}
      .at(error);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call(
      [&] { return settings().cards == 0 ? cudaErrorInsufficientDriver : give(count, settings().cards); });
}

// Destructors call it too, so it is not made to fail.
cudaError_t cudaSetDevice(int gpu) {
  return gpu < settings().cards ? give(&current_card, gpu) : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* facts, int /*card*/) {
  return call([&] {
    return give(facts, {"Emulated GPU", settings().major, 0, 1, settings().has_unified_memory ? 1 : 0});
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call([&] {
    *total = settings().memory;
    if (settings().has_unified_memory) return give(free, *total / 64);
    return give(free, *total - std::min(*total, used_bytes()));
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return call([&] { return give(stream, new EmulatedStream{current_card}); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }

// As on a card, the work is over even if this reports a failure.
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  {
    const std::lock_guard lock(runtime_mutex);
    if (stream->captured) return cudaErrorStreamCaptureUnsupported;
    ++counters().waits;
    drain(stream);
  }
  return call([] { return cudaSuccess; });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call([&] { return give(event, new EmulatedEvent); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] {
    return stream->captured ? cudaErrorStreamCaptureUnsupported
                            : give(event, {stream->work, stream->work->end()});
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call([&] {
    if (by_chance(settings().promptness)) run_until(*event->work, event->place);
    return event->work->started >= event->place ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call([&] {
    ++counters().waits;
    run_until(*event->work, event->place);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call(
      [&] { return enqueue(stream, [recorded = *event] { run_until(*recorded.work, recorded.place); }); });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* /*wanted*/) {
  return call([&] { return give(pool, new EmulatedPool); });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, int /*attribute*/, void* /*value*/) {
  return call([] { return cudaSuccess; });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) { return destroy(pool); }

cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t stream) {
  return call([&] {
    if (used_bytes() + bytes > settings().memory) drain(stream);  // which may free some
    if (used_bytes() + bytes > settings().memory) return cudaErrorMemoryAllocation;
    const Memory::Opened opened(Memory::instance());
    return give(memory, Memory::instance().allocate(bytes));
  });
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const std::lock_guard lock(runtime_mutex);
  return enqueue(stream, [=] { Memory::instance().free(memory); });
}

cudaError_t cudaMallocHost(void** memory, std::size_t bytes) {
  return call([&] {
    *memory = std::memset(new char[bytes], 0xFF, bytes);
    Memory::instance().pin(*memory, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* memory) {
  cudaHostUnregister(memory);
  delete[] static_cast<char*>(memory);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, std::size_t bytes, unsigned /*flags*/) {
  const std::lock_guard lock(runtime_mutex);
  if (!settings().can_pin) return cudaErrorMemoryAllocation;
  Memory::instance().pin(memory, bytes);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  const std::lock_guard lock(runtime_mutex);
  Memory::instance().unpin(memory);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  return call([&] {
    if (!is_where_it_should_be(memory, bytes, true)) return cudaErrorInvalidValue;
    return enqueue(stream, [=] { std::memset(memory, value, bytes); });
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t bytes, std::size_t rows, cudaMemcpyKind kind, cudaStream_t stream) {
  return call([&] {
    if (rows == 0 || bytes > std::min(to_pitch, from_pitch) ||
        !is_where_it_should_be(to, (rows - 1) * to_pitch + bytes, kind != cudaMemcpyDeviceToHost) ||
        !is_where_it_should_be(from, (rows - 1) * from_pitch + bytes, kind != cudaMemcpyHostToDevice))
      return cudaErrorInvalidValue;
    if (kind == cudaMemcpyDeviceToHost) ++counters().reads;
    if (kind == cudaMemcpyHostToDevice && !Memory::instance().is_pinned(from, bytes)) {
      if (Memory::instance().is_pinned(from, 1)) return cudaErrorInvalidValue;  // it spans two buffers
      counters().unpinned_bytes += rows * bytes;
    }
    return enqueue(stream, [=] {
      for (std::size_t row = 0; row < rows; ++row)
        std::memcpy(static_cast<char*>(to) + row * to_pitch,
                    static_cast<const char*>(from) + row * from_pitch, bytes);
    });
  });
}

// The arguments are frozen here.
cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  return call([&] {
    if (grid.x == 0 || grid.x > INT32_MAX || grid.y - 1 >= 65535 || grid.z - 1 >= 65535 ||
        block.x - 1 >= 1024 || block.y * block.z != 1 || shared_bytes > 48 << 10)
      return cudaErrorInvalidConfiguration;
    const auto* known = static_cast<const Kernel*>(kernel);
    const auto* first = static_cast<const char*>(*arguments);
    auto work = [=, frozen = std::vector(first, first + known->argument_bytes)] {
      ++counters().runs[name_of(*known)];
      const sluice::FlushDenormals as_compiled;
      run_grid(*known, frozen.data(), grid, block.x, shared_bytes);
    };
    if (stream->captured) {
      stream->captured->work.emplace_back(std::move(work));
      return cudaSuccess;
    }
    ++counters().launches;
    return enqueue(stream, std::move(work));
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int /*mode*/) {
  return call([&] {
    if (stream->captured) return cudaErrorStreamCaptureUnsupported;
    stream->captured.emplace();
    ++counters().captures;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  std::optional<EmulatedGraph> captured = std::exchange(stream->captured, std::nullopt);
  return call([&] { return captured ? give(graph, new EmulatedGraph(*captured)) : cudaErrorInvalidValue; });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long /*flags*/) {
  return call([&] { return give(ready, new EmulatedGraph(*graph)); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  return call([&] {
    ++counters().graph_launches;
    return enqueue(stream, [graph = *ready] {
      for (const auto& work : graph.work) work();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) { return destroy(ready); }
