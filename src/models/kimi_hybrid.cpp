#include "models/kimi_hybrid.h"

#include "layers/delta_attention.h"
#include "models/attention.h"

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
  const bool has_full_rank_gate = config.flag("use_full_rank_gate", false);
  std::vector<TensorRequest> requests = {{"f_a_proj", {dim, hidden}}, {"b_proj", {heads, hidden}}};
  if (!has_full_rank_gate) requests.push_back({"g_a_proj", {dim, hidden}});
  const std::vector<MatrixStack> narrow = scope.tensors().matrices(requests);
  const auto low_rank = [&](std::size_t first, const std::string& second) -> LowRankProjection {
    return {scope.add(narrow[first].front()), scope.matrix(second, width, dim)};
  };
  const DeltaAttention::Weights weights{
      .query = input(0),
      .key = input(1),
      .value = input(2),
      .decay = low_rank(0, "f_b_proj"),
      .decay_bias = scope.parameter("dt_bias", width),
      .decay_rate = scope.parameter("A", heads),
      .decay_bound = config.signed_or_zero("gate_lower_bound", -1),
      .beta = scope.add(narrow[1].front()),
      .output_gate = has_full_rank_gate ? LowRankProjection{scope.matrix("g_proj", width, hidden)}
                                        : low_rank(2, "g_b_proj"),
      .output_norm = scope.norm("o_norm", dim),
      .output = scope.matrix("o_proj", hidden, width)};
  return std::make_unique<DeltaAttention>(shape, weights, state);
}

LightningIndexer read_lightning_indexer(const WeightScope& scope, const ModelConfig& config,
                                        const MlaConfig& mla, StateLayout& state) {
  const IndexerShape& shape = mla.shape.indexer;
  const std::size_t hidden = scope.hidden_size();
  LightningIndexer::Weights weights{
      .q_proj = scope.matrix("wq_b", shape.heads * shape.dim, config.size("q_lora_rank")),
      .head_weights = scope.matrix("weights_proj", shape.heads, hidden),
      .k_proj = scope.matrix("wk", shape.dim, hidden),
      .k_norm = scope.norm("k_norm", shape.dim, config.positive("indexer_norm_eps", scope.rms_norm_eps())),
      .k_norm_bias = scope.add(scope.tensors().bias({"k_norm", {shape.dim}}))};
  if (mla.pools_keys) {
    weights.pool_gate = scope.matrix("index_kpool_compress_gate", shape.dim, hidden);
    weights.pool_bias = scope.parameter("index_kpool_compress_ape", shape.group, shape.dim);
  }
  return {mla.shape.absorbed(), weights, state};
}

}  // namespace

MlaConfig read_mla_config(const ModelConfig& config, float latent_norm_epsilon) {
  config.require_flag("mla_use_nope", true);
  const std::size_t heads = config.count("num_attention_heads", 1, 32);
  if (config.size("num_key_value_heads", heads) != heads)
    config.refuse("num_key_value_heads", "must equal 'num_attention_heads'");
  config.require("qk_rope_head_dim");
  return {{.heads = heads,
           .kv_lora_rank = config.count("kv_lora_rank", AttentionShape::kDimUnit),
           .qk_nope_head_dim = config.size("qk_nope_head_dim"),
           .qk_rope_head_dim = config.count("qk_rope_head_dim", AttentionShape::kDimUnit, 0),
           .v_head_dim = config.size("v_head_dim"),
           .indexer = config.has("indexer_budget") ? read_indexer_shape(config, {}) : IndexerShape()},
          latent_norm_epsilon};
}

std::unique_ptr<Mla> read_mla(const WeightScope& layer, const ModelConfig& config, const MlaConfig& mla,
                              bool has_indexer, StateLayout& state) {
  const MlaShape& shape = mla.shape;
  const WeightScope scope = layer.within("self_attn.");
  const std::size_t hidden = scope.hidden_size();
  const std::size_t queries = shape.heads * shape.query_dim();
  const std::size_t values = shape.heads * shape.v_head_dim;
  Mla::Weights weights;
  if (const std::size_t rank = config.size("q_lora_rank", 0); rank == 0) {
    weights.q_proj = {scope.matrix("q_proj", queries, hidden)};
    weights.kv_a_proj = scope.matrix("kv_a_proj_with_mqa", shape.cached_dim(), hidden);
  } else {
    const std::vector<MatrixStack> latents = scope.tensors().matrices(
        {{"q_a_proj", {rank, hidden}}, {"kv_a_proj_with_mqa", {shape.cached_dim(), hidden}}});
    weights.q_proj = {scope.add(latents[0].front()), scope.matrix("q_b_proj", queries, rank)};
    weights.q_a_norm = scope.norm("q_a_layernorm", rank, mla.latent_norm_epsilon);
    weights.kv_a_proj = scope.add(latents[1].front());
  }
  const FloatTensor kv_a_norm = scope.tensors().norm_weight({"kv_a_layernorm", {shape.kv_lora_rank}});
  weights.kv_a_norm = scope.norm(kv_a_norm, mla.latent_norm_epsilon);
  weights.key_scales = scope.key_scales(key_scales_from_norm(kv_a_norm, shape.cached_dim(), {}));
  const std::vector<MatrixStack> kv_b =
      scope.tensors().matrices({{"k_b_proj", {shape.heads, shape.kv_lora_rank, shape.qk_nope_head_dim}},
                                {"v_b_proj", {shape.heads, shape.v_head_dim, shape.kv_lora_rank}}});
  for (const StoredMatrix& head : kv_b[0]) weights.k_b_proj.push_back(scope.add(head));
  for (const StoredMatrix& head : kv_b[1]) weights.v_b_proj.push_back(scope.add(head));
  if (config.flag("mla_use_output_gate", false)) weights.gate_proj = scope.matrix("g_proj", values, hidden);
  weights.o_proj = scope.matrix("o_proj", hidden, values);
  if (has_indexer) weights.indexer = read_lightning_indexer(scope.within("indexer."), config, mla, state);
  return std::make_unique<Mla>(shape, std::move(weights), state);
}

KimiAttentionReader::KimiAttentionReader(const ModelConfig& config, const MlaConfig& mla,
                                         std::vector<bool> is_mla, Model& model)
    : config_(config), mla_(mla), is_mla_(std::move(is_mla)), has_indexer_(is_mla_.size()), model_(model) {
  if (mla.shape.indexer.heads == 0) return;
  has_indexer_ = config.layers_of_type("indexer_types", "full", "shared", [](std::size_t) { return true; });
  bool has_selection = false;
  for (std::size_t index = 0; index < is_mla_.size(); ++index) {
    if (!is_mla_[index]) continue;
    has_selection = has_selection || has_indexer_[index];
    if (!has_selection)
      config.refuse("indexer_types", "must give the first sparse layer an indexer of its own");
    if (!has_indexer_[index]) model.shared_selection = mla.shape.indexer.top_k;
  }
}

std::unique_ptr<Sublayer> KimiAttentionReader::read(const WeightScope& layer, std::size_t index) const {
  if (!is_mla_[index]) return read_kda(layer, config_, model_.state);
  return read_mla(layer, config_, mla_, has_indexer_[index], model_.state);
}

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

}  // namespace sluice
