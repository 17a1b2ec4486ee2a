#include "cluster/state_shard.h"

namespace sluice::cluster {

Address StateShard::local(Address place) const {
  if (place == Address()) return place;
  const StateHandle handle = StateHandle::of(place);
  return std::bit_cast<Address>(std::bit_cast<std::uint64_t>(buffers_[handle.buffer].address()) +
                                handle.offset - runs_[handle.part].first);
}

void StateShard::allocate(Address buffer) {
  const StateHandle handle = StateHandle::of(buffer);
  Buffer memory = backend_.allocate(runs_[handle.part].size());
  const std::lock_guard lock(mutex_);
  if (handle.buffer >= buffers_.size()) buffers_.resize(std::size_t{handle.buffer} + 1);
  buffers_[handle.buffer] = std::move(memory);
}

void StateShard::free(Address buffer) {
  const std::lock_guard lock(mutex_);
  buffers_[StateHandle::of(buffer).buffer] = {};
}

void StateShard::copy(Address from, Address to) {
  const Buffer& source = buffers_[StateHandle::of(from).buffer];
  backend_.copy(source.address(), buffers_[StateHandle::of(to).buffer].address(), source.bytes());
}

Address StateShard::local_from_any_thread(Address place) const {
  const std::lock_guard lock(mutex_);
  return local(place);
}

void StateShard::save(Address from, std::span<std::byte> to) const {
  backend_.save(local_from_any_thread(from), to);
}

void StateShard::restore(std::span<const std::byte> from, Address to) {
  backend_.restore(from, local_from_any_thread(to));
}

Spans StateShard::here(Spans spans) {
  return translator_.translate(spans, [this](Address place) { return local(place); });
}

}  // namespace sluice::cluster
