#include "engine/pass_plan.h"

#include <algorithm>

#include "base/numeric.h"

namespace sluice {

void SnapshotPlan::add(std::size_t position, ReusePriority priority) {
  ReusePriority& planned = stops_.emplace(position, priority).first->second;
  planned = std::max(planned, priority);
}

void SnapshotPlan::add_message_ends(std::vector<std::size_t> ends, std::size_t min_gap) {
  constexpr std::size_t kAlwaysTaken = 3;
  std::ranges::sort(ends);
  for (std::size_t i = 0, last = 0; i < ends.size(); ++i) {
    const std::size_t position = whole_pages(ends[i]);
    if (position < last + (i + kAlwaysTaken < ends.size() ? min_gap : kPageTokens)) continue;
    add(last = position, ReusePriority::kMessageEnd);
  }
}

std::size_t SnapshotPlan::next(std::size_t position) const {
  const auto stop = stops_.upper_bound(position);
  const std::size_t regular = round_up(position + 1, interval_);
  return stop == stops_.end() ? regular : std::min(regular, stop->first);
}

std::optional<ReusePriority> SnapshotPlan::due(std::size_t from, std::size_t to) const {
  if (const auto stop = stops_.find(to); stop != stops_.end()) return stop->second;
  if (to / interval_ > from / interval_) return ReusePriority::kInterval;
  return std::nullopt;
}

void divide_prefill_budget(std::size_t tokens, std::span<PrefillShare> shares) {
  if (shares.empty()) return;
  const auto give = [&](PrefillShare& share, std::size_t offer) {
    const std::size_t taken = std::min(offer, share.most - share.tokens);
    share.tokens += taken;
    tokens -= taken;
  };
  give(shares.front(), ceil_div(tokens, 2));
  std::vector<PrefillShare*> by_length;
  for (PrefillShare& share : shares) by_length.push_back(&share);
  std::ranges::stable_sort(by_length, {}, &PrefillShare::left);
  for (PrefillShare* share : by_length) give(*share, tokens);
}

void DecodePacer::record(double seconds, bool had_prefill) {
  if (!had_prefill) step_seconds_ = seconds;
  lag_seconds_ = std::max(0.0, lag_seconds_ + seconds - kMaxSlowdown * step_seconds_);
}

}  // namespace sluice
