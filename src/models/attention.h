// The config and weights of grouped-query attention (GQA), which several families share.
#pragma once

#include "formats/model_config.h"
#include "layers/gqa.h"
#include "models/weight_scope.h"

namespace sluice {

struct GqaConfig {
  enum class Gate {
    kNone,
    kOwnProjection,  // the module gate_proj
    kInQueries,      // q_proj has each head's gate after its query
  };

  AttentionShape shape = {};
  Rope rope = {};
  bool has_qk_norm = false;
  bool has_bias = false;  // on all four projections
  Gate output_gate = Gate::kNone;
};

// If `default_head_dim` is 0, the config must state `head_dim`. The keys start with `prefix`.
AttentionShape read_attention_shape(const ModelConfig& config, std::size_t default_head_dim,
                                    const std::string& prefix = "");

// The indexer of sparse attention, whose heads must have room for `rope`.
IndexerShape read_indexer_shape(const ModelConfig& config, const Rope& rope);

// Returns the key scales that suit a norm of the first of a key's `key_dim` channels, which `rope` then
// rotates.
StoredMatrix key_scales_from_norm(const FloatTensor& weight, std::size_t key_dim, const Rope& rope);

// Keys that have no norm take their scales from the lengths of the projection's rows, each with its bias.
StoredMatrix key_scales_without_norm(const GqaConfig& config, const StoredMatrix& projection,
                                     const std::optional<FloatTensor>& bias);

// Reads a layer's `self_attn`, and reserves its KV cache.
std::unique_ptr<Gqa> read_gqa(const WeightScope& layer, const GqaConfig& config, StateLayout& state);

}  // namespace sluice
