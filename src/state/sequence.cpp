#include "state/sequence.h"

#include <bit>

namespace sluice {

Sequence::Sequence(StateMemory& memory, const StateLayout& layout, const MemoryBudget& budget)
    : memory_(&memory),
      budget_(budget),
      recurrent_bytes_(layout.recurrent_bytes()),
      page_tables_(layout.groups().size()) {
  for (std::size_t group = 0; group < layout.groups().size(); ++group)
    groups_.emplace_back(memory, layout, group, budget);
}

bool Sequence::can_rewind() const {
  return recurrent_bytes_ == 0 && std::ranges::none_of(groups_, &PageTable::is_sliding);
}

void Sequence::rewind(std::size_t position) {
  assert(intact_ && can_rewind() && position <= position_);
  position_ = position;
  for (PageTable& group : groups_) group.trim(position);
}

void Sequence::share_prefix(const Sequence& other, std::size_t tokens) {
  assert(tokens <= position_ && tokens <= other.position_);
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    if (!groups_[i].is_sliding()) groups_[i].share(other.groups_[i], tokens / kPageTokens);
  }
}

void Sequence::reserve_recurrent() {
  if (owns_recurrent()) return;
  SharedBuffer own = budget_.allocate(*memory_, StatePart::kRecurrent, recurrent_bytes_);
  if (recurrent_) memory_->copy(recurrent_->address(), own->address(), recurrent_bytes_);
  recurrent_ = std::move(own);
}

void Sequence::reserve(std::size_t count) {
  reserve_recurrent();
  for (PageTable& group : groups_) group.reserve(position_, count);
}

SpanState Sequence::begin(std::size_t first_row, std::size_t count) {
  SpanState state = look_ahead(first_row, 0);
  state.rows = count;
  intact_ = false;
  return state;
}

void Sequence::commit(std::size_t count) {
  position_ += count;
  for (PageTable& group : groups_) group.trim(position_);
  intact_ = true;
}

SpanState Sequence::look_ahead(std::size_t row, std::size_t ahead) {
  assert(intact_ && owns_recurrent());
  std::ranges::transform(groups_, page_tables_.begin(), &PageTable::addresses);
  return {row, 1, position_ + ahead, recurrent_->address(), page_tables_};
}

std::size_t Sequence::growth(std::size_t count) const {
  std::size_t cost = owns_recurrent() ? 0 : MemoryBudget::cost(recurrent_bytes_);
  for (const PageTable& group : groups_) cost += group.growth(position_, count);
  return cost;
}

std::size_t Sequence::cost_at(std::size_t position, std::size_t chunk) const {
  std::size_t cost = MemoryBudget::cost(recurrent_bytes_);
  for (const PageTable& group : groups_) cost += group.cost_at(position, chunk);
  return cost;
}

std::size_t Sequence::longest_within(std::uint64_t bytes, std::size_t most, std::size_t chunk) const {
  std::size_t tokens = 0;
  for (std::size_t step = std::bit_floor(most); step > 0; step /= 2) {
    if (tokens + step <= most && cost_at(tokens + step, chunk) <= bytes) tokens += step;
  }
  return tokens;
}

std::size_t Sequence::own_cost() const {
  std::size_t cost = owns_recurrent() ? MemoryBudget::cost(recurrent_bytes_) : 0;
  for (const PageTable& group : groups_) cost += group.own_cost();
  return cost;
}

std::size_t Sequence::shared_cost(const Sequence& other) const {
  std::size_t cost = 0;
  for (std::size_t i = 0; i < groups_.size(); ++i)
    cost += groups_[i].is_sliding() ? 0 : groups_[i].shared_cost(other.groups_[i]);
  return cost;
}

std::vector<const Buffer*> Sequence::Parts::all() const {
  std::vector<const Buffer*> buffers;
  for (const std::vector<const Buffer*>& page : pages)
    buffers.insert(buffers.end(), page.begin(), page.end());
  buffers.insert(buffers.end(), rest.begin(), rest.end());
  return buffers;
}

Sequence::Parts Sequence::parts() const {
  Parts parts;
  if (recurrent_) parts.rest.push_back(recurrent_.get());
  // Pages that are reserved, but still empty, are left out.
  for (std::size_t index = 0; index * kPageTokens < position_; ++index) {
    std::vector<const Buffer*> full;
    std::vector<const Buffer*> sliding;
    for (const PageTable& group : groups_) {
      if (const SharedBuffer& page = group.pages()[index])
        (group.is_sliding() ? sliding : full).push_back(page.get());
    }
    if ((index + 1) * kPageTokens > position_) {
      parts.rest.insert(parts.rest.end(), full.begin(), full.end());
    } else if (!full.empty()) {
      parts.pages.push_back(std::move(full));
    }
    parts.rest.insert(parts.rest.end(), sliding.begin(), sliding.end());
  }
  return parts;
}

void Sequence::lay_out(std::size_t position, const Sequence& other, std::size_t shared) {
  assert(position_ == 0 && shared <= position && shared <= other.position_);
  reserve_recurrent();
  for (std::size_t i = 0; i < groups_.size(); ++i)
    groups_[i].lay_out(position, other.groups_[i], groups_[i].is_sliding() ? 0 : shared / kPageTokens);
  position_ = position;
}

}  // namespace sluice
