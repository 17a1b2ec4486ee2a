#include "ops/cuda/queue.h"

#include <algorithm>
#include <bit>

namespace sluice::cuda {

// Wait for the copies in flight, which read pinned memory that is about to be freed.
Queue::~Queue() { device_.wait_nothrow(); }

void* Queue::stage_in(Staging& staging, std::span<const std::byte> bytes) {
  if (std::exchange(is_in_flight_, false)) device_.wait();
  return staging.add(bytes);
}

std::uint8_t* const* Queue::stage_pages(std::span<const Address> pages, std::size_t cache_group) {
  static_assert(sizeof(Address) == sizeof(std::uint8_t*));
  if (cache_group >= last_lists_.size()) last_lists_.resize(cache_group + 1);
  PageList& last = last_lists_[cache_group];
  if (last.staged == nullptr || !std::ranges::equal(last.pages, pages)) {
    last.staged = stage_in(page_lists_, std::as_bytes(pages));
    last.pages.assign(pages.begin(), pages.end());
  }
  return static_cast<std::uint8_t* const*>(last.staged);
}

void Queue::then(std::function<void()> step) {
  segments_[open_].host_step = std::move(step);
  if (++open_ == segments_.size()) segments_.emplace_back();
}

void Queue::submit() {
  is_in_flight_ = true;
  for (PageList& list : last_lists_) list.staged = nullptr;
  try {
    inputs_.send();
    page_lists_.send();
    for (const Segment& segment : std::span(segments_).first(open_ + 1)) {
      graphs_.run(segment.program, device_);
      if (cache_ != nullptr) cache_->start_copies();
      if (segment.host_step) segment.host_step();
    }
  } catch (...) {
    discard();  // the pass has failed, and the next must not run its launches
    throw;
  }
  discard();
  device_.release_dropped();
}

void Queue::discard() {
  for (Segment& segment : std::span(segments_).first(std::exchange(open_, 0) + 1)) {
    segment.program.clear();
    segment.host_step = nullptr;
  }
}

void Queue::wait() {
  submit();
  device_.wait();
  is_in_flight_ = false;
}

Buffer Queue::allocate(std::size_t bytes) {
  submit();
  while (cache_ != nullptr && cache_->make_room(bytes)) device_.release_dropped();
  std::optional<Buffer> found = device_.try_allocate(bytes);
  while (!found && cache_ != nullptr && cache_->give_way()) {
    device_.release_dropped();
    found = device_.try_allocate(bytes);
  }
  Buffer buffer = found ? std::move(*found) : device_.allocate(bytes);
  if (bytes != 0)
    check(cudaMemsetAsync(buffer.address().as<void>(), 0, bytes, device_.stream()), "cudaMemsetAsync");
  wait();
  return buffer;
}

void Queue::reserve(std::size_t work_bytes) {
  if (work_bytes <= work_.bytes()) return;
  work(work_bytes);
  inputs_.reserve(std::size_t{16} << 20);
  page_lists_.reserve(std::size_t{4} << 20);
}

Address Queue::pinned(PinnedMemory& memory, std::size_t bytes) {
  if (bytes > memory.bytes()) {
    wait();
    memory = {};
    memory = PinnedMemory(std::bit_ceil(bytes));
  }
  return memory.address();
}

Address Queue::work(std::size_t bytes) {
  if (bytes > work_.bytes()) {
    work_ = {};
    work_ = allocate(bytes);
  }
  return work_.address();
}

void Queue::copy(const void* from, void* to, std::size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  submit();
  device_.start_copy(from, to, bytes, kind, device_.stream());
  wait();
}

void Queue::copy_rows(Tensor from, Tensor to, cudaMemcpyKind kind) {
  submit();
  device_.start_copy(from, to, kind, device_.stream());
  wait();
}

}  // namespace sluice::cuda
