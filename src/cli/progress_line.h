#pragma once

#include <cstdint>
#include <string>

#include "base/log.h"
#include "base/system.h"

namespace sluice::cli {

// Shows on standard error how far a job has come, once it has proved slow. On a terminal it is one
// line, which is erased at the end; in a log it is a new line every few seconds.
class ProgressLine {
 public:
  enum class Unit { kBytes, kTokens, kModels };

  ProgressLine(std::string label, Unit unit);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  void update(std::uint64_t done, std::uint64_t total);
  void erase();

 private:
  std::string label_;
  Unit unit_;
  bool on_terminal_;
  bool showing_ = false;
  Stopwatch stopwatch_;
  double next_seconds_;
};

// A line of bytes that lasts as long as the result does.
Progress show_bytes(const std::string& label);

}  // namespace sluice::cli
