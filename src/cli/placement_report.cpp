#include "cli/placement_report.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace sluice::cli {

OrderedJson describe_placement(const Placement& placement) {
  return {{"streams", !placement.is_resident()},
          {"device_bytes", placement.device_bytes},
          {"offloaded_expert_layers", placement.offloaded_expert_layers},
          {"offloaded_mlps", placement.offloaded_mlps},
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
  const bool has_device = count("device_bytes") != 0;
  if (described["streams"] == false) {
    if (!has_device) return {fmt::format("all {} in memory", bytes("resident_bytes"))};
    if (count("resident_bytes") == 0) return {fmt::format("all {} on the GPU", bytes("device_bytes"))};
    const std::string mlps =
        fmt::format("{} dense MLP{}", count("offloaded_mlps"), count("offloaded_mlps") == 1 ? "" : "s");
    return {fmt::format("{} on the GPU, and {} of {} in memory", bytes("device_bytes"),
                        bytes("resident_bytes"),
                        count("offloaded_mlps") == 0            ? "routed experts"
                        : count("offloaded_expert_layers") == 0 ? mlps
                                                                : "routed experts and " + mlps)};
  }
  std::vector<std::string> lines = {
      fmt::format("{} {}, and {} of buffers", bytes(has_device ? "device_bytes" : "resident_bytes"),
                  has_device ? "on the GPU" : "resident", bytes("buffer_bytes"))};
  if (count("streamed_experts") != 0) {
    lines.push_back(fmt::format("{} of cache, for {} of the {} routed experts{}", bytes("expert_cache_bytes"),
                                count("cached_experts"), count("streamed_experts"),
                                count("offloaded_mlps") == 0 ? "" : " and MLPs"));
  }
  if (count("streamed_sublayers") != 0)
    lines.push_back(fmt::format("{} sublayers read in every pass", count("streamed_sublayers")));
  lines.push_back(
      fmt::format("{} a token from disk, if routing is even", bytes("expected_disk_bytes_per_token")));
  return lines;
}

}  // namespace sluice::cli
