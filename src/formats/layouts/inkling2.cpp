// The layouts of Inkling 2 and of its looped form. In each row, the publisher's name comes before mlx-vlm's.
#include <algorithm>
#include <numeric>

#include "formats/layouts.h"
#include "formats/model_config.h"
#include "formats/tensor_scope.h"
#include "formats/transforms.h"

#include <nlohmann/json.hpp>

namespace sluice {
namespace {

FloatTensor as_transposed(const TensorScope& scope, const TensorRequest& request) {
  FloatTensor tensor = as_stored(scope, {request.name, {request.shape[1], request.shape[0]}});
  tensor.values = transposed(tensor.values);
  return tensor;
}

// Folders have a dynamic convolution's static taps as rows, and the current token's first.
FloatTensor as_reversed_columns(const TensorScope& scope, const TensorRequest& request) {
  FloatTensor tensor = as_transposed(scope, request);
  std::vector<std::size_t> order(tensor.values.cols);
  std::iota(order.rbegin(), order.rend(), 0);
  tensor.values = with_column_order(tensor.values, std::move(order));
  return tensor;
}

// The name of a layer's tensor, taken apart.
struct LayerPath {
  explicit LayerPath(const std::string& name) {
    constexpr std::string_view kLayers = "layers.";
    const std::size_t at = name.rfind(kLayers);
    decoder = name.substr(0, at);
    index = std::stoul(name.substr(at + kLayers.size()));
  }

