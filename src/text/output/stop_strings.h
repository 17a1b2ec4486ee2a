#pragma once

#include <optional>
#include <span>
#include <string>

namespace sluice {

// Passes text on up to the first stop string to be completed, and holds back what may become one. The strings
// must not be empty, and must outlive it.
class StopStrings {
 public:
  explicit StopStrings(std::span<const std::string> strings) : strings_(strings) {}

  // Nothing once one has been found.
  std::string pass(std::string_view text);
  std::string release();
  const std::optional<std::string>& found() const { return found_; }

 private:
  std::span<const std::string> strings_;
  std::string held_;
  std::optional<std::string> found_;
};

}  // namespace sluice
