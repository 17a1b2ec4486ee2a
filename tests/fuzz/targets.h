// What the fuzzer feeds: a target for each parser, which goes on to use what was parsed.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "support/support.h"

namespace sluice::test::fuzz {

using Inputs = std::vector<std::string>;

struct Target {
  std::string_view name;
  // May refuse the input with an Error. Any other exception is a fault.
  void (*run)(std::string_view input);
  // Inputs that it accepts.
  Inputs (*seeds)();
};

std::span<const Target> checkpoint_targets();
std::span<const Target> text_targets();
std::span<const Target> request_targets();
std::vector<Target> all_targets();

// A broken property is a fault, and so not an Error.
inline void require(bool holds, std::string_view property) {
  if (!holds) throw std::logic_error(std::string(property));
}

// The lines of a file in tests/data.
Inputs lines_of(std::string_view name);
Json json_file(const std::filesystem::path& path);
// Null if there is none.
const Json& part_of(const Json& input, const char* key);
// A string as it is, and anything else as JSON.
std::string text_of(const Json& value);
bool is_utf8(std::string_view text);

}  // namespace sluice::test::fuzz
