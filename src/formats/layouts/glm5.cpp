// The layout of GLM-5.3-Flash, whose KDA and MLA are named as Kimi's are.
#include <algorithm>

#include "base/numeric.h"
#include "formats/layouts.h"
#include "formats/layouts/kimi.h"
#include "formats/model_config.h"
#include "formats/transforms.h"

#include <nlohmann/json.hpp>

namespace sluice {
namespace {

constexpr std::array kClampKeys = {"swiglu_clamp_exp", "swiglu_clamp_shexp"};

// Without `indexer_types`, a pattern of letters or a period tells which layers have an indexer.
void derive_indexer_types(ModelConfig& config) {
  const Config& file = config.file();
  if (file.has("indexer_types")) return;
  constexpr const char* kPattern = "index_topk_pattern";
  if (file.has_list(kPattern)) return config.derive("indexer_types", file.json().at(kPattern), kPattern);
  Json types = Json::array();
  if (file.has(kPattern)) {
    for (const char letter : file.get<std::string>(kPattern)) {
      if (letter != 'F' && letter != 'S') file.refuse(kPattern, "must have only the letters F and S");
      types.push_back(letter == 'F' ? "full" : "shared");
    }
    return config.derive("indexer_types", std::move(types), kPattern);
  }
  const std::size_t period = std::max<std::size_t>(file.size("index_topk_freq", 0), 1);
  const std::size_t offset = file.has("index_skip_topk_offset") ? file.size("index_skip_topk_offset", 0) : 2;
  for (std::size_t index = 0; index < config.count("num_hidden_layers"); ++index)
    types.push_back(saturating_sub(index + 1, offset) % period == 0 ? "full" : "shared");
  config.derive("indexer_types", std::move(types), "index_topk_freq");
}

// The decay has a bound of -5 unless the config gives another, or turns it off.
void derive_decay_bound(ModelConfig& config) {
  const Config& file = config.file();
  const bool is_off = file.has("linear_attn_config")
                          ? !file.section("linear_attn_config").get<bool>("safe_gate", true) &&
                                file.section("linear_attn_config").json().contains("gate_lower_bound")
                          : file.json().contains("linear_lower_bound");
  if (!config.has("gate_lower_bound") && !is_off) config.derive("gate_lower_bound", -5);
}

void glm5_config_from_hf(ModelConfig& config) {
  // The publisher and each release of transformers have their own name for the sparse layers.
  if (auto types = config.file().find<std::vector<std::string>>("layer_types")) {
    for (const char* name : {"deepseek_sparse_attention", "indexed_attention"})
      std::ranges::replace(*types, name, "full_attention");
    config.derive("layer_types", *types);
  }
  derive_indexer_types(config);
  derive_decay_bound(config);
  config.derive("indexer_norm_eps", 1e-6);
  if (!config.has("swiglu_limit")) config.derive("swiglu_limit", 10);
  if (!config.has("first_k_dense_replace")) config.derive("first_k_dense_replace", 3);
}

// GGUF lists the limit by layer, for routed experts and for other MLPs.
void derive_swiglu_limit(ModelConfig& config) {
  const Config& file = config.file();
  std::optional<float> limit;
  for (const char* key : kClampKeys) {
    if (!file.has(key)) continue;
    for (const float each : file.has_list(key) ? file.get<std::vector<float>>(key)
                                               : std::vector{static_cast<float>(file.get<double>(key))}) {
      if (each != limit.value_or(each)) file.refuse(key, "must be the same for all layers and experts");
      limit = each;
    }
  }
  config.derive("swiglu_limit", limit.value_or(0), kClampKeys.front());
}

void glm5_config_from_gguf(ModelConfig& config) {
  derive_layers_without_mtp(config);
  derive_kda_and_mla_from_gguf(config, true);
  derive_swiglu_limit(config);
}

void glm5_config_to_gguf(const ModelConfig& config, GgufKeys& keys) {
  export_kda_and_mla(config, keys);
  if (!config.was_read("swiglu_limit")) return;
  for (const char* key : kClampKeys) keys[key] = config.as_read<float>("swiglu_limit");
}

std::vector<KeyRow> glm5_keys() {
  return {{"gate_lower_bound",
           "kda.gate_lower_bound",
           {"linear_attn_config.gate_lower_bound", "linear_lower_bound"}},
          {"num_experts", "expert_count", {"n_routed_experts", "num_local_experts"}},
          {"num_experts_per_tok", "expert_used_count"},
          {"n_group", "expert_group_count"},
          {"norm_topk_prob", "expert_weights_norm"},
          {"scoring_func", ""},
          {"hc_mult", "hyper_connection.count"},
          {"hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations"},
          {"hc_eps", "hyper_connection.epsilon"},
          {"indexer_n_heads", "attention.indexer.head_count", {"index_n_heads"}},
          {"indexer_head_dim", "attention.indexer.key_length", {"index_head_dim"}},
          {"indexer_budget", "attention.indexer.top_k", {"index_topk"}},
          {"indexer_compress_ratio", "attention.indexer.kpool", {"index_kpool"}},
          {"index_kpool_always_select_tail", "attention.indexer.kpool_select_tail"},
          {"indexer_norm_eps", "attention.layer_norm_epsilon", {}}};
}

std::vector<TensorRow> glm5_tensors() {
  return {{"attn_hc.fn", {"hc_attn_fn"}, {"hc_attn_fn", "attn_hc.fn"}},
          {"attn_hc.base", {"hc_attn_base.weight"}, {"hc_attn_base", "attn_hc.base"}},
          {"attn_hc.scale", {"hc_attn_scale.weight"}, {"hc_attn_scale", "attn_hc.scale"}},
          {"ffn_hc.fn", {"hc_ffn_fn"}, {"hc_ffn_fn", "ffn_hc.fn"}},
          {"ffn_hc.base", {"hc_ffn_base.weight"}, {"hc_ffn_base", "ffn_hc.base"}},
          {"ffn_hc.scale", {"hc_ffn_scale.weight"}, {"hc_ffn_scale", "ffn_hc.scale"}},
          {"self_attn.indexer.index_kpool_compress_gate", {"indexer_compressor_gate"}},
          {"self_attn.indexer.index_kpool_compress_ape", {"indexer_compressor_ape.weight"}},
          {"mtp.embed_tokens", {"nextn.embed_tokens"}, {"embed_tokens"}},
          {"mtp.pre_fc_norm_embedding", {"nextn.enorm"}, {"enorm"}},
          {"mtp.pre_fc_norm_hidden", {"nextn.hnorm"}, {"hnorm"}},
          {"mtp.fc", {"nextn.eh_proj"}, {"eh_proj"}},
          {"mtp.norm", {"nextn.shared_head_norm"}, {"shared_head.norm"}},
          {"mtp.lm_head", {"nextn.shared_head_head"}, {"shared_head.head"}}};
}

}  // namespace

FileLayout glm5_layout() {
  const FileLayout kimi = kimi_k3_layout();
  FileLayout layout = {
      .model_type = "glm5_next",
      .architecture = "glm5-next",
      .keys = glm5_keys(),
      .tensors = glm5_tensors(),
      .prefixes = {{"linear_attn.", {"self_attn."}}},
      // mlx-vlm joins all projections that have one input.
      .fusions = {{"linear_attn.f_a_proj", {}, {"linear_attn.fbg_a_proj"}, split_rows},
                  {"self_attn.q_a_proj", {}, {"self_attn.qkv_a_proj"}, split_rows},
                  {"mlp.gate_proj", {}, {"mlp.gate_up_proj"}, split_rows},
                  {"mlp.shared_experts.gate_proj", {}, {"mlp.shared_experts.gate_up_proj"}, split_rows}},
      .config_from_hf = glm5_config_from_hf,
      .config_from_gguf = glm5_config_from_gguf,
      .config_to_gguf = glm5_config_to_gguf};
  std::ranges::copy(kimi.keys, std::back_inserter(layout.keys));
  std::ranges::copy(kimi.tensors, std::back_inserter(layout.tensors));
  std::ranges::copy(kimi.fusions, std::back_inserter(layout.fusions));
  return layout;
}

}  // namespace sluice
