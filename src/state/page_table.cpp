#include "state/page_table.h"

#include "base/numeric.h"

namespace sluice {

PageTable::PageTable(Backend& backend, const StateLayout::Cache& cache)
    : backend_(&backend), page_bytes_(cache.page_bytes(backend)), window_(cache.shape.window) {}

void PageTable::reserve(std::size_t position, std::size_t count) {
  if (page_bytes_ == 0) return;
  for (std::size_t index = position / kPageTokens; index * kPageTokens < position + count; ++index) {
    if (index < pages_.size() && pages_[index].use_count() == 1) continue;
    auto own = std::make_shared<const Buffer>(backend_->allocate(page_bytes_));
    if (index < pages_.size()) {
      backend_->copy(addresses_[index], own->address(), page_bytes_);
    } else {
      addresses_.resize(index + 1);
      pages_.resize(index + 1);
    }
    addresses_[index] = own->address();
    pages_[index] = std::move(own);
  }
}

void PageTable::trim(std::size_t position) {
  pages_.resize(std::min(pages_.size(), ceil_div(position, kPageTokens)));
  addresses_.resize(pages_.size());
  for (; window_ != 0 && (dropped_ + 1) * kPageTokens + window_ <= position + 1; ++dropped_) {
    pages_[dropped_] = nullptr;
    addresses_[dropped_] = {};
  }
}

}  // namespace sluice
