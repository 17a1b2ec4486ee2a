// The layouts of Qwen3-Next and Qwen3.5.
#include <algorithm>

#include "formats/layouts.h"
#include "formats/model_config.h"
#include "formats/tensor_scope.h"
#include "formats/transforms.h"

#include <nlohmann/json.hpp>

namespace sluice {
namespace {

// The publisher stores w for a norm whose weight is 1 + w, and mlx-lm adds the 1. No key says which has been
// done. mlx-lm itself tells by a convolution's shape, since it also moves the axis of length one to the end.
bool has_zero_centered_norms(const Checkpoint& files) {
  const auto conv = std::ranges::find_if(
      files.tensors(), [](const auto& entry) { return entry.first.ends_with(".linear_attn.conv1d.weight"); });
  if (conv == files.tensors().end()) return !files.config().has("quantization");
  const Shape shape = files.shape_of(conv->first);
  return shape.back() != 1 || (shape.size() == 3 && shape[1] == 1);
}

// Qwen3-Next's in_proj_qkvz has, for each key head, its query, its key, and then the values and the gates of
// the value heads that share it.
std::vector<MatrixStack> split_qkvz(const StoredMatrix& fused, std::span<const TensorRequest> parts,
                                    const ModelConfig& config) {
  const auto key_heads = config.as_read<std::size_t>("linear_num_key_heads");
  const auto keys = config.as_read<std::size_t>("linear_key_head_dim");
  const std::size_t values = parts[1].shape.front() / key_heads;
  const auto rows = [&](std::size_t first, std::size_t count) {
    return rows_of_each(fused, key_heads, first, count);
  };
  return {{stacked(std::array{rows(0, keys), rows(keys, keys), rows(2 * keys, values)})},
          {rows(2 * keys + values, values)}};
}

// Qwen3-Next's in_proj_ba is interleaved by key head too.
std::vector<MatrixStack> split_ba(const StoredMatrix& fused, std::span<const TensorRequest> parts,
                                  const ModelConfig& config) {
  const auto key_heads = config.as_read<std::size_t>("linear_num_key_heads");
  const std::size_t sharing = parts[0].shape.front() / key_heads;
  return {{rows_of_each(fused, key_heads, 0, sharing)}, {rows_of_each(fused, key_heads, sharing, sharing)}};
}

// In a Qwen3.5 GGUF, the value heads that share a key head are not adjacent: they lie `key_heads` apart.
std::vector<std::size_t> tiled_order(const ModelConfig& config) {
  const auto key_heads = config.as_read<std::size_t>("linear_num_key_heads");
  std::vector<std::size_t> order(config.as_read<std::size_t>("linear_num_value_heads"));
  for (std::size_t i = 0; i < order.size(); ++i)
    order[i] = i % key_heads * (order.size() / key_heads) + i / key_heads;
  return order;
}

GgufTensor tile_rows(GgufTensor tensor, const ModelConfig& config) {
  tensor.values = with_row_order(tensor.values, tiled_order(config));
  return tensor;
}

GgufTensor tile_columns(GgufTensor tensor, const ModelConfig& config) {
  tensor.values = with_column_order(tensor.values, tiled_order(config));
  return tensor;
}

// Tiles the value heads of a tensor whose rows are the queries, the keys and then the values.
GgufTensor tile_value_rows(GgufTensor tensor, const ModelConfig& config) {
  const StoredMatrix& all = tensor.values;
  const std::size_t first = 2 * config.as_read<std::size_t>("linear_num_key_heads") *
                            config.as_read<std::size_t>("linear_key_head_dim");
  tensor.values = stacked(std::array{
      all.slice(0, first), with_row_order(all.slice(first, all.rows - first), tiled_order(config))});
  return tensor;
}

void hybrid_config_from_gguf(ModelConfig& config) {
  const Config& file = config.file();
  imply_normalized_routing(config);
  const std::size_t layers = derive_layers_without_mtp(config);
  if (const auto recurrent = file.find<std::vector<std::int64_t>>("attention.recurrent_layers")) {
    std::vector<bool> is_full(recurrent->begin(), recurrent->end());
    is_full.flip();
    is_full.resize(std::min(is_full.size(), layers));
    config.derive_layer_types(is_full, "linear_attention", "attention.recurrent_layers");
  }
  const std::size_t heads = config.count("linear_num_value_heads");
  if (file.size("ssm.inner_size") % heads != 0)
    file.refuse("ssm.inner_size", fmt::format("must be a multiple of the {} value heads", heads));
  config.derive("linear_value_head_dim", file.size("ssm.inner_size") / heads,
                "ssm.inner_size / ssm.time_step_rank");
}

void hybrid_config_to_gguf(const ModelConfig& config, GgufKeys& keys) {
  const auto is_full = config.as_read<std::vector<bool>>("layer_types");
  const std::size_t period = std::find(is_full.begin(), is_full.end(), true) - is_full.begin() + 1;
  for (std::size_t i = 0; i < is_full.size(); ++i)
    config.check_exportable(is_full[i] == ((i + 1) % period == 0), "layer_types");
  // No key names the gate. llama.cpp takes a sigmoid in the models with hyper-connections, and SiLU in the
  // others.
  const bool has_sigmoid = config.as_read<std::string_view>("output_gate_type") == "sigmoid";
  config.check_exportable(has_sigmoid == config.was_read("hc_count"), "output_gate_type");
  require_normalized_sparse_layers(config, keys);
  keys["full_attention_interval"] = static_cast<std::uint32_t>(period);
  keys["ssm.inner_size"] =
      config.gguf_size("linear_num_value_heads") * config.gguf_size("linear_value_head_dim");
}

void qwen3_5_config_from_gguf(ModelConfig& config) {
  hybrid_config_from_gguf(config);
  config.derive("linear_value_heads_tiled", config.file().get<bool>("ssm.v_head_reordered", true));
}

// The rows that both generations have. With `is_tiled`, export puts the value heads in tiled order.
FileLayout hybrid_layout(std::string_view model_type, std::string_view architecture, bool is_tiled) {
  const auto tiling = [&](Transform::ToGguf tile, Transform::FromHf from_hf = nullptr) {
    return Transform{from_hf, is_tiled ? tile : nullptr};
  };
  return {.model_type = model_type,
          .architecture = architecture,
          .keys = {{"full_attention_interval", "full_attention_interval"}},
          .tensors = {{"post_attention_layernorm", {"post_attention_norm"}},
                      {"linear_attn.in_proj_qkv", {"attn_qkv"}, {}, tiling(tile_value_rows)},
                      {"linear_attn.in_proj_z", {"attn_gate"}, {}, tiling(tile_rows)},
                      {"linear_attn.in_proj_b", {"ssm_beta"}, {}, tiling(tile_rows)},
                      {"linear_attn.in_proj_a", {"ssm_alpha"}, {}, tiling(tile_rows)},
                      {"linear_attn.conv1d", {"ssm_conv1d"}, {}, tiling(tile_value_rows)},
                      {"linear_attn.A", {"ssm_a"}, {"linear_attn.A_log"}, tiling(tile_columns, negated_exp)},
                      {"linear_attn.dt_bias", {"ssm_dt.bias", "ssm_dt"}, {}, tiling(tile_columns)},
                      // This norm alone is never zero-centered.
                      {"linear_attn.norm", {"ssm_norm"}, {}, {.from_hf = as_stored}},
                      {"linear_attn.out_proj", {"ssm_out"}, {}, tiling(tile_columns)}},
          .prefixes = {{"mlp.shared_experts.", {"mlp.shared_expert."}}},
          .fusions = {{"linear_attn.in_proj_qkv", {"attn_qkv_gate"}, {}, split_rows},
                      {"linear_attn.in_proj_b", {"ssm_beta_alpha"}, {}, split_rows}},
          .has_zero_centered_norms = has_zero_centered_norms,
          .config_from_gguf = is_tiled ? qwen3_5_config_from_gguf : hybrid_config_from_gguf,
          .config_to_gguf = hybrid_config_to_gguf};
}

}  // namespace

FileLayout qwen3_next_layout() {
  FileLayout layout = hybrid_layout("qwen3_next", "qwen3next", false);
  layout.keys.emplace_back("norm_topk_prob", "expert_weights_norm");
  layout.fusions.push_back(
      {"linear_attn.in_proj_qkv", {"ssm_in"}, {"linear_attn.in_proj_qkvz"}, split_qkvz, true});
  layout.fusions.push_back(
      {"linear_attn.in_proj_b", {"ssm_ba"}, {"linear_attn.in_proj_ba"}, split_ba, true, true});
  return layout;
}

FileLayout qwen3_5_layout() { return hybrid_layout("qwen3_5", "qwen35", true); }

FileLayout qwen3_5_moe_layout() { return hybrid_layout("qwen3_5_moe", "qwen35moe", true); }

}  // namespace sluice
