#include "weights/placement.h"

#include <algorithm>

namespace sluice {
namespace {

// Sizes each layer's cache slots, and the staging slots that all layers share.
void measure_experts(std::span<const WeightGroup> groups, const Backend& backend, Placement& placement) {
  std::size_t staging_bytes = 0;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const std::span<const WeightList> experts = groups[i].held_experts();
    if (experts.empty()) continue;
    std::size_t& slot_bytes = placement.groups[i].slot_bytes;
    for (const WeightList& expert : experts)
      slot_bytes = std::max<std::uint64_t>(slot_bytes, loaded_bytes(expert, backend));
    placement.experts += experts.size();
    placement.staging_slot_bytes = std::max(placement.staging_slot_bytes, slot_bytes);
    staging_bytes = std::max(staging_bytes, std::clamp<std::size_t>(experts.size() / 4, 2, 32) * slot_bytes);
  }
  if (staging_bytes != 0) placement.staging_slots = staging_bytes / placement.staging_slot_bytes;
  placement.buffer_bytes += placement.staging_slots * placement.staging_slot_bytes;
}

// Chooses which groups are streamed. The largest stay resident, which keeps the two staging buffers small.
// Returns the bytes of the groups that could stream but stay resident.
std::uint64_t choose_groups(std::span<const WeightGroup> groups, const Backend& backend,
                            const WeightLimits& limits, Placement& placement) {
  std::vector<std::pair<std::uint64_t, std::size_t>> sizes;  // each group's bytes and index
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (!groups[i].is_held) continue;
    const std::uint64_t bytes = loaded_bytes(groups[i].matrices, backend);
    if (groups[i].may_stream) {
      sizes.emplace_back(bytes, i);
    } else {
      placement.resident_bytes += bytes;
    }
  }
  std::ranges::sort(sizes, std::greater());

  const std::uint64_t room = saturating_sub(limits.memory, placement.memory_bytes());
  const auto buffer = [&](std::size_t staying) { return staying < sizes.size() ? sizes[staying].first : 0; };
  std::size_t staying = 0;
  std::uint64_t kept = 0;
  for (std::uint64_t count = 1, sum = 0; count <= sizes.size(); ++count) {
    sum += sizes[count - 1].first;
    if (sum <= limits.kept && sum + 2 * buffer(count) <= std::max(room, kept + 2 * buffer(staying)))
      std::tie(staying, kept) = std::pair(count, sum);
  }
  for (const auto& [bytes, index] : std::span(sizes).subspan(staying)) {
    placement.groups[index].streams = true;
    placement.disk_bytes_per_token +=
        static_cast<double>(groups[index].passes * stored_bytes(groups[index].matrices));
  }
  placement.streamed_groups = sizes.size() - staying;
  placement.staging_buffer_bytes = buffer(staying);
  placement.buffer_bytes += 2 * placement.staging_buffer_bytes;
  placement.resident_bytes += kept;
  return kept;
}

// Divides `room` among the expert caches, so that every layer caches about the same fraction of its experts.
void share_cache(std::span<const WeightGroup> groups, std::uint64_t room, Placement& placement) {
  const auto whole = [&](std::size_t i) {
    return groups[i].held_experts().size() * placement.groups[i].slot_bytes;
  };
  std::uint64_t rest = 0;
  for (std::size_t i = 0; i < groups.size(); ++i) rest += whole(i);
  for (std::size_t i = 0; i < groups.size(); rest -= whole(i++)) {
    const std::span<const WeightList> experts = groups[i].held_experts();
    if (experts.empty()) continue;
    Placement::Choice& choice = placement.groups[i];
    choice.slots = std::min(room - placement.cache_bytes, rest) * experts.size() / rest;
    placement.cached_experts += choice.slots;
    placement.cache_bytes += choice.slots * choice.slot_bytes;
    const double chosen = static_cast<double>(groups[i].passes) * groups[i].expert_layer()->chosen_share();
    const double missed = 1 - static_cast<double>(choice.slots) / static_cast<double>(experts.size());
    for (const WeightList& expert : experts)
      placement.disk_bytes_per_token += chosen * missed * static_cast<double>(stored_bytes(expert));
  }
}

void count_offloaded(const WeightGroup& group, const Gpu& gpu, Placement& placement) {
  if (group.held_experts().empty()) return;
  ++(group.experts ? placement.offloaded_expert_layers : placement.offloaded_mlps);
  if (!group.is_movable(gpu)) return;
  const std::uint64_t bytes = loaded_bytes(group.held_experts(), gpu.host());
  placement.movable_bytes += bytes;
  placement.movable_layer_bytes = std::max(placement.movable_layer_bytes, bytes);
  for (const WeightList& expert : group.held_experts())
    placement.movable_expert_bytes =
        std::max(placement.movable_expert_bytes, loaded_bytes(expert, gpu.host()));
}

}  // namespace

Placement place(std::span<const WeightGroup> groups, std::uint64_t other_bytes, const Backend& backend,
                const WeightLimits& limits) {
  const bool has_device = backend.gpu() != nullptr;
  const Backend& host = has_device ? backend.gpu()->host() : backend;
  Placement whole;
  std::uint64_t& fixed = has_device ? whole.device_bytes : whole.resident_bytes;
  fixed = other_bytes;
  std::uint64_t streamable = 0;
  for (const WeightGroup& group : groups) {
    (group.may_stream && !has_device ? streamable : fixed) += loaded_bytes(group.held_matrices(), backend);
    if (has_device && !group.is_offloaded) {
      fixed += group.expert_bytes(backend);
    } else {
      streamable += loaded_bytes(group.held_experts(), host);
      if (has_device) count_offloaded(group, *backend.gpu(), whole);
    }
  }
  whole.resident_bytes += streamable;
  if (whole.resident_bytes <= limits.memory && streamable <= limits.kept) return whole;

  Placement placement = whole;
  placement.groups.resize(groups.size());
  placement.resident_bytes = has_device ? 0 : other_bytes;
  placement.buffer_bytes = AsyncLoader::work_bytes();
  measure_experts(groups, host, placement);
  const std::uint64_t kept = has_device ? 0 : choose_groups(groups, backend, limits, placement);
  share_cache(groups, std::min(limits.kept - kept, saturating_sub(limits.memory, placement.memory_bytes())),
              placement);
  // For a small model, the streaming buffers can take more memory than keeping everything resident.
  return streamable <= limits.kept && whole.resident_bytes <= placement.memory_bytes() ? whole : placement;
}

}  // namespace sluice
