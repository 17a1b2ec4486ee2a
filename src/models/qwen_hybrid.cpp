#include "models/qwen_hybrid.h"

#include "layers/delta_attention.h"

namespace sluice {
namespace {

GqaConfig read_gated_attention_config(const ModelConfig& config, const DecoderBuilder& decoder) {
  config.require_flag("attention_bias", false);
  config.require_flag("attn_output_gate", true);
  const AttentionShape shape = read_attention_shape(config, 256);
  return {.shape = shape,
          .rope = decoder.rope(shape.key_dim, {.partial_rotary_factor = 0.25F, .is_mrope = true}),
          .has_qk_norm = true,
          .output_gate = GqaConfig::Gate::kInQueries};
}

DeltaRuleArgs::Gate read_delta_gate(const ModelConfig& config) {
  config.choice("hidden_act", {"silu"});
  return config.choice("output_gate_type", {"silu", "swish", "sigmoid"}) == "sigmoid"
             ? DeltaRuleArgs::Gate::kSigmoid
             : DeltaRuleArgs::Gate::kSilu;
}

DeltaShape read_gated_delta_net_shape(const ModelConfig& config) {
  const DeltaShape shape{.heads = config.count("linear_num_value_heads"),
                         .key_heads = config.size("linear_num_key_heads"),
                         .key_dim = config.count("linear_key_head_dim", DeltaShape::kDimUnit),
                         .value_dim = config.count("linear_value_head_dim", DeltaShape::kDimUnit),
                         .conv_size = config.count("linear_conv_kernel_dim"),
                         .tiled = config.flag("linear_value_heads_tiled", false)};
  if (shape.heads % shape.key_heads != 0)
    config.refuse("linear_num_value_heads",
                  fmt::format("must be a multiple of the {} key heads", shape.key_heads));
  return shape;
}

std::unique_ptr<Sublayer> read_gated_delta_net(const WeightScope& layer, const DeltaShape& shape,
                                               DeltaRuleArgs::Gate gate, StateLayout& state) {
  const WeightScope scope = layer.within("linear_attn.");
  const std::size_t hidden = scope.hidden_size();
  const std::size_t qkv_rows = 2 * shape.key_width() + shape.value_width();
  const std::vector<MatrixStack> qkv_z = scope.tensors().matrices(
      {{"in_proj_qkv", {qkv_rows, hidden}}, {"in_proj_z", {shape.value_width(), hidden}}});
  const std::vector<MatrixStack> b_a =
      scope.tensors().matrices({{"in_proj_b", {shape.heads, hidden}}, {"in_proj_a", {shape.heads, hidden}}});
  const FloatTensor conv = scope.tensors().float_matrices({{"conv1d", {qkv_rows, shape.conv_size}}}).front();
  const auto input = [&](std::size_t first, std::size_t rows) -> DeltaAttention::Input {
    return {scope.add(qkv_z[0].front().slice(first, rows)),
            scope.add(FloatTensor{transposed(conv.values.slice(first, rows)),
                                  {conv.sources.front().slice(first, rows)}})};
  };
  const DeltaAttention::Weights weights{.query = input(0, shape.key_width()),
                                        .key = input(shape.key_width(), shape.key_width()),
                                        .value = input(2 * shape.key_width(), shape.value_width()),
                                        .decay = {scope.add(b_a[1].front())},
                                        .decay_bias = scope.parameter("dt_bias", shape.heads),
                                        .decay_rate = scope.parameter("A", shape.heads),
                                        .beta = scope.add(b_a[0].front()),
                                        .output_gate = {scope.add(qkv_z[1].front())},
                                        .gate = gate,
                                        .output_norm = scope.norm("norm", shape.value_dim),
                                        .output = scope.matrix("out_proj", hidden, shape.value_width())};
  return std::make_unique<DeltaAttention>(shape, weights, state);
}

std::optional<MoeConfig> read_gated_moe_config(const ModelConfig& config) {
  if (!config.has("num_experts") || config.count("num_experts", 1, 0) == 0) return std::nullopt;
  MoeConfig moe = read_moe_config(config, config.count("num_experts"), {.score = Routing::Score::kSoftmax});
  moe.shared_intermediate_size = config.size("shared_expert_intermediate_size");
  moe.has_shared_gate = true;
  return moe;
}

}  // namespace

QwenHybridBuilder::QwenHybridBuilder(const ModelSource& source, const DecoderBuilder& decoder, Model& model)
    : source_(source),
      decoder_(decoder),
      model_(model),
      is_full_(decoder.full_attention_layers("linear_attention",
                                             source.config().size("full_attention_interval", 4))),
      attention_(read_gated_attention_config(source.config(), decoder)),
      delta_(read_gated_delta_net_shape(source.config())),
      delta_gate_(read_delta_gate(source.config())),
      moe_(read_gated_moe_config(source.config())),
      has_experts_(read_sparse_layers(source.config())) {
  model.has_mrope = true;
}

void QwenHybridBuilder::use_indexer() {
  attention_.shape.indexer = read_indexer_shape(source_.config(), attention_.rope);
  model_.indexer_group = attention_.shape.indexer.group;
}

std::unique_ptr<Sublayer> QwenHybridBuilder::read_mlp(const WeightScope& layer, bool may_have_experts) const {
  return moe_ && may_have_experts ? read_moe(layer, *moe_)
                                  : read_dense_mlp(layer, source_.config().size("intermediate_size"));
}

void QwenHybridBuilder::add_layer(std::size_t index, const ReadConnection& attention_input,
                                  const ReadConnection& mlp_input) const {
  const WeightScope layer = decoder_.layer(index);
  model_.add({attention_input(layer), is_full_[index]
                                          ? read_gqa(layer, attention_, model_.state)
                                          : read_gated_delta_net(layer, delta_, delta_gate_, model_.state)});
  model_.add({mlp_input(layer), read_mlp(layer, has_experts_[index])});
}

void QwenHybridBuilder::add_mtp_head(MtpParts parts) const {
  GqaConfig attention = attention_;
  attention.shape.skips_first = true;
  parts.attention = [&](const WeightScope& layer) { return read_gqa(layer, attention, model_.state); };
  parts.mlp = [&](const WeightScope& layer) { return read_mlp(layer, true); };
  decoder_.add_mtp_head(parts);
}

}  // namespace sluice
