#include "cli/placement_report.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace sluice::cli {

OrderedJson describe_placement(const Placement& placement) {
  return {{"streams", !placement.is_resident()},
          {"resident_bytes", placement.resident_bytes},
          {"expert_cache_bytes", placement.cache_bytes},
          {"buffer_bytes", placement.buffer_bytes},
          {"cached_experts", placement.cached_experts},
          {"streamed_experts", placement.experts},
          {"streamed_sublayers", placement.streamed_groups},
          {"expected_disk_bytes_per_token", std::llround(placement.disk_bytes_per_token)}};
}

std::vector<std::string> placement_lines(const OrderedJson& described) {
  const auto count = [&](const char* key) { return described[key].get<std::uint64_t>(); };
  const auto bytes = [&](const char* key) { return format_bytes(count(key)); };
  if (described["streams"] == false) return {fmt::format("all {} in memory", bytes("resident_bytes"))};
  std::vector<std::string> lines = {
      fmt::format("{} resident, and {} of buffers", bytes("resident_bytes"), bytes("buffer_bytes"))};
  if (count("streamed_experts") != 0) {
    lines.push_back(fmt::format("{} of cache, for {} of the {} routed experts", bytes("expert_cache_bytes"),
                                count("cached_experts"), count("streamed_experts")));
  }
  if (count("streamed_sublayers") != 0)
    lines.push_back(fmt::format("{} sublayers read in every pass", count("streamed_sublayers")));
  lines.push_back(
      fmt::format("{} a token from disk, if routing is even", bytes("expected_disk_bytes_per_token")));
  return lines;
}

}  // namespace sluice::cli
