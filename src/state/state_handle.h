// State whose memory may move, or lie on several machines, is named by handles.
#pragma once

#include <bit>
#include <vector>

#include "ops/state_memory.h"

namespace sluice {

// Identifies a location in a state buffer, wherever that is. Sequences hold it as an Address that must not be
// dereferenced.
struct StateHandle {
  static constexpr std::size_t kMaxParts = 16;
  static constexpr std::size_t kMaxBuffers = std::size_t{1} << 24;

  StateHandle(std::size_t number, StatePart kind)
      : buffer(number % kMaxBuffers), part(static_cast<std::uint64_t>(kind) % kMaxParts) {}
  static StateHandle of(Address address) { return std::bit_cast<StateHandle>(address); }
  Address address() const { return std::bit_cast<Address>(*this); }

  std::uint64_t offset : 36 = 0;  // the lowest bits, so that adding to the Address adds to the offset
  std::uint64_t buffer : 24;      // never 0
  std::uint64_t part : 4;
};

// Turns the handles in a batch's spans into the addresses that a backend needs.
class SpanTranslator {
 public:
  // The result is valid until the next call.
  template <class Translate>
  Spans translate(Spans spans, const Translate& address_of) {
    spans_.assign(spans.begin(), spans.end());
    // The spans will point into `page_tables_` and `pages_`, so both get their full size first.
    std::size_t tables = 0;
    std::size_t pages = 0;
    for (const SpanState& span : spans) {
      tables += span.page_tables.size();
      for (const PageAddresses table : span.page_tables) pages += table.size();
    }
    page_tables_.resize(tables);
    pages_.resize(pages);

    auto next_table = page_tables_.begin();
    auto next_page = pages_.begin();
    for (SpanState& span : spans_) {
      span.recurrent = address_of(span.recurrent);
      const auto first_table = next_table;
      for (const PageAddresses table : span.page_tables) {
        const auto first_page = next_page;
        for (const Address page : table) *next_page++ = address_of(page);
        *next_table++ = {first_page, next_page};
      }
      span.page_tables = {first_table, next_table};
    }
    return spans_;
  }

 private:
  std::vector<SpanState> spans_;
  std::vector<PageAddresses> page_tables_;
  std::vector<Address> pages_;
};

}  // namespace sluice
