#pragma once

#include <vector>

#include "models/decoder.h"
#include "models/experts.h"

namespace sluice {

struct QwenConfig : DecoderConfig {
  std::size_t draft_layers = 0;     // which a GGUF holds after `layers`
  std::vector<bool> layer_is_full;  // the others are Gated DeltaNet
  AttentionShape attention;
  DeltaShape delta;
  DeltaRule::Gate delta_gate = DeltaRule::Gate::kSilu;
  bool is_next = false;  // Qwen3-Next fuses the delta layers' projections, interleaved by key head

  std::vector<bool> layer_is_dense;
  std::size_t dense_inner = 0;
  ExpertShape experts;
  std::size_t shared_inner = 0;
  Routing routing;

  static QwenConfig read(const Settings& settings, const std::string& architecture);
};

}  // namespace sluice
