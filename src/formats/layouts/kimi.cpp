// The layouts of Kimi Linear, Kimi K3 and K3.1.
#include "formats/layouts/kimi.h"

#include <algorithm>

#include "formats/layouts.h"
#include "formats/model_config.h"
#include "formats/tensor_scope.h"
#include "formats/transforms.h"

#include <nlohmann/json.hpp>

namespace sluice {
namespace {

// The query of an attention residual is a norm's weight times a projection. GGUF holds the product.
FloatTensor norm_times_projection(const TensorScope& scope, const TensorRequest& request) {
  Checkpoint& files = scope.checkpoint();
  const std::string& site = request.name;
  const bool is_mlx = files.has(site + ".norm_weight");
  const StoredMatrix norm = files.tensor(site + (is_mlx ? ".norm_weight" : "_norm.weight"), request.shape);
  const StoredMatrix projection = is_mlx ? files.tensor(site + ".proj_weight", request.shape)
                                         : files.matrix(site + "_proj", {1, request.shape.back()});
  const auto multiply = [=] {
    std::vector<float> query = norm.read_floats();
    std::ranges::transform(query, projection.read_floats(), query.begin(), std::multiplies());
    return query;
  };
  return {computed_floats(1, request.shape.back(), multiply), {norm, projection}};
}

GgufTensor with_middle_axis(GgufTensor tensor, const ModelConfig& /*config*/) {
  tensor.shape.insert(tensor.shape.begin() + 1, 1);
  return tensor;
}

// Moonshot's configs list the layers of each kind by their numbers, from 1.
void kimi_config_from_hf(ModelConfig& config) {
  if (!config.file().has("linear_attn_config") && config.has("layer_types")) return;
  const Config linear = config.file().section("linear_attn_config");
  const std::size_t layers = config.count("num_hidden_layers");
  std::vector<bool> is_full(layers);
  std::vector<bool> is_listed(layers);
  for (const std::string_view key : {"kda_layers", "full_attn_layers"}) {
    for (const std::int64_t number : linear.get<std::vector<std::int64_t>>(key)) {
      if (number < 1 || static_cast<std::size_t>(number) > layers)
        linear.refuse(key, fmt::format("lists layer {}, but layers count from 1 to {}", number, layers));
      if (is_listed[number - 1])
        linear.refuse(key, fmt::format("lists layer {}, which is already listed", number));
      is_listed[number - 1] = true;
      is_full[number - 1] = key == "full_attn_layers";
    }
  }
  if (const auto missing = std::count(is_listed.begin(), is_listed.end(), false); missing != 0) {
    linear.refuse("kda_layers",
                  fmt::format("and 'full_attn_layers' list {} layers, but 'num_hidden_layers' is {}",
                              layers - missing, layers));
  }
  config.derive_layer_types(is_full, "linear_attention", "linear_attn_config");
}

// K3.1 has an indexer, without pooling or RoPE, in each layer of MLA.
void k31_config_from_hf(ModelConfig& config) {
  kimi_config_from_hf(config);
  config.require("indexer_budget");
  config.derive("indexer_compress_ratio", 1);
  const Config dsa = config.file().section("dsa_config");
  if (dsa.size("index_rope_dim", 0) != 0) dsa.refuse("index_rope_dim", "must be 0");
  if (dsa.size("index_topk_freq", 1) != 1) dsa.refuse("index_topk_freq", "must be 1");
  if (dsa.get<std::string>("index_k_norm_type", "layernorm") != "layernorm")
    dsa.refuse("index_k_norm_type", "must be 'layernorm'");
  if (!std::ranges::is_permutation(
          dsa.get<std::vector<std::int64_t>>("dsa_layers"),
          config.file().section("linear_attn_config").get<std::vector<std::int64_t>>("full_attn_layers")))
    dsa.refuse("dsa_layers", "must list the same layers as 'full_attn_layers'");
}

// Returns a GGUF's list that has an entry for each block, without those of the MTP head.
std::vector<bool> flags_by_layer(const ModelConfig& config, std::string_view key) {
  auto entries = config.file().get<std::vector<std::int64_t>>(key);
  if (entries.size() == config.file().size("block_count")) entries.resize(config.count("num_hidden_layers"));
  return {entries.begin(), entries.end()};
}

// GGUF has one architecture with all of K3's features, and one with none.
constexpr std::array kK3Flags = {"use_full_rank_gate", "mla_use_output_gate", "latent_moe_use_norm"};

template <bool kIsSparse>
void k3_config_from_gguf(ModelConfig& config) {
  derive_kda_and_mla_from_gguf(config, kIsSparse);
  if (kIsSparse) config.derive("indexer_compress_ratio", 1);
  for (const char* key : {"routed_expert_hidden_size", "attn_res_block_size", "activation_situ_beta",
                          "activation_situ_linear_beta"})
    config.require(key);
  config.derive("hidden_act", "situ");
  for (const char* key : kK3Flags) config.derive(key, true);
}

void check_k3_features(const ModelConfig& config, bool is_k3) {
  const auto check = [&](bool has_feature) {
    config.check_exportable(has_feature == is_k3, "attn_res_block_size");
  };
  check(config.as_read<std::size_t>("attn_res_block_size") != 0);
  check(config.as_read<std::string_view>("hidden_act") == "situ");
  check(config.was_read("gate_lower_bound"));
  check(config.was_read("routed_expert_hidden_size") &&
        config.as_read<std::size_t>("routed_expert_hidden_size") != 0);
  for (const char* key : kK3Flags) check(config.was_read(key) && config.as_read<bool>(key));
}

void export_expert_layers(const ModelConfig& config, GgufKeys& keys) {
  if (!config.was_read("mlp_layer_types")) return;
  const auto is_sparse = config.as_read<std::vector<bool>>("mlp_layer_types");
  const auto counts = config.as_read<std::vector<std::int64_t>>("expert_counts");
  config.check_exportable(std::is_sorted(is_sparse.begin(), is_sparse.end()),
                          config.has("mlp_layer_types") ? "mlp_layer_types" : "moe_layer_freq");
  for (std::size_t i = 0; i < is_sparse.size(); ++i)
    config.check_exportable(!is_sparse[i] || counts[i] == config.gguf_size("num_experts"), "expert_counts");
  keys["leading_dense_block_count"] =
      static_cast<std::uint32_t>(std::count(is_sparse.begin(), is_sparse.end(), false));
}

template <bool kIsK3>
void kimi_config_to_gguf(const ModelConfig& config, GgufKeys& keys) {
  check_k3_features(config, kIsK3);
  export_kda_and_mla(config, keys);
  if (kIsK3) keys.emplace("activation.situ_linear_beta", 0.0F);
}

// The decoder of Kimi K3 calls itself kimi_linear too.
bool is_k3_decoder(std::string_view declared, const Config& config) {
  return declared == "kimi_linear" && config.size("attn_res_block_size", 0) != 0 && !config.has("dsa_config");
}

bool is_k31_decoder(std::string_view declared, const Config& config) {
  return (declared == "kimi_linear" || declared == "kimi_k3") && config.has("dsa_config");
}

std::vector<KeyRow> kimi_keys() {
  return {{"num_key_value_heads", ""},
          {"linear_num_heads", "attention.head_count", {"linear_attn_config.num_heads", "linear_num_heads"}},
          {"linear_head_dim", "kda.head_dim", {"linear_attn_config.head_dim", "linear_head_dim"}},
          {"linear_conv_kernel_dim",
           "ssm.conv_kernel",
           {"linear_attn_config.short_conv_kernel_size", "linear_conv_kernel_dim"}},
          {"gate_lower_bound",
           "kda.gate_lower_bound",
           {"linear_attn_config.gate_lower_bound", "gate_lower_bound"}},
          {"use_full_rank_gate", "", {"linear_attn_config.use_full_rank_gate", "use_full_rank_gate"}},
          {"attn_res_block_size", "attn_res.block_size"},
          {"activation_situ_beta", "activation.situ_beta"},
          {"activation_situ_linear_beta", "activation.situ_linear_beta"},
          {"mlp_layer_types", ""},
          {"routed_expert_hidden_size", "expert_latent_length"},
          {"num_experts_per_tok", "expert_used_count", {"num_experts_per_token", "num_experts_per_tok"}},
          {"n_group", "expert_group_count", {"num_expert_group", "n_group"}},
          {"topk_group", "expert_group_used_count"},
          {"norm_topk_prob", "expert_weights_norm", {"moe_renormalize", "norm_topk_prob"}},
          {"routed_scaling_factor", "expert_weights_scale"},
          {"scoring_func", "", {"moe_router_activation_func"}}};
}

std::vector<TensorRow> kimi_tensors() {
  constexpr Transform kConv = {.to_gguf = with_middle_axis};
  constexpr Transform kResidualQuery = {.from_hf = norm_times_projection};
  return {
      {"linear_attn.q_proj", {"attn_q"}},
      {"linear_attn.k_proj", {"attn_k"}},
      {"linear_attn.v_proj", {"attn_v"}},
      {"linear_attn.q_conv1d", {"ssm_conv1d_q"}, {"linear_attn.q_conv1d", "linear_attn.q_conv.conv"}, kConv},
      {"linear_attn.k_conv1d", {"ssm_conv1d_k"}, {"linear_attn.k_conv1d", "linear_attn.k_conv.conv"}, kConv},
      {"linear_attn.v_conv1d", {"ssm_conv1d_v"}, {"linear_attn.v_conv1d", "linear_attn.v_conv.conv"}, kConv},
      {"linear_attn.f_a_proj", {"ssm_f_a"}},
      {"linear_attn.f_b_proj", {"ssm_f_b"}},
      {"linear_attn.b_proj", {"ssm_beta"}},
      {"linear_attn.g_proj", {"ssm_g"}},
      {"linear_attn.g_a_proj", {"ssm_g_a"}},
      {"linear_attn.g_b_proj", {"ssm_g_b"}},
      {"linear_attn.o_norm", {"ssm_norm"}},
      {"linear_attn.o_proj", {"attn_output"}},
      {"self_attn.indexer.wq_b", {"indexer.attn_q_b"}},
      {"self_attn.indexer.wk", {"indexer.attn_k"}},
      {"self_attn.indexer.k_norm", {"indexer.k_norm"}},
      {"self_attn.indexer.weights_proj", {"indexer.proj"}},
      {"mlp.routed_expert_down_proj", {"ffn_routed_down"}},
      {"mlp.routed_expert_norm", {"ffn_routed_norm"}},
      {"mlp.routed_expert_up_proj", {"ffn_routed_up"}},
      {"self_attention_res", {"attn_res_score.weight"}, {}, kResidualQuery},
      {"mlp_res", {"ffn_res_score.weight"}, {}, kResidualQuery},
      {"output_attn_res", {"output_res_score.weight"}, {}, kResidualQuery}};
}

}  // namespace

void derive_kda_and_mla_from_gguf(ModelConfig& config, bool is_sparse) {
  const Config& file = config.file();
  // A KDA layer has no KV heads.
  config.derive_layer_types(flags_by_layer(config, "attention.head_count_kv"), "linear_attention",
                            "attention.head_count_kv");
  const std::size_t rope_dim = config.size("qk_rope_head_dim", 0);
  const std::size_t key_dim = file.size("attention.key_length_mla");
  if (key_dim <= rope_dim) file.refuse("attention.key_length_mla", "must exceed 'rope.dimension_count'");
  config.derive("qk_nope_head_dim", key_dim - rope_dim, "attention.key_length_mla");
  if (!is_sparse) return;
  config.require("indexer_budget");
  if (!file.has("attention.indexer.types")) return;
  Json types = Json::array();
  for (const bool is_full : flags_by_layer(config, "attention.indexer.types"))
    types.push_back(is_full ? "full" : "shared");
  config.derive("indexer_types", std::move(types), "attention.indexer.types");
}

void export_kda_and_mla(const ModelConfig& config, GgufKeys& keys) {
  const auto size = [&](const char* key) { return config.gguf_size(key); };
  // GGUF has one count of heads for both kinds of layer.
  config.check_exportable(size("linear_num_heads") == size("num_attention_heads"), "num_attention_heads");
  export_expert_layers(config, keys);
  const auto is_full = config.as_read<std::vector<bool>>("layer_types");
  keys["attention.head_count_kv"] = std::vector<std::int32_t>(is_full.begin(), is_full.end());
  keys["attention.key_length_mla"] = size("qk_nope_head_dim") + size("qk_rope_head_dim");
  keys["attention.key_length"] = size("kv_lora_rank") + size("qk_rope_head_dim");
  keys["attention.value_length"] = size("kv_lora_rank");
  if (!config.was_read("indexer_types")) return;
  const auto has_indexer = config.as_read<std::vector<bool>>("indexer_types");
  keys["attention.indexer.types"] = std::vector<std::int32_t>(has_indexer.begin(), has_indexer.end());
}

FileLayout kimi_k3_layout() {
  return {.model_type = "kimi_k3",
          .architecture = "kimi-k3",
          .claims = is_k3_decoder,
          .keys = kimi_keys(),
          .tensors = kimi_tensors(),
          // Moonshot's files have the experts under block_sparse_moe, and transformers saves dense MLPs there
          // too.
          .prefixes = {{"linear_attn.", {"self_attn."}}, {"mlp.", {"block_sparse_moe.", "mlp."}}},
          .fusions = {{"linear_attn.q_proj", {"attn_qkv"}, {"linear_attn.qkv_proj"}, split_rows},
                      {"linear_attn.q_conv1d",
                       {"ssm_conv1d_qkv"},
                       {"linear_attn.qkv_conv1d", "linear_attn.qkv_conv.conv"},
                       split_rows}},
          .config_from_hf = kimi_config_from_hf,
          .config_from_gguf = k3_config_from_gguf<false>,
          .config_to_gguf = kimi_config_to_gguf<true>};
}

FileLayout kimi_k31_layout() {
  FileLayout layout = kimi_k3_layout();
  layout.model_type = "kimi_k31";
  layout.architecture = "kimi-k31";
  layout.claims = is_k31_decoder;
  layout.keys.insert(layout.keys.end(),
                     {{"indexer_n_heads", "attention.indexer.head_count", {"dsa_config.index_num_heads"}},
                      {"indexer_head_dim", "attention.indexer.key_length", {"dsa_config.index_head_dim"}},
                      {"indexer_budget", "attention.indexer.top_k", {"dsa_config.index_topk"}},
                      {"indexer_norm_eps", "attention.layer_norm_epsilon", {"dsa_config.index_norm_eps"}},
                      {"indexer_types", "", {}}});
  layout.config_from_hf = k31_config_from_hf;
  layout.config_from_gguf = k3_config_from_gguf<true>;
  return layout;
}

FileLayout kimi_linear_layout() {
  FileLayout layout = kimi_k3_layout();
  layout.model_type = "kimi_linear";
  layout.architecture = "kimi-linear";
  layout.claims = nullptr;
  layout.tensors.push_back(
      {"linear_attn.A", {"ssm_a"}, {"linear_attn.A_log"}, {negated_exp, with_middle_axis}});
  layout.config_from_gguf = [](ModelConfig& config) { derive_kda_and_mla_from_gguf(config, false); };
  layout.config_to_gguf = kimi_config_to_gguf<false>;
  return layout;
}

}  // namespace sluice
