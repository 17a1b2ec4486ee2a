#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/gpu.h"

namespace sluice::cuda {

// Throws unless the call has succeeded.
void check(cudaError_t result, const char* call);
// Warns instead of throwing if a call has failed, for use in destructors.
void check_release(cudaError_t result);

template <auto kRelease>
struct Releaser {
  template <class T>
  void operator()(T* handle) const {
    check_release(kRelease(handle));
  }
};

template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;

inline constexpr int kOldestArchitecture = 80;

// A point in a stream's work. One that was never recorded counts as reached.
class Event {
 public:
  Event();

  void record(cudaStream_t stream) const;
  bool is_reached() const;
  // Makes the later work of `stream` wait for the point that was recorded last.
  void hold_back(cudaStream_t stream) const;
  cudaEvent_t handle() const { return event_.get(); }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

// Page-locked main memory, which kernels read and write directly.
class PinnedMemory {
 public:
  PinnedMemory() = default;
  explicit PinnedMemory(std::size_t bytes);

  Address address() const { return Address(memory_.get()); }
  std::size_t bytes() const { return bytes_; }

 private:
  Owned<void*, cudaFreeHost> memory_;
  std::size_t bytes_ = 0;
};

// One GPU: its memory, and the stream on which all work runs in order. One thread at a time may use it, not
// necessarily always the same one. Any thread may call read_on_side_stream() and write_on_side_stream(),
// which bypass that stream.
class Device {
 public:
  explicit Device(std::size_t gpu);
  ~Device();

  const std::string& name() const { return name_; }
  int architecture() const { return architecture_; }  // 90 for sm_90
  std::size_t multiprocessors() const { return multiprocessors_; }
  bool has_unified_memory() const { return has_unified_memory_; }
  std::uint64_t free_bytes() const;
  std::uint64_t allocated_bytes() const { return allocated_; }

  // Makes this the calling thread's current GPU, and returns its stream.
  cudaStream_t stream() const;
  // Makes another stream, whose work is independent of the others'.
  Stream make_stream() const;
  void wait();
  void wait_for(const Event& event);
  // Waits like wait(), but does not throw, for use in destructors.
  void wait_nothrow() const;

  // Allocates a buffer in stream order, or returns nothing if the GPU is full. It must not outlive the
  // device. Work that is not in the stream yet may still refer to a dropped buffer, so its memory lasts until
  // release_dropped().
  std::optional<Buffer> try_allocate(std::size_t bytes);
  // Like try_allocate(), but throws if the GPU is full.
  Buffer allocate(std::size_t bytes);
  void release_dropped();

  // Starts a copy, and counts its bytes.
  void start_copy(const void* from, void* to, std::size_t bytes, cudaMemcpyKind kind,
                  cudaStream_t stream) const;
  // The same for tensors, whose rows may lie apart.
  void start_copy(Tensor from, Tensor to, cudaMemcpyKind kind, cudaStream_t stream) const;
  // Counts bytes that a kernel moves between the GPU and pinned memory.
  void count_bytes(std::size_t bytes, cudaMemcpyKind kind) const;
  // Holds all counts but those of bytes, which other threads add to.
  GpuCounters& counts() { return counts_; }
  GpuCounters counters() const;

  // Copies to the host on a separate stream, and returns when the copy is complete.
  void read_on_side_stream(Address from, std::span<std::byte> to) const;
  void read_on_side_stream(Tensor from, Tensor to) const;
  // Copies to the GPU on a separate stream, and returns when the copy is complete.
  void write_on_side_stream(std::span<const std::byte> from, Address to) const;

 private:
  class Lease;

  void select() const;
  void wait_aside() const;

  int gpu_;
  std::string name_;
  int architecture_ = 0;
  std::size_t multiprocessors_ = 0;
  bool has_unified_memory_ = false;
  Stream stream_;
  Stream aside_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  std::vector<std::span<std::byte>> dropped_;
  std::uint64_t allocated_ = 0;
  GpuCounters counts_;
  mutable std::atomic<std::uint64_t> bytes_to_gpu_ = 0;
  mutable std::atomic<std::uint64_t> bytes_to_host_ = 0;
};

}  // namespace sluice::cuda
