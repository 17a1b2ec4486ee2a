#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sluice::session {

// What clients are told about a model, whether or not it is loaded.
struct ModelCard {
  std::string name;
  std::vector<std::string> aliases = {};
  // Ollama's words: completion, tools, thinking, vision, insert and embedding; and rerank.
  std::vector<std::string> capabilities = {};
  std::string architecture = {};
  std::string format = {};
  std::string quantization = {};
  std::uint64_t parameters = 0;
  std::uint64_t file_bytes = 0;
  std::uint64_t gpu_bytes = 0;  // the weights on a GPU, once it is loaded
  std::size_t hidden_size = 0;
  std::size_t context = 0;  // the most tokens in a prompt
  bool is_default = false;
  std::int64_t created = 0;                        // a Unix time, as `expires` is
  std::optional<std::uint64_t> loaded_bytes = {};  // absent unless it is loaded
  std::optional<std::int64_t> expires = {};        // absent if it stays loaded

  bool can(std::string_view capability) const { return std::ranges::count(capabilities, capability) != 0; }
  // Ollama's clients take a name to be the same with and without ":latest".
  static std::string_view without_latest(std::string_view full) {
    constexpr std::string_view kTag = ":latest";
    return full.ends_with(kTag) ? full.substr(0, full.size() - kTag.size()) : full;
  }
  bool is_called(std::string_view wanted) const {
    const auto matches = [&](std::string_view each) {
      return without_latest(wanted) == without_latest(each);
    };
    return matches(name) || std::ranges::any_of(aliases, matches);
  }
};

}  // namespace sluice::session
