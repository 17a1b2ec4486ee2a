#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace sluice {

// A failure that the user can act on. Its message names the file, tensor or key, and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace sluice
