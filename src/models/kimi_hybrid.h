// The sublayers of Kimi's hybrids, which GLM-5.3 has too: Kimi Delta Attention (KDA), and MLA without RoPE
// that may be sparse.
#pragma once

#include "layers/mla.h"
#include "models/decoder.h"

namespace sluice {

struct MlaConfig {
  MlaShape shape;
  float latent_norm_epsilon = 0;
  bool pools_keys = false;  // in its indexer
};

// The shape has an indexer if the config has `indexer_budget`.
MlaConfig read_mla_config(const ModelConfig& config, float latent_norm_epsilon);

// Reads a layer's `self_attn`, and reserves its KV cache. A sparse layer may lack an indexer of its own.
std::unique_ptr<Mla> read_mla(const WeightScope& layer, const ModelConfig& config, const MlaConfig& mla,
                              bool has_indexer, StateLayout& state);

// Reads the attention of each layer, of either kind.
class KimiAttentionReader {
 public:
  // The config and the model must outlive the reader.
  KimiAttentionReader(const ModelConfig& config, const MlaConfig& mla, std::vector<bool> is_mla,
                      Model& model);

  std::unique_ptr<Sublayer> read(const WeightScope& layer, std::size_t index) const;

 private:
  const ModelConfig& config_;
  MlaConfig mla_;
  std::vector<bool> is_mla_;
  std::vector<bool> has_indexer_;
  Model& model_;
};

// The number of experts in each layer, which is 0 in a dense one. Pruned builds differ from layer to layer.
std::vector<std::int64_t> read_expert_counts(const ModelConfig& config, std::size_t layers);

}  // namespace sluice
