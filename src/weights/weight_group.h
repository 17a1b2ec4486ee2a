#pragma once

#include <algorithm>

#include "weights/routed_experts.h"

namespace sluice {

// The matrices that one step of a forward pass needs: those of a block, the embedding, the LM head or the MTP
// head.
struct WeightGroup {
  static constexpr std::size_t kMlpMatrices = 3;

  WeightList matrices;                     // all except the routed experts
  std::unique_ptr<RoutedExperts> experts;  // null if the group has no routed experts
  std::unique_ptr<RoutedExperts> mlp;      // a dense MLP at the end of `matrices`, as one expert
  std::size_t passes = 1;                  // how often a forward pass uses it; more in looped layers
  bool may_stream = false;                 // whether its users call WeightStore::enter()
  bool is_held = true;                     // whether `matrices` belong to this rank
  // Whether `experts` or `mlp` is in main memory, though the model runs on a GPU.
  bool is_offloaded = false;

  // Returns the layer that is loaded expert by expert, or null.
  RoutedExperts* expert_layer() const { return is_offloaded && mlp && is_held ? mlp.get() : experts.get(); }
  std::span<const WeightList> held_experts() const {
    return expert_layer() != nullptr ? expert_layer()->held() : std::span<const WeightList>();
  }
  // Returns this rank's matrices that are not among those.
  std::span<WeightHandle* const> held_matrices() const {
    return std::span(matrices).first(is_held ? matrices.size() - (is_offloaded && mlp ? kMlpMatrices : 0)
                                             : 0);
  }
  // The size of this rank's routed experts once `backend` has loaded them.
  std::uint64_t expert_bytes(const Backend& backend) const {
    return experts ? loaded_bytes(experts->held(), backend) : 0;
  }
  // Whether the GPU may compute the offloaded weights too, since it would give the host's bits.
  bool is_movable(const Gpu& gpu) const {
    const auto matches = [&](const WeightHandle* handle) { return gpu.matches_host(handle->matrix.scheme); };
    return std::ranges::all_of((experts ? experts : mlp)->all(), [&](const WeightList& expert) {
      return std::ranges::all_of(expert, matches);
    });
  }
};

}  // namespace sluice
