#pragma once

#include "formats/model_source.h"

namespace sluice {

// How a family uses RoPE.
struct RopeUse {
  // The part of a head that is rotated by default. If that is all of it, the config may not say otherwise.
  float partial_rotary_factor = 1;
  bool only_in_sliding_layers = false;
  bool is_mrope = false;  // each pair turns with one of a position's three coordinates
};

struct RopeConfig {
  StoredMatrix inv_freq;  // as in RopeArgs, with any scaling applied
  float attention_factor = 1;
  bool is_interleaved = false;  // the two entries of a pair are adjacent
};

// The RoPE that a config describes, with linear, YaRN or Llama 3 scaling.
RopeConfig read_rope(const ModelSource& source, std::size_t head_dim, RopeUse use);

}  // namespace sluice