  std::string decoder;
  std::size_t index;
};

// The publisher lists the queries of attention residuals outside the layers. Attention's start at layer 1.
template <bool kIsAttention>
FloatTensor residual_query(const TensorScope& scope, const TensorRequest& request) {
  if (scope.checkpoint().has(request.name)) return as_stored(scope, request);
  const LayerPath layer(request.name);
  return as_stored(scope,
                   {kIsAttention ? fmt::format("{}attn_res.attn_queries.{}", layer.decoder, layer.index - 1)
                                 : fmt::format("{}attn_res.mlp_queries.{}", layer.decoder, layer.index),
                    request.shape});
}

// A looped layer's four message queries are for its queries, keys, values and MLP. The publisher has the
// outer two of all layers in one tensor, and the inner two in another. mlx-vlm joins those.
FloatTensor message_queries(const TensorScope& scope, const TensorRequest& request) {
  const LayerPath layer(request.name);
  const std::size_t first = scope.config().size("loop_layer_index_start");
  const std::size_t layers = scope.config().size("loop_layer_index_end") - first;
  const std::size_t hidden = request.shape.back();
  const auto own_part = [&](const char* name, const Shape& shape) {
    return scope.checkpoint().tensor(layer.decoder + name, shape).part(layer.index - first, layers);
  };
  StoredMatrix stored;
  if (scope.checkpoint().has(layer.decoder + "message_queries")) {
    stored = own_part("message_queries", {layers, 4, hidden});
  } else {
    const StoredMatrix outer = own_part("middle_cycle_cross_pass_queries", {2 * layers, hidden});
    stored = stacked(std::array{outer.slice(0, 1),
                                own_part("middle_cycle_cross_pass_kv_queries", {2 * layers, hidden}),
                                outer.slice(1, 1)});
  }
  return {computed_floats(4, hidden, [stored] { return stored.read_floats(); }), {stored}};
}

void inkling2_config_from_hf(ModelConfig& config) {
  const Config& file = config.file();
  // Libraries disagree on what the absence of these means.
  for (const char* key : {"log_scaling_alpha", "final_logit_softcapping"}) config.require(key);
  if (file.has("layer_types")) {
    config.derive("publishers_layer_types", file.json().at("layer_types"), "layer_types");
    config.derive_layer_types(config.layers_of_type("publishers_layer_types", "hybrid", "hybrid_sliding", {}),
                              "sliding_attention", "layer_types");
  } else if (file.has("local_layer_ids")) {
    std::vector<bool> is_full(config.count("num_hidden_layers"), true);
    for (const std::int64_t index : file.get<std::vector<std::int64_t>>("local_layer_ids")) {
      if (index < 0 || std::cmp_greater_equal(index, is_full.size()))
        file.refuse("local_layer_ids", "names a layer that the model does not have");
      is_full[index] = false;
    }
    config.derive_layer_types(is_full, "sliding_attention", "local_layer_ids");
  }
}

// GGUF lists the heads by layer. All layers of one kind must have the same number.
void derive_heads(ModelConfig& config, const std::vector<bool>& is_full, const char* key,
                  const std::string& name) {
  const Config& file = config.file();
  auto heads = file.get<std::vector<std::int64_t>>(key);
  if (heads.size() == 1) heads.resize(is_full.size(), heads.front());
  if (heads.empty() || heads.size() != is_full.size()) file.refuse(key, "must have one entry for each layer");
  for (const bool kind : {false, true}) {
    const std::size_t first = std::ranges::find(is_full, kind) - is_full.begin();
    for (std::size_t i = first; i < heads.size(); ++i) {
      if (is_full[i] == kind && heads[i] != heads[first])
        file.refuse(key, "must be the same in all layers of one kind");
    }
    config.derive(kind ? name : "swa_" + name, heads[first % heads.size()], key);
  }
}

void inkling2_config_from_gguf(ModelConfig& config) {
  constexpr const char* kPattern = "attention.sliding_window_pattern";
  const Config& file = config.file();
  const auto slides = file.get<std::vector<std::int64_t>>(kPattern);
  std::vector<bool> is_full(slides.begin(), slides.end());
  is_full.flip();
  config.derive_layer_types(is_full, "sliding_attention", kPattern);
  derive_heads(config, is_full, "attention.head_count", "num_attention_heads");
  derive_heads(config, is_full, "attention.head_count_kv", "num_key_value_heads");
  if (file.size("rope.dimension_count", 0) != 0) file.refuse("rope.dimension_count", "must be 0");
  if (file.size("attention.value_length_swa", config.size("swa_head_dim")) != config.size("swa_head_dim"))
    file.refuse("attention.value_length_swa", "must equal 'attention.key_length_swa'");
}

void inkling2_config_to_gguf(const ModelConfig& config, GgufKeys& keys) {
  const auto is_full = config.as_read<std::vector<bool>>("layer_types");
  const auto by_layer = [&](std::uint32_t if_full, std::uint32_t if_sliding) {
    std::vector<std::int32_t> values;
    values.reserve(is_full.size());
    for (const bool each : is_full) values.push_back(static_cast<std::int32_t>(each ? if_full : if_sliding));
    return values;
  };
  const auto size = [&](const char* key) { return config.gguf_size(key); };
  keys["attention.sliding_window_pattern"] = by_layer(0, 1);
  keys["attention.head_count"] = by_layer(size("num_attention_heads"), size("swa_num_attention_heads"));
  keys["attention.head_count_kv"] = by_layer(size("num_key_value_heads"), size("swa_num_key_value_heads"));
  keys["attention.value_length_swa"] = size("swa_head_dim");
  keys["rope.dimension_count"] = 0U;
  keys.emplace("attention.log_scale_alpha", 0.0F);
}

std::vector<KeyRow> inkling2_keys() {
  return {
      {"max_position_embeddings", "context_length", {"model_max_length", "max_position_embeddings"}},
      {"unpadded_vocab_size", "vocab_size_unpadded"},
      {"swa_head_dim", "attention.key_length_swa"},
      {"sliding_window", "attention.sliding_window", {"sliding_window_size", "sliding_window"}},
      {"d_rel", "attention.relative_length"},
      {"rel_extent", "attention.relative_extent"},
      {"qk_l2_clip_threshold", "attention.qk_clip"},
      {"rel_l2_clip_threshold", "attention.relative_clip"},
      {"log_scaling_n_floor", "attention.log_scale_floor"},
      {"log_scaling_alpha", "attention.log_scale_alpha"},
      {"conv_kernel_size", "shortconv.l_cache", {"sconv_kernel_size", "conv_kernel_size"}},
      {"attn_res_block_size", "attn_res.block_size", {"n_layers_per_attn_res_block"}},
      {"num_experts", "expert_count", {"n_routed_experts", "num_local_experts"}},
      {"moe_intermediate_size", "expert_feed_forward_length", {"intermediate_size", "moe_intermediate_size"}},
      {"routed_scaling_factor", "expert_weights_scale", {"route_scale", "routed_scaling_factor"}},
      {"scoring_func", ""},
      {"mlp_gate_softcap", "activation.situ_beta"},
      {"mlp_up_softcap", "activation.situ_linear_beta"},
      {"final_logit_softcapping", "final_logit_softcapping"},
      {"loop_layer_index_start", "loop.start", {"loop_config.core_start", "loop_layer_index_start"}},
      {"loop_layer_index_end", "loop.end", {"loop_config.core_end", "loop_layer_index_end"}},
      {"loop_num_passes", "loop.count", {"loop_config.num_passes", "loop_num_passes"}},
      {"loop_gate_rank", "loop.gate_rank", {"loop_config.gate_rank", "loop_gate_rank"}},
      {"is_varloop", "loop.varying", {"loop_config.is_varloop"}}};
}

std::vector<TensorRow> attention_tensors() {
  constexpr Transform kStaticTaps = {as_reversed_columns};
  return {
      {"self_attn.q_proj", {"attn_q"}, {"attn.wq_du", "self_attn.q_proj"}},
      {"self_attn.k_proj", {"attn_k"}, {"attn.wk_dv", "self_attn.k_proj"}},
      {"self_attn.v_proj", {"attn_v"}, {"attn.wv_dv", "self_attn.v_proj"}},
      {"self_attn.r_proj", {"attn_rel"}, {"attn.wr_du", "self_attn.r_proj"}},
      {"self_attn.o_proj", {"attn_output"}, {"attn.wo_ud", "self_attn.o_proj"}},
      {"self_attn.gate_proj", {"attn_gate"}, {"attn.gate_attn", "self_attn.gate_proj"}},
      {"self_attn.sink_proj", {"attn_sink_proj"}, {"attn.attn_sink_proj", "self_attn.sink_proj"}},
      {"self_attn.q_scale", {"attn_q_clip.weight"}, {"attn.q_l2_clip.scale", "self_attn.q_scale"}},
      {"self_attn.rel_scale", {"attn_rel_clip.weight"}, {"attn.rel_l2_clip.scale", "self_attn.rel_scale"}},
      {"self_attn.rel_proj",
       {"attn_rel_bias.weight"},
       {"attn.rel_logits_proj.proj", "self_attn.rel_proj"},
       {as_transposed}},
      {"self_attn.k_sconv", {"attn_k_conv"}, {"attn.k_sconv", "self_attn.k_sconv.conv"}},
      {"self_attn.v_sconv", {"attn_v_conv"}, {"attn.v_sconv", "self_attn.v_sconv.conv"}},
      {"self_attn.k_sconv.static_weight",
       {"attn_k_conv.weight"},
       {"attn.k_sconv.static_w", "self_attn.k_sconv.static_weight"},
       kStaticTaps},
      {"self_attn.v_sconv.static_weight",
       {"attn_v_conv.weight"},
       {"attn.v_sconv.static_w", "self_attn.v_sconv.static_weight"},
       kStaticTaps},
      {"self_attn.k_sconv.weight_proj",
       {"attn_k_conv_proj"},
       {"attn.k_sconv.weight_proj", "self_attn.k_sconv.weight_proj"}},
      {"self_attn.v_sconv.weight_proj",
       {"attn_v_conv_proj"},
       {"attn.v_sconv.weight_proj", "self_attn.v_sconv.weight_proj"}}};
}

std::vector<TensorRow> other_tensors() {
  return {{"embed_tokens", {"token_embd"}, {"embed", "embed_tokens"}},
          {"embed_norm", {"token_embd_norm"}},
          {"lm_head", {"output"}, {"model.llm.unembed", "lm_head"}},
          {"final_input.query", {"output_res_query.weight"}, {"attn_res.output_query", "final_input.query"}},
          {"attention_input.query", {"attn_res_query.weight"}, {}, {residual_query<true>}},
          {"mlp_input.query", {"ffn_res_query.weight"}, {}, {residual_query<false>}},
          {"input_layernorm", {"attn_norm"}, {"attn_norm", "input_layernorm"}},
          {"q_input_layernorm", {"attn_q_inp_norm"}, {"q_input_norm", "q_input_layernorm"}},
          {"k_input_layernorm", {"attn_k_inp_norm"}, {"k_input_norm", "k_input_layernorm"}},
          {"v_input_layernorm", {"attn_v_inp_norm"}, {"v_input_norm", "v_input_layernorm"}},
          {"post_attention_layernorm", {"ffn_norm"}, {"mlp_norm", "post_attention_layernorm"}},
          {"post_attention_convolution", {"attn_post_conv"}, {"attn_sconv", "attn_sconv.conv"}},
          {"post_mlp_convolution", {"ffn_post_conv"}, {"mlp_sconv", "mlp_sconv.conv"}},
          {"mlp.gate", {"ffn_gate_inp"}, {"mlp.gate", "mlp.gate_weight"}},
          {"mlp.gate.e_score_correction_bias",
           {"exp_probs_b.bias"},
           {"mlp.gate.bias", "mlp.e_score_correction_bias"}},
          {"message_input.query", {"loop_msg_query.weight"}, {}, {message_queries}},
          {"q_message_gate.down_proj", {"loop_q_ctrl_down"}, {"controllers.attn.down_weight"}},
          {"q_message_gate.forget_gate_proj", {"loop_q_ctrl_forget"}, {"controllers.attn.forget_weight"}},
          {"q_message_gate.message_gate_proj", {"loop_q_ctrl_gain"}, {"controllers.attn.gain_weight"}},
          {"k_message_gate.down_proj", {"loop_k_ctrl_down"}, {"controllers.k.down_weight"}},
          {"k_message_gate.forget_gate_proj", {"loop_k_ctrl_forget"}, {"controllers.k.forget_weight"}},
          {"k_message_gate.message_gate_proj", {"loop_k_ctrl_gain"}, {"controllers.k.gain_weight"}},
          {"v_message_gate.down_proj", {"loop_v_ctrl_down"}, {"controllers.v.down_weight"}},
          {"v_message_gate.forget_gate_proj", {"loop_v_ctrl_forget"}, {"controllers.v.forget_weight"}},
          {"v_message_gate.message_gate_proj", {"loop_v_ctrl_gain"}, {"controllers.v.gain_weight"}},
          {"mlp_message_gate.down_proj", {"loop_ffn_ctrl_down"}, {"controllers.mlp.down_weight"}},
          {"mlp_message_gate.forget_gate_proj", {"loop_ffn_ctrl_forget"}, {"controllers.mlp.forget_weight"}},
          {"mlp_message_gate.message_gate_proj", {"loop_ffn_ctrl_gain"}, {"controllers.mlp.gain_weight"}}};
}

}  // namespace

FileLayout inkling2_layout() {
  FileLayout layout = {.model_type = "inkling2",
                       .architecture = "inkling2",
                       .keys = inkling2_keys(),
                       .tensors = attention_tensors(),
                       .exports_fused_experts = true,
                       .config_from_hf = inkling2_config_from_hf,
                       .config_from_gguf = inkling2_config_from_gguf,
                       .config_to_gguf = inkling2_config_to_gguf};
  std::ranges::move(other_tensors(), std::back_inserter(layout.tensors));
  return layout;
}

FileLayout inkling2_loop_layout() {
  FileLayout layout = inkling2_layout();
  layout.model_type = layout.architecture = "inkling2_loop";
  return layout;
}

}  // namespace sluice
