#pragma once

#include <optional>
#include <string_view>

#include "base/system.h"

namespace sluice {

// Ends a completion of code where an editor has no use for more lines.
class LineLimits {
 public:
  struct Settings {
    // A line after the first ends the text if it starts with fewer spaces and tabs than this.
    std::size_t least_indent = 0;
    // Once this long has passed since the first text, the end of a line ends the text.
    std::optional<double> seconds = {};
  };

  explicit LineLimits(const Settings& settings) : settings_(settings) {}

  // Returns the part of `text` that lies before the limit.
  std::string_view pass(std::string_view text);
  bool is_reached() const { return is_reached_; }

 private:
  Settings settings_;
  std::optional<Stopwatch> since_start_;
  std::optional<std::size_t> indent_;  // of a later line that has only spaces and tabs so far
  bool is_reached_ = false;
};

}  // namespace sluice
