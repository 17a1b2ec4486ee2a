#pragma once

#include <map>
#include <set>
#include <string_view>
#include <tuple>

#include "text/grammar/grammar.h"

namespace sluice::grammar {

// Follows every reading of a grammar at once, as a deterministic automaton whose states are built when they
// are first reached. From every live state some text leads to the end. The grammar must outlive it.
class Matcher {
 public:
  using State = std::uint32_t;
  static constexpr State kDead = 0;

  Matcher(const Grammar& grammar, NodeId root);

  // Of a new matcher, or where restarted_at() left one.
  State start() const { return start_; }

  // Throws if building states has used up the allowance.
  State next(State state, char byte) {
    const State known = transitions_[state * std::size_t{256} + static_cast<unsigned char>(byte)];
    return known != kUnknown ? known : build_transition(state, static_cast<unsigned char>(byte));
  }
  State next(State state, std::string_view text);

  bool can_end(State state) const { return states_[state].can_end; }
  // Any string of so many plain characters can follow.
  Count plain_room(State state) const { return states_[state].plain_room; }
  bool accepts(std::string_view text);

  // Bounds the work until the next call, which an ambiguous grammar could make endless.
  void renew_allowance();
  // Counters keep making new states, so a long text needs a fresh matcher from time to time.
  bool is_large() const;
  Matcher restarted_at(State state) const;

 private:
  using Stack = std::uint32_t;  // its top frame; stacks share their tails
  static constexpr Stack kBottom = 0;
  static constexpr State kUnknown = std::numeric_limits<State>::max();

  struct Frame {
    NodeId node;
    Count index;  // of the next part or byte; the rounds so far; or 1 + the member that was used
    Stack below;
    NodeId text = Grammar::kNothing;  // that it is inside
    Range left = {};                  // the characters from here to that text's end
  };

  // One reading.
  struct Thread {
    Stack stack = kBottom;
    Count characters = 0;  // of the text that it is in
    Count matched = 0;     // bytes of what that text forbids

    bool operator==(const Thread& other) const = default;
    bool operator<(const Thread& other) const {
      return std::tie(stack, characters, matched) < std::tie(other.stack, other.characters, other.matched);
    }
  };

  struct Edge {
    ByteSet bytes;
    Thread then;
  };

  struct Closure {
    std::vector<Thread> threads;
    std::vector<Edge> edges = {};
    bool can_end = false;
    Count plain_room = 0;
  };

  class Expander;

  explicit Matcher(const Grammar& grammar);
  Stack push(NodeId id, Count index, Stack below);
  State state_of(std::vector<Thread> threads);
  State build_transition(State state, unsigned char byte);
  void spend(std::size_t steps);

  const Grammar* grammar_;
  std::vector<Frame> frames_;
  std::map<std::tuple<NodeId, Count, Stack>, Stack> stacks_;
  std::vector<Closure> states_;
  std::map<std::vector<Thread>, State> state_ids_;
  std::vector<State> transitions_;  // [states, 256]
  State start_ = kDead;
  std::size_t allowance_ = 0;
  std::size_t edges_ = 0;
};

}  // namespace sluice::grammar
