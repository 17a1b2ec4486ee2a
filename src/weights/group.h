#pragma once

#include "weights/routed_experts.h"

namespace sluice {

// The matrices that one step of a pass needs: a block's, or those of the embedding or a head.
struct Group {
  Bundle matrices;                         // other than routed experts
  std::unique_ptr<RoutedExperts> experts;  // or none
  bool may_stream = false;                 // whether its users call WeightStore::enter()
  bool is_held = true;                     // `matrices` are on this machine

  std::span<const Bundle> held_experts() const {
    return experts ? experts->held() : std::span<const Bundle>();
  }
};

}  // namespace sluice
