#include "cluster/sharded_state.h"

namespace sluice::cluster {

class ShardedState::Lease : public Buffer::Owner {
 public:
  Lease(ShardedState& state, Address buffer) : state_(state), buffer_(buffer) {
    state_.own_.allocate(buffer);
    state_.link_.broadcast(Writer(Command::kAllocate, buffer));
  }

  ~Lease() override {
    state_.link_.broadcast(Writer(Command::kFree, buffer_));
    state_.own_.free(buffer_);
    state_.free_numbers_.push_back(StateHandle::of(buffer_).buffer);
  }

 private:
  ShardedState& state_;
  Address buffer_;
};

ShardedState::ShardedState(Link& link, Backend& backend, const Partition& partition)
    : link_(link), backend_(backend), own_(backend, partition.state(0)) {
  for (std::size_t rank = 0; rank < link.ranks(); ++rank) runs_.push_back(partition.state(rank));
  if (runs_[0].size() > StateHandle::kMaxParts)
    fail("ranks cannot divide a model with more than {} cache groups", StateHandle::kMaxParts - 1);
}

Buffer ShardedState::allocate_state(StatePart part, std::size_t bytes) {
  if (free_numbers_.empty()) {
    if (last_number_ + 1 == StateHandle::kMaxBuffers)
      fail("ranks cannot hold more than {} pages of state", last_number_);
    free_numbers_.push_back(++last_number_);
  }
  const Address buffer = StateHandle(free_numbers_.back(), part).address();
  auto lease = std::make_unique<Lease>(*this, buffer);
  free_numbers_.pop_back();
  return {buffer, bytes, std::move(lease)};
}

void ShardedState::copy(Address from, Address to, [[maybe_unused]] std::size_t bytes) {
  assert(bytes == runs_[0][StateHandle::of(from).part].end);
  link_.broadcast(Writer(Command::kCopy, from, to));
  own_.copy(from, to);
}

StateByteRange ShardedState::overlap(std::size_t rank, Address start, std::size_t size) const {
  const StateHandle handle = StateHandle::of(start);
  const auto within = [&](std::size_t offset) {
    return std::min<std::uint64_t>(size, saturating_sub(offset, handle.offset));
  };
  return {within(runs_[rank][handle.part].first), within(runs_[rank][handle.part].end)};
}

void ShardedState::save(Address from, std::span<std::byte> to) const {
  const std::lock_guard lock(saving_);
  for (std::size_t rank = 1; rank < runs_.size(); ++rank) {
    if (const StateByteRange run = overlap(rank, from, to.size()); run.size() != 0)
      link_.send(rank, Channel::kControl, Writer(Command::kSave, from + run.first, run.size()));
  }
  for (std::size_t rank = 0; rank < runs_.size(); ++rank) {
    const StateByteRange run = overlap(rank, from, to.size());
    if (run.size() == 0) continue;
    if (rank == 0) {
      own_.save(from + run.first, to.subspan(run.first, run.size()));
    } else {
      Reader answer = link_.receive(rank, Channel::kSaved);
      std::memcpy(&to[run.first], answer.view<std::byte>(run.size()).data(), run.size());
    }
  }
}

void ShardedState::restore(std::span<const std::byte> from, Address to) {
  for (std::size_t rank = 0; rank < runs_.size(); ++rank) {
    const StateByteRange run = overlap(rank, to, from.size());
    if (run.size() == 0) continue;
    const std::span<const std::byte> bytes = from.subspan(run.first, run.size());
    if (rank == 0) {
      own_.restore(bytes, to + run.first);
    } else {
      link_.send(rank, Channel::kControl, Writer(Command::kRestore, to + run.first, bytes));
    }
  }
}

}  // namespace sluice::cluster
