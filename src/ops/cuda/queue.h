#pragma once

#include "ops/cuda/graphs.h"
#include "ops/cuda/staging.h"

namespace sluice::cuda {

// Holds GPU memory that it can give up, and copies that can wait for a launch.
class BackgroundCache {
 public:
  // Frees some memory unless `bytes` more fit within the GPU's limit, and returns whether it has.
  virtual bool make_room(std::size_t bytes) = 0;
  // Frees some memory, since the GPU has less than was planned. Returns false if there is none to free.
  virtual bool give_way() = 0;
  // Is called once the GPU has been given work, when the host has time to spare.
  virtual void start_copies() = 0;

 protected:
  ~BackgroundCache() = default;
};

// Collects launches and their inputs until the host needs a result, and then runs them as programs: one in
// all, unless the host has steps of its own among them.
class Queue {
 public:
  explicit Queue(std::size_t gpu) : device_(gpu) {}
  ~Queue();

  const Device& device() const { return device_; }
  Device& device() { return device_; }
  void set_cache(BackgroundCache* cache) { cache_ = cache; }

  // Stages an input whose size follows from the batch's shape. Returns its address on the GPU, which is valid
  // for launches that are added before the next submit().
  template <class Range>
  auto stage(const Range& values) {
    return static_cast<const typename Range::value_type*>(
        stage_in(inputs_, std::as_bytes(std::span(values))));
  }
  // Stages a page table as stage() would, but in separate memory, because page tables grow with the context
  // and must not move the other inputs. Every layer asks for the same tables in turn, so equal ones are
  // staged once.
  std::uint8_t* const* stage_pages(std::span<const Address> pages, std::size_t cache_group);

  void add(const Launch& launch) { segments_[open_].program.add(launch); }
  // Has the host run `step` once the launches so far have been started, and before the next ones are. The
  // step may use the device, but not the queue.
  void then(std::function<void()> step);
  void submit();
  void wait();
  // Forgets all that has not been submitted.
  void discard();

  // allocate() and all the functions below it may wait, so an operation must call them before it stages
  // anything.
  Buffer allocate(std::size_t bytes);
  // Returns scratch memory, and waits only if it must grow. All operations share it, so the next operation
  // overwrites its contents.
  Address work(std::size_t bytes);
  // Allocates all that a pass needs of the GPU, given its scratch memory. A pass then cannot run out.
  void reserve(std::size_t work_bytes);
  // Returns the address of `memory`, and waits only if that must grow to hold `bytes`.
  Address pinned(PinnedMemory& memory, std::size_t bytes);
  // In upload() and download(), the host's tensor is in main memory.
  void upload(Tensor from, Tensor to) { copy_rows(from, to, cudaMemcpyHostToDevice); }
  void download(Tensor from, Tensor to) { copy_rows(from, to, cudaMemcpyDeviceToHost); }
  void copy(const void* from, void* to, std::size_t bytes, cudaMemcpyKind kind);

 private:
  struct PageList {
    std::vector<Address> pages;
    void* staged = nullptr;
  };

  struct Segment {
    Program program;
    std::function<void()> host_step;
  };

  void* stage_in(Staging& staging, std::span<const std::byte> bytes);
  void copy_rows(Tensor from, Tensor to, cudaMemcpyKind kind);

  Device device_;
  Staging inputs_{device_};
  Staging page_lists_{device_};
  std::vector<PageList> last_lists_;  // by cache group
  bool is_in_flight_ = false;
  std::vector<Segment> segments_ = std::vector<Segment>(1);
  std::size_t open_ = 0;  // the segment that takes launches
  BackgroundCache* cache_ = nullptr;
  Graphs graphs_;
  Buffer work_;
};

}  // namespace sluice::cuda
