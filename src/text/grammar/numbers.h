#pragma once

#include <optional>

#include "text/grammar/grammar.h"

namespace sluice::grammar {

struct NumberLimit {
  long double value = 0;  // holds every 64-bit integer
  bool is_exclusive = false;
};

struct NumberRange {
  std::optional<NumberLimit> lowest;
  std::optional<NumberLimit> highest;

  bool contains(long double value) const;
};

// JSON numbers that lie in the range, also once they are read as doubles. With a limit they have no exponent.
// Digits are finite in number, so that no model can go on for ever.
NodeId compile_number(Grammar& grammar, const NumberRange& range, bool is_integer);

}  // namespace sluice::grammar
