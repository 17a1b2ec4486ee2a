#pragma once

#include "layers/grouped_attention.h"
#include "models/scope.h"

namespace sluice {

// How a family uses rotary positions.
struct RopeUse {
  // The part of a head that is rotated by default. If that is all of it, the config may not say otherwise.
  float usual_share = 1;
  bool only_in_sliding_layers = false;
};

// The rotary positions that a config describes, with linear, YaRN or Llama 3 scaling.
GroupedAttention::Rope read_rope(const Settings& settings, const Scope& root, std::size_t head_dim,
                                 RopeUse use = {});

}  // namespace sluice
