#pragma once

#include "state/page_table.h"

namespace sluice {

// The state of one sequence: its number of tokens, every layer's recurrent state, and the KV cache. Models
// hold no state themselves. The StateMemory must outlive the sequence.
class Sequence {
 public:
  // Starts empty, and takes no memory until it is used.
  Sequence(StateMemory& memory, const StateLayout& layout, const MemoryBudget& budget = MemoryBudget());
  Sequence(Sequence&&) = default;
  Sequence& operator=(Sequence&&) = default;

  // Returns an independent sequence in the same state, which shares all memory copy-on-write. A prefix cache
  // snapshot is such a fork.
  Sequence fork() const { return *this; }
  // Whether rewind() is possible. It is only for a model whose layers all use full attention.
  bool can_rewind() const;
  void rewind(std::size_t position);
  // Replaces its own pages of the first `tokens` tokens by those of `other`, which must have the same prefix.
  void share_prefix(const Sequence& other, std::size_t tokens);

  std::size_t position() const { return position_; }
  // False from begin() until commit(). A forward pass that fails in between leaves the state partly updated.
  bool is_intact() const { return intact_; }

  // Makes room for `count` more tokens, and changes nothing else if that fails.
  void reserve(std::size_t count);
  // Hands the state to a forward pass, in whose batch `count` reserved tokens start at `first_row`.
  SpanState begin(std::size_t first_row, std::size_t count);
  void commit(std::size_t count);
  // Like begin(), for a pass that writes only one reserved KV cache position, `ahead` positions on, and
  // commits nothing.
  SpanState look_ahead(std::size_t row, std::size_t ahead);

  // What reserve(count) would take from the budget.
  std::size_t growth(std::size_t count) const;
  // The peak memory that the sequence takes from the budget while it grows to `position` in chunks of `chunk`
  // tokens.
  std::size_t cost_at(std::size_t position, std::size_t chunk) const;
  // The furthest position, up to `most`, at which that cost is within `bytes`.
  std::size_t longest_within(std::uint64_t bytes, std::size_t most, std::size_t chunk) const;
  // What destroying the sequence would give back to the budget.
  std::size_t own_cost() const;
  // The cost of the pages that are shared with `other`, and that no sliding window will drop.
  std::size_t shared_cost(const Sequence& other) const;

  // The sequence's memory, for saving and restoring.
  struct Parts {
    // For each complete page, the buffers of the groups with full attention. They depend only on the tokens
    // up to the page's end.
    std::vector<std::vector<const Buffer*>> pages;
    // The recurrent state, followed in order of position by any incomplete page of full attention and the
    // pages of sliding-window groups.
    std::vector<const Buffer*> rest;

    // The pages, and then the rest.
    std::vector<const Buffer*> all() const;
  };
  Parts parts() const;
  // Moves an empty sequence to `position`, with zeroed parts for the caller to restore. The pages of the
  // first `shared` tokens are `other`'s, and need no restoring.
  void lay_out(std::size_t position, const Sequence& other, std::size_t shared);

 private:
  Sequence(const Sequence&) = default;

  bool owns_recurrent() const { return recurrent_.use_count() == 1; }
  void reserve_recurrent();

  StateMemory* memory_;
  MemoryBudget budget_;
  std::size_t recurrent_bytes_;
  std::size_t position_ = 0;
  bool intact_ = true;
  SharedBuffer recurrent_;  // null until it is first needed
  std::vector<PageTable> groups_;
  std::vector<PageAddresses> page_tables_;  // what the last SpanState refers to
};

}  // namespace sluice
