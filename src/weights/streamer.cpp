#include "weights/streamer.h"

#include <algorithm>

namespace sluice {

Streamer::Streamer(std::span<WeightGroup> groups, const Placement& placement, Backend& backend,
                   const Progress& progress)
    : groups_(groups), loads_(groups.size()), loader_(backend) {
  const auto allocate = [&](std::size_t count, std::size_t bytes) {
    const Address first = memory_.emplace_back(backend.allocate(count * bytes)).address();
    std::vector<Address> places;
    for (std::size_t i = 0; i < count; ++i) places.push_back(first + i * bytes);
    return places;
  };
  staging_slots_ = allocate(placement.staging_slots, placement.staging_slot_bytes);
  for (StagingBuffer& buffer : buffers_) buffer.memory = allocate(1, placement.staging_buffer_bytes).front();

  for (std::size_t i = 0; i < groups.size(); ++i) {
    const WeightGroup& group = groups[i];
    const Placement::Choice& choice = placement.groups[i];
    if (!group.held_experts().empty()) {
      group.expert_layer()->use_cache(std::make_unique<ExpertCache>(
          group.expert_layer()->all(), allocate(choice.slots, choice.slot_bytes), staging_slots_, loader_));
    }
    if (choice.streams) streamed_.push_back(i);
    if (choice.streams || !group.is_held || placement.device_bytes != 0) continue;
    const Address memory = allocate(1, loaded_bytes(group.matrices, backend)).front();
    loader_.start(loads_[i], group.matrices, memory, AsyncLoader::Need::kNow);
    loaded_bytes_ += stored_bytes(group.matrices);
  }
  for (AsyncLoader::ReadRequest& load : loads_) {
    loader_.await(load);
    if (progress) progress(std::min(loader_.bytes_read(), loaded_bytes_), loaded_bytes_);
  }
  loaded_bytes_ = loader_.bytes_read();
}

void Streamer::request(std::size_t group, StagingBuffer& buffer) {
  if (buffer.group == group) return;
  loader_.settle(buffer.read_request);
  buffer.group = group;
  loader_.start(buffer.read_request, groups_[group].matrices, buffer.memory, AsyncLoader::Need::kLater);
}

void Streamer::enter(std::size_t group) {
  const auto at = std::ranges::lower_bound(streamed_, group);
  if (at == streamed_.end() || *at != group) return;
  const std::size_t own = buffers_[1].group == group ? 1 : 0;
  request(group, buffers_[own]);
  if (streamed_.size() > 1) request(at + 1 == streamed_.end() ? streamed_.front() : at[1], buffers_[1 - own]);
  try {
    loader_.await(buffers_[own].read_request);
  } catch (...) {
    // What was read ahead has probably failed too, and the next pass should try afresh.
    for (StagingBuffer& buffer : buffers_) {
      loader_.settle(buffer.read_request);
      buffer.group = kEmpty;
    }
    throw;
  }
}

}  // namespace sluice
