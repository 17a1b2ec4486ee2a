#include "state/sequence.h"

namespace sluice {

Sequence::Sequence(StateMemory& memory, const StateLayout& layout, const MemoryBudget& budget)
    : memory_(&memory),
      budget_(budget),
      recurrent_bytes_(layout.recurrent_bytes()),
      full_(memory, layout.full(), budget),
      sliding_(memory, layout.sliding(), budget) {}

void Sequence::rewind(std::size_t position) {
  assert(intact_ && can_rewind() && position <= position_);
  position_ = position;
  full_.trim(position);
}

void Sequence::share_prefix(const Sequence& other, std::size_t tokens) {
  assert(tokens <= position_ && tokens <= other.position_);
  full_.share(other.full_, tokens / kPageTokens);
}

void Sequence::reserve_recurrent() {
  if (owns_recurrent()) return;
  SharedBuffer own = budget_.allocate(*memory_, StatePart::kRecurrent, recurrent_bytes_);
  if (recurrent_) memory_->copy(recurrent_->address(), own->address(), recurrent_bytes_);
  recurrent_ = std::move(own);
}

void Sequence::reserve(std::size_t count) {
  reserve_recurrent();
  full_.reserve(position_, count);
  sliding_.reserve(position_, count);
}

SpanState Sequence::begin(std::size_t first_row, std::size_t count) {
  SpanState state = look_ahead(first_row, 0);
  state.rows = count;
  intact_ = false;
  return state;
}

void Sequence::commit(std::size_t count) {
  position_ += count;
  full_.trim(position_);
  sliding_.trim(position_);
  intact_ = true;
}

SpanState Sequence::look_ahead(std::size_t row, std::size_t ahead) const {
  assert(intact_ && owns_recurrent());
  return {row, 1, position_ + ahead, recurrent_->address(), full_.addresses(), sliding_.addresses()};
}

std::size_t Sequence::growth(std::size_t count) const {
  return (owns_recurrent() ? 0 : MemoryBudget::cost(recurrent_bytes_)) + full_.growth(position_, count) +
         sliding_.growth(position_, count);
}

std::size_t Sequence::cost_at(std::size_t position, std::size_t chunk) const {
  return MemoryBudget::cost(recurrent_bytes_) + full_.cost_at(position, chunk) +
         sliding_.cost_at(position, chunk);
}

std::size_t Sequence::own_cost() const {
  return (owns_recurrent() ? MemoryBudget::cost(recurrent_bytes_) : 0) + full_.own_cost() +
         sliding_.own_cost();
}

Sequence::Parts Sequence::parts() const {
  Parts parts;
  if (recurrent_) parts.rest.push_back(recurrent_.get());
  // Pages that are reserved, but still empty, are left out.
  for (std::size_t index = 0; index * kPageTokens < position_; ++index) {
    const bool is_full = (index + 1) * kPageTokens <= position_;
    if (!full_.pages().empty()) (is_full ? parts.pages : parts.rest).push_back(full_.pages()[index].get());
    if (!sliding_.pages().empty() && sliding_.pages()[index])
      parts.rest.push_back(sliding_.pages()[index].get());
  }
  return parts;
}

void Sequence::lay_out(std::size_t position, const Sequence& other, std::size_t shared) {
  assert(position_ == 0 && shared <= position && shared <= other.position_);
  reserve_recurrent();
  full_.lay_out(position, other.full_, shared / kPageTokens);
  sliding_.lay_out(position, other.sliding_, 0);
  position_ = position;
}

}  // namespace sluice
