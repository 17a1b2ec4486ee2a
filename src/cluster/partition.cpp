#include "cluster/partition.h"

#include <cmath>
#include <numeric>

#include "state/memory_budget.h"

namespace sluice::cluster {
namespace {

// Returns the first block after this one at which a rank may take over. All passes over looped layers stay
// with the rank that has their weights.
std::size_t next_cut(const Model& model, std::size_t block) {
  std::size_t cut = block + 1;
  for (std::size_t later = cut, last_group = model.blocks[block].group; later < model.blocks.size();
       ++later) {
    if (model.blocks[later].group > last_group) continue;
    cut = later + 1;
    last_group = model.first_new_group(cut) - 1;
  }
  return cut;
}

}  // namespace

std::vector<double> shares_within(double total, std::span<const std::uint64_t> capacities) {
  std::vector<double> shares;
  for (const std::uint64_t capacity : capacities)
    shares.push_back(static_cast<double>(std::max<std::uint64_t>(capacity, 1)));
  if (const double all = std::accumulate(shares.begin(), shares.end(), 0.0); all <= total) {
    for (double& share : shares) share *= total / all;
    return shares;
  }
  std::vector<std::size_t> by_capacity(shares.size());
  std::iota(by_capacity.begin(), by_capacity.end(), 0);
  std::ranges::stable_sort(by_capacity, {}, [&](std::size_t rank) { return capacities[rank]; });
  for (std::size_t i = 0; i < by_capacity.size(); ++i) {
    double& share = shares[by_capacity[i]];
    share = std::min(share, total / static_cast<double>(by_capacity.size() - i));
    total -= share;
  }
  return shares;
}

ExpertBounds largest_experts(const Model& model) {
  ExpertBounds shape;
  for (const WeightGroup& group : model.block_groups()) {
    if (group.experts)
      shape = {std::max(shape.width, group.experts->width()), std::max(shape.top_k, group.experts->top_k())};
  }
  return shape;
}

Partition::Partition(const Model& model, const Backend& backend, Split split,
                     std::span<const std::uint64_t> capacities)
    : model_(model),
      backend_(backend),
      split_(split),
      fits_(model.weights.loaded_bytes(backend) <=
            std::accumulate(capacities.begin(), capacities.end(), std::uint64_t{0})),
      blocks_(capacities.size()) {
  if (split == Split::kLayers) {
    divide_layers(capacities);
  } else {
    divide_experts(capacities);
  }
}

std::uint64_t Partition::bytes_of(std::size_t group) const {
  const WeightGroup& whole = model_.weights.groups()[group];
  return loaded_bytes(whole.matrices, backend_) + whole.expert_bytes(backend_);
}

bool Partition::leader_embeds() const {
  return split_ == Split::kExperts || model_.lm_head == model_.embedding || model_.mtp_head;
}

void Partition::divide_layers(std::span<const std::uint64_t> capacities) {
  const auto bytes = [&](std::size_t group) { return static_cast<double>(bytes_of(group)); };
  double taken = bytes(Model::kEmbeddingGroup);
  double total = leader_embeds() ? taken : 0;
  for (std::size_t group = 0; group < model_.weights.groups().size(); ++group) total += bytes(group);
  const std::vector<double> shares = shares_within(total, capacities);

  std::size_t end = 0;
  double due = 0;
  for (std::size_t rank = 1; rank < capacities.size(); ++rank) {
    const std::size_t first = end;
    due += shares[rank];
    while (end < model_.stateful_end()) {
      const std::size_t next = next_cut(model_, end);
      double more = 0;
      for (std::size_t group = model_.first_new_group(end); group < model_.first_new_group(next); ++group)
        more += bytes(group);
      if (taken + more / 2 > due) break;
      taken += more;
      end = next;
    }
    blocks_[rank] = {first, end};
  }
  blocks_[0] = {end, model_.stateful_end()};
}

void Partition::divide_experts(std::span<const std::uint64_t> capacities) {
  blocks_[0] = {0, model_.stateful_end()};
  std::uint64_t experts = 0;
  for (const WeightGroup& group : model_.block_groups()) experts += group.expert_bytes(backend_);
  std::vector<std::uint64_t> left(capacities.begin(), capacities.end());
  left[0] = saturating_sub(left[0], model_.weights.loaded_bytes(backend_) - experts);
  const auto total = static_cast<double>(experts);
  expert_bounds_ = {0};
  for (const double share : shares_within(total, left))
    expert_bounds_.push_back(expert_bounds_.back() + share / total);
}

ExpertRange Partition::experts(std::size_t rank, std::size_t count) const {
  const auto bound = [&](std::size_t i) -> std::size_t {
    return std::lround(expert_bounds_[i] * static_cast<double>(count));
  };
  return {bound(rank), bound(rank + 1)};
}

std::vector<std::size_t> Partition::sizes_of(const StateLayout& layout) const {
  std::vector<std::size_t> sizes = {layout.recurrent_bytes()};
  for (const CacheGroup& group : layout.groups()) sizes.push_back(group.page_bytes(backend_));
  sizes.resize(1 + model_.state.groups().size());
  return sizes;
}

StateRanges Partition::state(std::size_t rank) const {
  const auto before = [&](std::size_t block) {
    return sizes_of(block == 0 ? StateLayout() : model_.blocks[block - 1].state_so_far);
  };
  const auto firsts = before(blocks_[rank].first);
  const auto ends = rank == 0 ? sizes_of(model_.state) : before(blocks_[rank].end);
  StateRanges runs;
  for (std::size_t part = 0; part < ends.size(); ++part) runs.push_back({firsts[part], ends[part]});
  return runs;
}

double Partition::state_part(std::size_t rank) const {
  const auto cost = [](std::size_t bytes) { return static_cast<double>(MemoryBudget::cost(bytes)); };
  const StateRanges runs = state(rank);
  const auto sizes = sizes_of(model_.state);
  double most = 0;
  for (std::size_t part = 0; part < runs.size(); ++part) {
    if (sizes[part] != 0) most = std::max(most, cost(runs[part].size()) / cost(sizes[part]));
  }
  return most;
}

std::uint64_t Partition::bytes_per_row() const {
  if (split_ == Split::kExperts) {
    const auto [width, top_k] = largest_experts(model_);
    return (2 * top_k + 2) * width * sizeof(float);
  }
  // Every batch in flight may be waiting at the same rank.
  return blocks_.size() * model_.residual_width() * sizeof(float);
}

void Partition::keep_shard(Model& model, std::size_t rank, ExpertDelegate* delegate) const {
  const std::span<WeightGroup> groups = model.weights.groups();
  const std::size_t first = model.first_new_group(blocks_[rank].first);
  const std::size_t end = rank == 0 ? groups.size() : model.first_new_group(blocks_[rank].end);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    WeightGroup& group = groups[i];
    group.is_held = first <= i && i < end;
    if (!group.experts) continue;
    if (split_ == Split::kExperts && i < model.first_new_group(model.blocks.size())) {
      group.experts->hold(experts(rank, group.experts->count()), delegate);
    } else if (!group.is_held) {
      group.experts->hold({});
    }
  }
  groups[Model::kEmbeddingGroup].is_held =
      rank == 0 ? leader_embeds() : rank == 1 && split_ == Split::kLayers;
  groups[Model::kLmHeadGroup].is_held = rank == 0;
}

}  // namespace sluice::cluster
