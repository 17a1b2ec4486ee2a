// Kimi Linear: Kimi Delta Attention (KDA) in most layers, MLA without RoPE in the others, and sigmoid-routed
// experts. Kimi K3 adds attention residuals, latent experts, output gates and the SiTU activation.
#include "layers/delta_attention.h"
#include "layers/mla.h"
#include "models/attention.h"
#include "models/compose.h"

namespace sluice {
namespace {

std::unique_ptr<Sublayer> read_kda(const WeightScope& layer, const ModelConfig& config, StateLayout& state) {
  const std::size_t heads = config.count("linear_num_heads");
  const std::size_t dim = config.count("linear_head_dim", DeltaShape::kDimUnit);
  const DeltaShape shape{heads, heads, dim, dim, config.count("linear_conv_kernel_dim")};
  const WeightScope scope = layer.within("linear_attn.");
  const std::size_t hidden = scope.hidden_size();
  const std::size_t width = shape.value_width();
  const auto for_qkv = [&](const std::string& suffix, std::size_t cols) -> std::vector<TensorRequest> {
    return {{"q" + suffix, {width, cols}}, {"k" + suffix, {width, cols}}, {"v" + suffix, {width, cols}}};
  };
  const std::vector<MatrixStack> projections = scope.tensors().matrices(for_qkv("_proj", hidden));
  const std::vector<FloatTensor> convs = scope.tensors().float_matrices(for_qkv("_conv1d", shape.conv_size));
  const auto input = [&](std::size_t i) -> DeltaAttention::Input {
    return {scope.add(projections[i].front()),
            scope.add(FloatTensor{transposed(convs[i].values), convs[i].sources})};
  };
  const auto low_rank = [&](const std::string& name) -> LowRankProjection {
    return {scope.matrix(name + "_a_proj", dim, hidden), scope.matrix(name + "_b_proj", width, dim)};
  };
  const DeltaAttention::Weights weights{
      .query = input(0),
      .key = input(1),
      .value = input(2),
      .decay = low_rank("f"),
      .decay_bias = scope.parameter("dt_bias", width),
      .decay_rate = scope.parameter("A", heads),
      .decay_bound = config.signed_or_zero("gate_lower_bound", -1),
      .beta = scope.matrix("b_proj", heads, hidden),
      .output_gate = config.flag("use_full_rank_gate", false)
                         ? LowRankProjection{scope.matrix("g_proj", width, hidden)}
                         : low_rank("g"),
      .output_norm = scope.norm("o_norm", dim),
      .output = scope.matrix("o_proj", hidden, width)};
  return std::make_unique<DeltaAttention>(shape, weights, state);
}

MlaShape read_mla_shape(const ModelConfig& config) {
  config.require_flag("mla_use_nope", true);
  const std::size_t heads = config.count("num_attention_heads", 1, 32);
  if (config.size("num_key_value_heads", heads) != heads)
    config.refuse("num_key_value_heads", "must equal 'num_attention_heads'");
  return {.heads = heads,
          .kv_lora_rank = config.count("kv_lora_rank", AttentionShape::kDimUnit),
          .qk_nope_head_dim = config.size("qk_nope_head_dim"),
          .qk_rope_head_dim = config.count("qk_rope_head_dim", AttentionShape::kDimUnit),
          .v_head_dim = config.size("v_head_dim")};
}

std::unique_ptr<Sublayer> read_mla(const WeightScope& layer, const ModelConfig& config, StateLayout& state) {
  constexpr float kLatentNormEpsilon = 1e-6F;  // Moonshot's code fixes this, whatever rms_norm_eps is
  const MlaShape shape = read_mla_shape(config);
  const WeightScope scope = layer.within("self_attn.");
  const std::size_t hidden = scope.hidden_size();
  const std::size_t queries = shape.heads * shape.query_dim();
  const std::size_t values = shape.heads * shape.v_head_dim;
  Mla::Weights weights;
  if (const std::size_t rank = config.size("q_lora_rank", 0); rank == 0) {
    weights.q_proj = {scope.matrix("q_proj", queries, hidden)};
  } else {
    weights.q_proj = {scope.matrix("q_a_proj", rank, hidden), scope.matrix("q_b_proj", queries, rank)};
    weights.q_a_norm = scope.norm("q_a_layernorm", rank, kLatentNormEpsilon);
  }
  weights.kv_a_proj = scope.matrix("kv_a_proj_with_mqa", shape.cached_dim(), hidden);
  const FloatTensor kv_a_norm = scope.tensors().norm_weight({"kv_a_layernorm", {shape.kv_lora_rank}});
  weights.kv_a_norm = scope.norm(kv_a_norm, kLatentNormEpsilon);
  weights.key_scales = scope.key_scales(key_scales_from_norm(kv_a_norm, shape.cached_dim(), {}));
  const std::vector<MatrixStack> kv_b =
      scope.tensors().matrices({{"k_b_proj", {shape.heads, shape.kv_lora_rank, shape.qk_nope_head_dim}},
                                {"v_b_proj", {shape.heads, shape.v_head_dim, shape.kv_lora_rank}}});
  for (const StoredMatrix& head : kv_b[0]) weights.k_b_proj.push_back(scope.add(head));
  for (const StoredMatrix& head : kv_b[1]) weights.v_b_proj.push_back(scope.add(head));
  if (config.flag("mla_use_output_gate", false)) weights.gate_proj = scope.matrix("g_proj", values, hidden);
  weights.o_proj = scope.matrix("o_proj", hidden, values);
  return std::make_unique<Mla>(shape, std::move(weights), state);
}

// The number of experts in each layer, which is 0 in a dense one. Pruned builds differ from layer to layer.
std::vector<std::int64_t> read_expert_counts(const ModelConfig& config, std::size_t layers) {
  const auto experts = static_cast<std::int64_t>(config.count("num_experts", 1, 0));
  if (experts == 0) return std::vector<std::int64_t>(layers);
  const std::size_t first = config.size("first_k_dense_replace", 0);
  const std::size_t period = config.size("moe_layer_freq", 1);
  const std::vector<bool> is_sparse =
      config.layers_of_type("mlp_layer_types", "sparse", "dense",
                            [&](std::size_t index) { return index >= first && index % period == 0; });
  std::vector<std::int64_t> counts = config.integers("expert_counts", std::vector(layers, experts));
  if (counts.size() != layers) config.refuse("expert_counts", "must have one entry for each layer");
  for (std::size_t i = 0; i < layers; ++i) {
    if (is_sparse[i] && (counts[i] < 1 || counts[i] > experts))
      config.refuse("expert_counts", "must be from 1 to 'num_experts' in each layer that has experts");
    if (!is_sparse[i]) counts[i] = 0;
  }
  return counts;
}

std::unique_ptr<Sublayer> read_kimi_mlp(const WeightScope& layer, const ModelConfig& config,
                                        std::size_t experts) {
  Activation activation;
  if (config.choice("hidden_act", {"silu", "situ"}) == "situ")
    activation = {config.positive("activation_situ_beta", 1),
                  config.signed_or_zero("activation_situ_linear_beta", 1)};
  const std::size_t intermediate_size = config.size("intermediate_size", 11008);
  if (experts == 0) return read_dense_mlp(layer, intermediate_size, activation);
  MoeConfig moe = read_moe_config(config, experts, {});
  moe.routing.renormalize = moe.routing.renormalize && moe.routing.top_k > 1;
  moe.activation = activation;
  moe.has_selection_bias = true;
  moe.shared_intermediate_size = config.size("num_shared_experts", 0) * moe.intermediate_size;
  moe.latent_size = config.size("routed_expert_hidden_size", 0);
  moe.has_latent_norm = config.flag("latent_moe_use_norm", false);
  return read_moe(layer, moe);
}

}  // namespace

void compose_kimi(const ModelSource& source, Model& model) {
  const ModelConfig& config = source.config();
  const DecoderBuilder decoder(source, model,
                               {.max_position_embeddings = config.size("model_max_length", 1048576)});
  const std::vector<bool> is_mla = decoder.full_attention_layers("linear_attention", 1);
  const std::vector<std::int64_t> experts = read_expert_counts(config, decoder.layers());
  const std::size_t block_size = config.size("attn_res_block_size", 0);
  const auto residual_query = [&](const WeightScope& scope, const std::string& name) {
    return block_size != 0 ? scope.parameter(name, decoder.hidden_size()) : nullptr;
  };

  for (std::size_t index = 0; index < decoder.layers(); ++index) {
    const WeightScope layer = decoder.layer(index);
    model.add({.input = {layer.norm("input_layernorm"), residual_query(layer, "self_attention_res")},
               .sublayer = (is_mla[index] ? read_mla : read_kda)(layer, config, model.state),
               .starts_residual_block = block_size != 0 && index % block_size == 0});
    model.add({{layer.norm("post_attention_layernorm"), residual_query(layer, "mlp_res")},
               read_kimi_mlp(layer, config, experts[index])});
  }
  model.output.attention_query = residual_query(decoder.scope(source.decoder()), "output_attn_res");
}

}  // namespace sluice
