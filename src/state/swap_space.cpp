#include "state/swap_space.h"

#include <mutex>

#include "base/error.h"
#include "base/numeric.h"

namespace sluice {

class SwapSpace::Lease : public Buffer::Owner {
 public:
  Lease(SwapSpace& space, std::size_t number) : space_(space), number_(number) {}
  ~Lease() override { space_.free(number_); }

 private:
  SwapSpace& space_;
  std::size_t number_;
};

Buffer SwapSpace::allocate_state(StatePart /*part*/, std::size_t bytes) {
  Buffer memory = allocate_on_device(bytes, UINT64_MAX);
  const std::lock_guard lock(mutex_);
  if (free_numbers_.empty()) {
    if (entries_.size() == StateHandle::kMaxBuffers)
      fail("the state has more than {} buffers", entries_.size() - 1);
    free_numbers_.push_back(entries_.size());
    entries_.emplace_back();
  }
  const std::size_t number = free_numbers_.back();
  free_numbers_.pop_back();
  entries_[number] = {.bytes = bytes,
                      .on_device = std::move(memory),
                      .last_pass = pass_,
                      .place = by_recency_.insert(by_recency_.end(), number)};
  device_bytes_ += bytes;
  return {StateHandle(number, StatePart{}).address(), bytes, std::make_unique<Lease>(*this, number)};
}

void SwapSpace::free(std::size_t number) {
  const std::lock_guard lock(mutex_);
  const Entry entry = std::exchange(entries_[number], {});
  (entry.is_swapped_out ? host_bytes_ : device_bytes_) -= entry.bytes;
  if (!entry.is_swapped_out) by_recency_.erase(entry.place);
  free_numbers_.push_back(number);
}

Address SwapSpace::address_of(Address handle) const {
  const StateHandle place = StateHandle::of(handle);
  const Entry& entry = entries_[place.buffer];
  return (entry.is_swapped_out ? Address(entry.on_host.data()) : entry.on_device.address()) + place.offset;
}

void SwapSpace::copy(Address from, Address to, std::size_t bytes) {
  bring_in(to);
  if (!entry_of(from).is_swapped_out) return backend_.copy(address_of(from), address_of(to), bytes);
  backend_.restore({address_of(from).as<std::byte>(), bytes}, address_of(to));
}

void SwapSpace::save(Address from, std::span<std::byte> to) const {
  const std::shared_lock lock(mutex_);
  if (!entries_[StateHandle::of(from).buffer].is_swapped_out) return backend_.save(address_of(from), to);
  std::copy_n(address_of(from).as<std::byte>(), to.size(), to.data());
}

void SwapSpace::restore(std::span<const std::byte> from, Address to) {
  const std::shared_lock lock(mutex_);
  if (!entry_of(to).is_swapped_out) return backend_.restore(from, address_of(to));
  std::ranges::copy(from, address_of(to).as<std::byte>());
}

Buffer SwapSpace::allocate_on_device(std::size_t bytes, std::uint64_t protected_from) {
  while (device_bytes_ + bytes > limits_.device && swap_out_oldest(protected_from)) {
  }
  if (device_bytes_ + bytes > limits_.device) {
    fail("the state of one pass would grow to {}, but the GPU has room for {}; see --device-memory",
         format_bytes(device_bytes_ + bytes), format_bytes(limits_.device));
  }
  while (true) {
    try {
      return backend_.allocate(bytes);
    } catch (const Error&) {
      // Another program may have taken memory. Running sequences stay, as they could not return.
      if (!swap_out_idle()) throw;
    }
  }
}

bool SwapSpace::swap_out_oldest(std::uint64_t protected_from) {
  if (by_recency_.empty() || entries_[by_recency_.front()].last_pass >= protected_from) return false;
  Entry& entry = entries_[by_recency_.front()];
  Pages memory(entry.bytes, entry.bytes >= Pages::kHugeBytes ? Pages::Size::kHuge : Pages::Size::kSmall);
  backend_.wait();
  const std::lock_guard lock(mutex_);
  backend_.save(entry.on_device.address(), {memory.data(), entry.bytes});
  entry.on_host = std::move(memory);
  entry.on_device = {};
  entry.is_swapped_out = true;
  by_recency_.pop_front();
  device_bytes_ -= entry.bytes;
  host_bytes_ += entry.bytes;
  return true;
}

bool SwapSpace::swap_out_idle() { return swap_out_oldest(saturating_sub(pass_, kIdlePasses)); }

void SwapSpace::touch(Address handle) {
  if (handle == Address()) return;
  Entry& entry = entry_of(handle);
  entry.last_pass = pass_;
  if (!entry.is_swapped_out) by_recency_.splice(by_recency_.end(), by_recency_, entry.place);
}

void SwapSpace::bring_in(Address handle) {
  Entry& entry = entry_of(handle);
  if (!entry.is_swapped_out) return;
  Buffer memory = allocate_on_device(entry.bytes, pass_);
  const std::lock_guard lock(mutex_);
  backend_.restore({entry.on_host.data(), entry.bytes}, memory.address());
  entry.on_device = std::move(memory);
  entry.on_host = Pages();
  entry.is_swapped_out = false;
  entry.last_pass = pass_;
  entry.place = by_recency_.insert(by_recency_.end(), StateHandle::of(handle).buffer);
  device_bytes_ += entry.bytes;
  host_bytes_ -= entry.bytes;
}

// A pass pays for only a little of this, so that no token is held up for long.
void SwapSpace::evict_idle() {
  constexpr std::uint64_t kBytesPerPass = std::uint64_t{8} << 20;
  const std::uint64_t start = host_bytes_;
  while (host_bytes_ - start < kBytesPerPass && !by_recency_.empty() &&
         host_bytes_ + entries_[by_recency_.front()].bytes <= limits_.host && swap_out_idle()) {
  }
}

void SwapSpace::swap_in(std::span<const Buffer* const> buffers) {
  ++pass_;
  for (const Buffer* buffer : buffers) touch(buffer->address());
  for (const Buffer* buffer : buffers) bring_in(buffer->address());
}

Spans SwapSpace::here(Spans spans) {
  ++pass_;
  for (const SpanState& span : spans) {
    touch(span.recurrent);
    for (const PageAddresses table : span.page_tables) {
      for (const Address page : table) touch(page);
    }
  }
  if (limits_.evicts_idle) evict_idle();
  return translator_.translate(spans, [this](Address handle) {
    bring_in(handle);
    return address_of(handle);
  });
}

}  // namespace sluice
