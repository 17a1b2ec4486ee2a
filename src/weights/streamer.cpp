#include "weights/streamer.h"

#include <algorithm>

namespace sluice {

Streamer::Streamer(std::span<Group> groups, const Placement& placement, Backend& backend,
                   const Progress& progress)
    : groups_(groups), loads_(groups.size()), fetcher_(backend) {
  const auto allocate = [&](std::size_t count, std::size_t bytes) {
    const Address first = memory_.emplace_back(backend.allocate(count * bytes)).address();
    std::vector<Address> places;
    for (std::size_t i = 0; i < count; ++i) places.push_back(first + i * bytes);
    return places;
  };
  passage_ = allocate(placement.passage_slots, placement.passage_slot_bytes);
  for (Lane& lane : lanes_) lane.memory = allocate(1, placement.lane_bytes).front();

  for (std::size_t i = 0; i < groups.size(); ++i) {
    const Group& group = groups[i];
    const Placement::Choice& choice = placement.groups[i];
    if (!group.held_experts().empty()) {
      group.experts->use_cache(std::make_unique<ExpertCache>(
          group.experts->all(), allocate(choice.slots, choice.slot_bytes), passage_, fetcher_));
    }
    if (choice.streams) streamed_.push_back(i);
    if (choice.streams || !group.is_held || placement.device_bytes != 0) continue;
    const Address memory = allocate(1, loaded_bytes(group.matrices, backend)).front();
    fetcher_.start(loads_[i], group.matrices, memory, Fetcher::Need::kNow);
    loaded_bytes_ += stored_bytes(group.matrices);
  }
  for (Fetcher::Order& load : loads_) {
    fetcher_.await(load);
    if (progress) progress(std::min(fetcher_.bytes_read(), loaded_bytes_), loaded_bytes_);
  }
  loaded_bytes_ = fetcher_.bytes_read();
}

void Streamer::request(std::size_t group, Lane& lane) {
  if (lane.group == group) return;
  fetcher_.settle(lane.order);
  lane.group = group;
  fetcher_.start(lane.order, groups_[group].matrices, lane.memory, Fetcher::Need::kLater);
}

void Streamer::enter(std::size_t group) {
  const auto at = std::ranges::lower_bound(streamed_, group);
  if (at == streamed_.end() || *at != group) return;
  const std::size_t own = lanes_[1].group == group ? 1 : 0;
  request(group, lanes_[own]);
  if (streamed_.size() > 1) request(at + 1 == streamed_.end() ? streamed_.front() : at[1], lanes_[1 - own]);
  try {
    fetcher_.await(lanes_[own].order);
  } catch (...) {
    // What was read ahead has probably failed too, and the next pass should try afresh.
    for (Lane& lane : lanes_) {
      fetcher_.settle(lane.order);
      lane.group = kEmpty;
    }
    throw;
  }
}

}  // namespace sluice
