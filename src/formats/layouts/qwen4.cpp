// The layout of Qwen3.8-Flash-Next and Qwen4, which adds to Qwen3.5's.
#include <algorithm>

#include "formats/layouts.h"
#include "formats/model_config.h"
#include "formats/transforms.h"

#include <nlohmann/json.hpp>

namespace sluice {
namespace {

void qwen4_config_from_hf(ModelConfig& config) {
  const Config& file = config.file();
  // The publisher calls the sparse layers full, and transformers renames them when it saves.
  if (auto types = file.find<std::vector<std::string>>("layer_types")) {
    std::ranges::replace(*types, "indexed_attention", "full_attention");
    config.derive("layer_types", *types);
  }
  const auto ends = file.get<std::vector<std::int64_t>>("eos_token_id", {});
  config.derive("ple_eos_token_id", ends.empty() ? Json() : Json(ends.front()), "eos_token_id");
}

// GGUF lists the ratio by layer, with 0 for the layers of other kinds. Under transformers 5, the converter
// writes 0 for the sparse layers too, and such files are published. Every model of this architecture has
// groups of 4.
void derive_compress_ratio(ModelConfig& config) {
  constexpr const char* kKey = "attention.compress_ratios";
  constexpr std::int64_t kPublishedRatio = 4;
  auto ratios = config.file().get<std::vector<std::int64_t>>(kKey);
  std::erase(ratios, 0);
  const std::int64_t ratio = ratios.empty() ? kPublishedRatio : ratios.front();
  if (std::ranges::count(ratios, ratio) != std::ssize(ratios))
    config.file().refuse(kKey, "must be the same in all layers with attention");
  config.derive("indexer_compress_ratio", ratio, kKey);
}

void qwen4_config_from_gguf(ModelConfig& config) {
  const Config& file = config.file();
  qwen3_5_moe_layout().config_from_gguf(config);
  config.derive("output_gate_type", "sigmoid");
  derive_compress_ratio(config);
  const auto layers = file.get<std::vector<std::int64_t>>("ple.layers", {});
  if (layers.empty()) return;
  if (layers.size() > 1) file.refuse("ple.layers", "lists several layers, but GGUF has only one table");
  config.derive("ple_layer_ids", std::vector{std::min<std::int64_t>(layers.front(), Config::kMaxSize) + 1},
                "ple.layers");
  const std::size_t heads = (config.count("ngram_size") - 1) * config.count("heads_per_ngram");
  config.derive("ple_embed_dim", heads * file.size("embedding_length_per_layer_input"),
                "embedding_length_per_layer_input");
}

void qwen4_config_to_gguf(const ModelConfig& config, GgufKeys& keys) {
  // GGUF has no architecture for the dense model.
  config.check_exportable(config.was_read("num_experts"), "model_type");
  qwen3_5_moe_layout().config_to_gguf(config, keys);
  std::vector<std::int32_t> ratios;
  for (const bool is_full : config.as_read<std::vector<bool>>("layer_types"))
    ratios.push_back(is_full ? static_cast<std::int32_t>(config.gguf_size("indexer_compress_ratio")) : 0);
  keys["attention.compress_ratios"] = ratios;
  const auto numbers = config.as_read<std::vector<std::int64_t>>("ple_layer_ids");
  config.check_exportable(numbers.size() <= 1, "ple_layer_ids");
  if (!numbers.empty()) keys["ple.layers"] = std::vector{static_cast<std::int32_t>(numbers.front() - 1)};
}

std::vector<KeyRow> qwen4_keys() {
  return {{"norm_topk_prob", "expert_weights_norm"},
          {"hc_count", "hyper_connection.count"},
          {"hc_lowrank", "hyper_connection.low_rank"},
          {"indexer_n_heads", "attention.indexer.head_count"},
          {"indexer_head_dim", "attention.indexer.key_length"},
          {"indexer_budget", "attention.indexer.top_k"},
          {"ngram_size", "ple.ngram_size"},
          {"heads_per_ngram", "ple.heads_per_ngram"},
          {"ple_conv_kernel_size", "ple.conv_kernel"},
          {"ple_eos_token_id", "ple.eos_token_id"}};
}

std::vector<TensorRow> qwen4_tensors() {
  return {{"attn_hyper_connection.hc_norm", {"hc_attn_norm"}},
          {"attn_hyper_connection.input_mix_weight_down", {"hc_attn_down"}},
          {"attn_hyper_connection.input_mix_weight_up", {"hc_attn_up"}},
          {"attn_hyper_connection.block_inject_weight", {"hc_attn_inject"}},
          {"mlp_hyper_connection.hc_norm", {"hc_ffn_norm"}},
          {"mlp_hyper_connection.input_mix_weight_down", {"hc_ffn_down"}},
          {"mlp_hyper_connection.input_mix_weight_up", {"hc_ffn_up"}},
          {"mlp_hyper_connection.block_inject_weight", {"hc_ffn_inject"}},
          {"hyper_connection_mixer.hc_norm", {"output_hc_norm"}},
          {"hyper_connection_mixer.input_mix_weight_down", {"output_hc_down"}},
          {"hyper_connection_mixer.input_mix_weight_up", {"output_hc_up"}},
          {"mtp.hyper_connection_mixer.hc_norm", {"nextn.hc_head_norm"}},
          {"mtp.hyper_connection_mixer.input_mix_weight_down", {"nextn.hc_head_down"}},
          {"mtp.hyper_connection_mixer.input_mix_weight_up", {"nextn.hc_head_up"}},
          {"self_attn.indexer.q_proj", {"indexer.q_proj"}},
          {"self_attn.indexer.k_proj", {"indexer.k_proj"}},
          {"self_attn.indexer.q_layernorm", {"indexer.q_norm"}},
          {"self_attn.indexer.k_layernorm", {"indexer.k_norm"}},
          {"ple.ple_embedding", {}},
          {"ple.key_proj", {"ple_key"}},
          {"ple.value_proj", {"ple_value"}},
          {"ple.norm_key", {"ple_norm_key"}},
          {"ple.norm_query", {"ple_norm_query"}},
          {"ple.norm_conv", {"ple_norm_conv"}},
          {"ple.conv1d", {"ple_conv1d"}}};
}

}  // namespace

FileLayout qwen4_layout() {
  FileLayout layout = qwen3_5_moe_layout();
  layout.model_type = "qwen4_exp";
  layout.other_model_types = {"qwen4", "qwen4_moe"};
  layout.architecture = "qwen4exp";
  std::ranges::move(qwen4_keys(), std::back_inserter(layout.keys));
  std::ranges::move(qwen4_tensors(), std::back_inserter(layout.tensors));
  layout.fusions.insert(
      layout.fusions.end(),
      {{"attn_hyper_connection.input_mix_weight_down", {"hc_attn_down_inject"}, {}, split_rows},
       {"mlp_hyper_connection.input_mix_weight_down", {"hc_ffn_down_inject"}, {}, split_rows},
       {"self_attn.indexer.q_proj", {}, {"self_attn.indexer.index_qk_proj"}, split_rows, true}});
  // mlx-vlm, unlike mlx-lm with Qwen3.5, leaves the norms as the publisher has them.
  layout.has_zero_centered_norms = [](const Checkpoint& /*files*/) { return true; };
  layout.config_from_hf = qwen4_config_from_hf;
  layout.config_from_gguf = qwen4_config_from_gguf;
  layout.config_to_gguf = qwen4_config_to_gguf;
  return layout;
}

}  // namespace sluice
