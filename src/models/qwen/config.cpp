#include "models/qwen/config.h"

#include <fmt/format.h>

#include <algorithm>

#include "models/attention.h"

namespace sluice {
namespace {

std::vector<bool> read_full_layers(const Settings& settings, std::size_t layers) {
  const std::string list_key = "attention.recurrent_layers";
  if (const auto recurrent = settings.config().find<std::vector<std::int64_t>>(list_key)) {
    if (recurrent->size() < layers) settings.config().refuse(list_key, "must have one entry for each layer");
    std::vector<bool> is_full(recurrent->begin(), recurrent->begin() + static_cast<std::ptrdiff_t>(layers));
    is_full.flip();
    return is_full;
  }
  const Name period_name{"full_attention_interval", "full_attention_interval"};
  std::vector<bool> is_full =
      read_full_attention_layers(settings, layers, "linear_attention", settings.size(period_name, 4));
  const std::size_t period = std::find(is_full.begin(), is_full.end(), true) - is_full.begin() + 1;
  for (std::size_t i = 0; i < layers; ++i)
    settings.check_exportable(is_full[i] == ((i + 1) % period == 0), "layer_types");
  settings.record_size(period_name.gguf, period);
  return is_full;
}

DeltaShape read_delta_shape(const Settings& settings) {
  const Name heads{"linear_num_value_heads", "ssm.time_step_rank"};
  const Name width{"", "ssm.inner_size"};
  DeltaShape shape{.heads = settings.count(heads),
                   .key_heads = settings.size({"linear_num_key_heads", "ssm.group_count"}),
                   .key_dim = settings.count({"linear_key_head_dim", "ssm.state_size"}, DeltaShape::kDimUnit),
                   .taps = settings.count({"linear_conv_kernel_dim", "ssm.conv_kernel"})};
  if (shape.heads % shape.key_heads != 0)
    settings.refuse(heads, fmt::format("must be a multiple of the {} key heads", shape.key_heads));
  shape.value_dim = settings.is_gguf() ? settings.size(width) / shape.heads
                                       : settings.count({"linear_value_head_dim", ""}, DeltaShape::kDimUnit);
  if (settings.is_gguf() && (settings.size(width) % (shape.heads * DeltaShape::kDimUnit) != 0 ||
                             shape.value_dim > Settings::kMostParts))
    settings.refuse(width, fmt::format("must give each head a multiple of {}, up to {}", DeltaShape::kDimUnit,
                                       Settings::kMostParts));
  settings.record_size(width.gguf, shape.value_width());
  return shape;
}

void read_feed_forward(const Settings& settings, QwenConfig& qwen) {
  const Config& config = settings.config();
  const std::size_t experts = config.size(settings.key({"num_experts", "expert_count"}), 0);
  auto dense_only = config.get<std::vector<std::int64_t>>("mlp_only_layers", {});
  std::ranges::sort(dense_only);
  const std::size_t step = config.size("decoder_sparse_step", 1);
  for (std::size_t i = 0; i < qwen.layers; ++i) {
    qwen.layer_is_dense.push_back(experts == 0 || (i + 1) % step != 0 ||
                                  std::ranges::binary_search(dense_only, static_cast<std::int64_t>(i)));
  }
  const bool any_dense =
      std::find(qwen.layer_is_dense.begin(), qwen.layer_is_dense.end(), true) != qwen.layer_is_dense.end();
  if (any_dense) qwen.dense_inner = settings.size({"intermediate_size", "feed_forward_length"});
  if (experts == 0) return;

  settings.check_exportable(!any_dense, "mlp_only_layers");
  qwen.experts = {settings.count({"num_experts", "expert_count"}), qwen.hidden,
                  settings.size({"moe_intermediate_size", "expert_feed_forward_length"})};
  qwen.shared_inner = settings.size({"shared_expert_intermediate_size", "expert_shared_feed_forward_length"});
  qwen.routing =
      read_routing(settings, {"num_experts_per_tok", "", "", qwen.is_next ? "norm_topk_prob" : "", "", ""},
                   experts, {.score = Routing::Score::kSoftmax});
  settings.check_exportable(qwen.routing.renormalise, "norm_topk_prob");
}

}  // namespace

QwenConfig QwenConfig::read(const Settings& settings, const std::string& architecture) {
  QwenConfig qwen;
  static_cast<DecoderConfig&>(qwen) = DecoderConfig::read(settings);
  qwen.is_next = architecture == "qwen3next";
  qwen.draft_layers = settings.config().size("nextn_predict_layers", 0);
  if (qwen.draft_layers >= qwen.layers)
    settings.config().refuse("nextn_predict_layers", "must be less than 'block_count'");
  qwen.layers -= qwen.draft_layers;
  qwen.layer_is_full = read_full_layers(settings, qwen.layers);

  settings.choice("hidden_act", {"silu"});
  settings.require_flag({"attn_output_gate", ""}, true);
  qwen.attention = read_attention_shape(settings, 256);
  qwen.delta = read_delta_shape(settings);
  qwen.delta.tiled = settings.is_gguf() && !qwen.is_next && settings.flag({"", "ssm.v_head_reordered"}, true);
  if (settings.choice("output_gate_type", {"silu", "swish", "sigmoid"}) == 2)
    qwen.delta_gate = DeltaRule::Gate::kSigmoid;
  settings.check_exportable(qwen.delta_gate == DeltaRule::Gate::kSilu, "output_gate_type");
  read_feed_forward(settings, qwen);
  return qwen;
}

}  // namespace sluice
