#include "models/kimi/config.h"

#include <fmt/format.h>

#include <algorithm>

namespace sluice {
namespace {

// Moonshot's configs describe the delta layers in this section. transformers has keys of its own for them.
constexpr const char* kLinearSection = "linear_attn_config";

std::vector<bool> read_layer_lists(const Config& linear, std::size_t layers) {
  const auto delta = linear.get<std::vector<std::int64_t>>("kda_layers");
  const auto full = linear.get<std::vector<std::int64_t>>("full_attn_layers");
  if (delta.size() + full.size() != layers) {
    linear.refuse("kda_layers",
                  fmt::format("and 'full_attn_layers' list {} layers, but 'num_hidden_layers' is {}",
                              delta.size() + full.size(), layers));
  }
  std::vector<bool> is_delta(layers);
  std::vector<bool> listed(layers);
  for (const auto* list : {&delta, &full}) {
    for (const std::int64_t number : *list) {
      const char* key = list == &delta ? "kda_layers" : "full_attn_layers";
      if (number < 1 || static_cast<std::size_t>(number) > layers) {
        linear.refuse(key, fmt::format("lists layer {}, but layers count from 1 to {}", number, layers));
      }
      if (listed[number - 1])
        linear.refuse(key, fmt::format("lists layer {}, which is already listed", number));
      listed[number - 1] = true;
      is_delta[number - 1] = list == &delta;
    }
  }
  return is_delta;
}

std::vector<bool> read_delta_layers(const Settings& settings, std::size_t layers) {
  const std::string kv_heads = "attention.head_count_kv";  // 0 marks a delta layer
  std::vector<bool> is_delta;
  if (settings.is_gguf()) {
    for (const std::int64_t count : settings.config().get<std::vector<std::int64_t>>(kv_heads))
      is_delta.push_back(count == 0);
    if (is_delta.size() != layers)
      settings.config().refuse(kv_heads, "must have one entry for each of 'block_count' layers");
    return is_delta;
  }
  if (settings.config().has(kLinearSection) || !settings.config().has("layer_types")) {
    is_delta = read_layer_lists(settings.config().section(kLinearSection), layers);
  } else {
    is_delta = read_full_attention_layers(settings, layers, "linear_attention", 1);
    is_delta.flip();
  }
  std::vector<std::int32_t> counts(layers);
  for (std::size_t i = 0; i < layers; ++i) counts[i] = is_delta[i] ? 0 : 1;
  settings.record(kv_heads, counts);
  return is_delta;
}

// A number that is absent, or has the given sign.
float read_signed(const Settings& settings, const Name& name, float sign) {
  const double value = settings.config().get<double>(settings.key(name), 0) * sign;
  if (value == 0 || (settings.is_gguf() && value < 0)) return 0;
  if (value < 1e-6 || value > 1e6)
    settings.refuse(name, sign > 0 ? "must be a positive number of ordinary size"
                                   : "must be a negative number of ordinary size");
  settings.record(name.gguf, static_cast<float>(value) * sign);
  return static_cast<float>(value) * sign;
}

Activation read_activation(const Settings& settings, bool gguf_k3) {
  if (!gguf_k3 && settings.choice("hidden_act", {"silu", "situ"}) == 0) return {};
  const Name up_cap{"activation_situ_linear_beta", "activation.situ_linear_beta"};
  settings.record(up_cap.gguf, 0.0F);
  return {settings.positive({"activation_situ_beta", "activation.situ_beta"}, 1),
          read_signed(settings, up_cap, 1)};
}

void read_delta(const Settings& settings, bool gguf_k3, KimiConfig& kimi) {
  const bool nested = settings.has({kLinearSection, ""});
  const Settings linear = nested ? settings.section(kLinearSection) : settings;
  const std::size_t heads = linear.count({nested ? "num_heads" : "linear_num_heads", "attention.head_count"});
  const std::size_t dim =
      linear.count({nested ? "head_dim" : "linear_head_dim", "kda.head_dim"}, DeltaShape::kDimUnit);
  const std::size_t taps =
      linear.count({nested ? "short_conv_kernel_size" : "linear_conv_kernel_dim", "ssm.conv_kernel"});
  kimi.delta = {heads, heads, dim, dim, taps};
  kimi.decay_bound = read_signed(linear, {"gate_lower_bound", "kda.gate_lower_bound"}, -1);
  kimi.full_rank_gate = linear.flag({"use_full_rank_gate", ""}, gguf_k3);
}

void read_latent(const Settings& settings, bool gguf_k3, KimiConfig& kimi) {
  settings.require_flag({"mla_use_nope", ""}, true);
  LatentShape& shape = kimi.latent;
  shape.heads = settings.count({"num_attention_heads", "attention.head_count"}, 1, 32);
  if (const Name kv_heads{"num_key_value_heads", ""}; settings.size(kv_heads, shape.heads) != shape.heads) {
    settings.refuse(kv_heads, "must equal 'num_attention_heads'");
  }
  shape.latent_dim = settings.count({"kv_lora_rank", "attention.kv_lora_rank"}, AttentionShape::kDimUnit);
  shape.shared_key_dim =
      settings.count({"qk_rope_head_dim", "rope.dimension_count"}, AttentionShape::kDimUnit);
  shape.value_dim = settings.size({"v_head_dim", "attention.value_length_mla"});
  const Name keys{"qk_nope_head_dim", "attention.key_length_mla"};  // GGUF's includes the shared part
  const std::size_t included = settings.is_gguf() ? shape.shared_key_dim : 0;
  if (settings.size(keys) <= included) settings.refuse(keys, "must exceed 'rope.dimension_count'");
  shape.own_key_dim = settings.size(keys) - included;
  settings.record_size(keys.gguf, shape.query_dim());
  settings.record_size("attention.key_length", shape.cached_dim());
  settings.record_size("attention.value_length", shape.latent_dim);
  kimi.query_rank = settings.size({"q_lora_rank", "attention.q_lora_rank"}, 0);
  kimi.gated_attention = settings.flag({"mla_use_output_gate", ""}, gguf_k3);
}

std::vector<bool> read_sparse_layers(const Settings& settings, std::size_t layers) {
  const Config& config = settings.config();
  const Name leading{"first_k_dense_replace", "leading_dense_block_count"};
  std::vector<bool> is_sparse;
  if (const auto types = config.find<std::vector<std::string>>("mlp_layer_types")) {
    for (const std::string& type : *types) {
      if (type != "dense" && type != "sparse")
        config.refuse("mlp_layer_types", fmt::format("has '{}'; supported are dense and sparse", type));
      is_sparse.push_back(type == "sparse");
    }
    if (is_sparse.size() != layers) config.refuse("mlp_layer_types", "must have one entry for each layer");
    settings.check_exportable(std::is_sorted(is_sparse.begin(), is_sparse.end()), "mlp_layer_types");
    settings.record_size(leading.gguf, std::count(is_sparse.begin(), is_sparse.end(), false));
    return is_sparse;
  }
  const std::size_t first = settings.size(leading, 0);
  const std::size_t period = settings.size({"moe_layer_freq", ""}, 1);
  settings.check_exportable(period == 1, "moe_layer_freq");
  for (std::size_t i = 0; i < layers; ++i) is_sparse.push_back(i >= first && i % period == 0);
  return is_sparse;
}

void read_feed_forward(const Settings& settings, bool gguf_k3, KimiConfig& kimi) {
  kimi.dense_inner = settings.size({"intermediate_size", "feed_forward_length"}, 11008);
  kimi.expert_counts.resize(kimi.layers);
  const std::size_t experts =
      settings.count({settings.spelling("num_experts", "num_local_experts"), "expert_count"}, 1, 0);
  if (experts == 0) return;
  kimi.expert_inner = settings.size({"moe_intermediate_size", "expert_feed_forward_length"});
  kimi.shared_experts =
      settings.size({settings.spelling("num_shared_experts", "n_shared_experts"), "expert_shared_count"}, 0);
  kimi.expert_latent = settings.size({"routed_expert_hidden_size", "expert_latent_length"}, 0);
  kimi.expert_norm = settings.flag({"latent_moe_use_norm", ""}, gguf_k3);

  // Pruned builds keep a different number of experts in each layer.
  const auto pruned = settings.config().get(
      "expert_counts", std::vector<std::int64_t>(kimi.layers, static_cast<std::int64_t>(experts)));
  if (pruned.size() != kimi.layers)
    settings.config().refuse("expert_counts", "must have one entry for each layer");
  const RoutingKeys keys{.top_k = settings.spelling("num_experts_per_token", "num_experts_per_tok"),
                         .groups = settings.spelling("num_expert_group", "n_group"),
                         .top_groups = "topk_group",
                         .renormalise = settings.spelling("moe_renormalize", "norm_topk_prob"),
                         .scale = "routed_scaling_factor",
                         .score = "moe_router_activation_func"};
  const std::vector<bool> is_sparse = read_sparse_layers(settings, kimi.layers);
  for (std::size_t i = 0; i < kimi.layers; ++i) {
    if (!is_sparse[i]) continue;
    if (pruned[i] < 1 || pruned[i] > static_cast<std::int64_t>(experts))
      settings.config().refuse("expert_counts",
                               "must be from 1 to 'num_experts' in each layer that has experts");
    const auto count = static_cast<std::size_t>(pruned[i]);
    kimi.expert_counts[i] = count;
    settings.check_exportable(count == experts, "expert_counts");
    kimi.routing = read_routing(settings, keys, count, {});
  }
  kimi.routing.renormalise = kimi.routing.renormalise && kimi.routing.top_k > 1;
}

}  // namespace

KimiConfig KimiConfig::read(const Settings& settings, const std::string& architecture) {
  const bool gguf_k3 = settings.is_gguf() && architecture == "kimi-k3";
  for (const char* key : {"expert_latent_length", "attn_res.block_size", "activation.situ_beta",
                          "activation.situ_linear_beta"}) {
    if (gguf_k3) settings.require({"", key});
  }
  KimiConfig kimi;
  static_cast<DecoderConfig&>(kimi) = DecoderConfig::read(settings);
  kimi.residual_block = settings.size({"attn_res_block_size", "attn_res.block_size"}, 0);
  kimi.activation = read_activation(settings, gguf_k3);
  kimi.layer_is_delta = read_delta_layers(settings, kimi.layers);
  read_delta(settings, gguf_k3, kimi);
  read_latent(settings, gguf_k3, kimi);
  read_feed_forward(settings, gguf_k3, kimi);

  // GGUF has one count of heads, and one architecture with all of K3's features and one with none.
  settings.check_exportable(kimi.delta.heads == kimi.latent.heads, "num_attention_heads");
  for (const bool feature : {kimi.activation.gate_cap != 0, kimi.decay_bound != 0, kimi.full_rank_gate,
                             kimi.gated_attention, kimi.expert_latent != 0, kimi.expert_norm}) {
    settings.check_exportable(feature == kimi.is_k3(), "attn_res_block_size");
  }
  return kimi;
}

}  // namespace sluice
