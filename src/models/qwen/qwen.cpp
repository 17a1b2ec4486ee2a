#include "models/qwen/qwen.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "layers/delta_attention.h"
#include "layers/feed_forward.h"
#include "models/attention.h"
#include "models/qwen/config.h"
#include "models/rope.h"

namespace sluice {
namespace {

float negated_exp(float value) { return -std::exp(value); }

struct DeltaInputs {
  StoredMatrix streams;  // queries, then keys, then values
  StoredMatrix gate;
  StoredMatrix beta;
  StoredMatrix decay;
};

DeltaInputs delta_inputs(const QwenConfig& config, const Scope& scope) {
  const DeltaShape& shape = config.delta;
  const std::size_t stream_rows = 2 * shape.key_width() + shape.value_width();
  const std::size_t sharing = shape.heads / shape.key_heads;
  const auto declared = [&](const std::string& gguf_module, const StoredMatrix& matrix) {
    return scope.declare(gguf_module, {matrix.rows, matrix.cols}, matrix);
  };

  DeltaInputs inputs;
  if (const Name fused_name{"in_proj_qkvz", "ssm_in"}; scope.has_module(fused_name)) {
    const StoredMatrix fused = scope.stored(fused_name, {stream_rows + shape.value_width(), config.hidden});
    const auto rows = [&](std::size_t first, std::size_t count) {
      return rows_of_each(fused, shape.key_heads, first, count);
    };
    const std::size_t keys = shape.key_dim;
    const std::size_t values = sharing * shape.value_dim;
    inputs.streams =
        declared("attn_qkv", stacked(std::array{rows(0, keys), rows(keys, keys), rows(2 * keys, values)}));
    inputs.gate = declared("attn_gate", rows(2 * keys + values, values));
  } else {
    const std::vector<StoredMatrix> parts = scope.stored_parts(
        {"", "attn_qkv_gate"},
        {{{"in_proj_qkv", "attn_qkv"}, stream_rows}, {{"in_proj_z", "attn_gate"}, shape.value_width()}},
        config.hidden);
    inputs.streams = declared("attn_qkv", parts[0]);
    inputs.gate = declared("attn_gate", parts[1]);
  }
  if (config.is_next) {
    const StoredMatrix fused =
        declared("ssm_ba", scope.stored({"in_proj_ba", "ssm_ba"}, {2 * shape.heads, config.hidden}));
    inputs.beta = rows_of_each(fused, shape.key_heads, 0, sharing);
    inputs.decay = rows_of_each(fused, shape.key_heads, sharing, sharing);
  } else {
    const std::vector<StoredMatrix> parts = scope.stored_parts(
        {"", "ssm_beta_alpha"},
        {{{"in_proj_b", "ssm_beta"}, shape.heads}, {{"in_proj_a", "ssm_alpha"}, shape.heads}}, config.hidden);
    inputs.beta = declared("ssm_beta", parts[0]);
    inputs.decay = declared("ssm_alpha", parts[1]);
  }
  return inputs;
}

// A Qwen3.5 GGUF has its value heads in tiled order.
void export_tiled(const DeltaShape& shape, const Scope& scope) {
  if (scope.exported("ssm_a") == nullptr) return;
  std::vector<std::size_t> order(shape.heads);
  for (std::size_t i = 0; i < shape.heads; ++i)
    order[i] = i % shape.key_heads * (shape.heads / shape.key_heads) + i / shape.key_heads;
  for (const char* name : {"attn_qkv.weight", "ssm_conv1d.weight"}) {
    StoredMatrix& values = scope.exported(name)->values;
    const std::size_t keys = 2 * shape.key_width();
    values = stacked(
        std::array{values.slice(0, keys), with_row_order(values.slice(keys, shape.value_width()), order)});
  }
  for (const char* name : {"attn_gate.weight", "ssm_alpha.weight", "ssm_beta.weight"}) {
    StoredMatrix& values = scope.exported(name)->values;
    values = with_row_order(values, order);
  }
  for (const char* name : {"ssm_a", "ssm_dt.bias", "ssm_out.weight"}) {
    StoredMatrix& values = scope.exported(name)->values;
    values = with_column_order(values, order);
  }
}

std::unique_ptr<Sublayer> gated_delta_net(const QwenConfig& config, const Scope& scope, StateLayout& state) {
  const DeltaShape& shape = config.delta;
  const DeltaInputs inputs = delta_inputs(config, scope);
  const Shape taps_shape = {inputs.streams.rows, shape.taps};
  const StoredMatrix source = scope.stored({"conv1d", "ssm_conv1d"}, taps_shape);
  const StoredMatrix taps = scope.declare_floats("ssm_conv1d.weight", taps_shape, {source},
                                                 [source] { return source.read_floats(); });
  const auto stream = [&](std::size_t first, std::size_t count) -> DeltaAttention::Stream {
    return {scope.list(inputs.streams.slice(first, count)),
            scope.store().add_floats(transposed(taps.slice(first, count)))};
  };
  const bool bare_bias = scope.is_gguf() && scope.has_tensor({"", "ssm_dt"});  // as Ollama names it
  const DeltaAttention::Weights weights{
      .query = stream(0, shape.key_width()),
      .key = stream(shape.key_width(), shape.key_width()),
      .value = stream(2 * shape.key_width(), shape.value_width()),
      .decay = {scope.list(inputs.decay)},
      .decay_bias = scope.vector({"dt_bias", bare_bias ? "ssm_dt" : "ssm_dt.bias"}, shape.heads),
      .decay_rate = scope.vector({"A_log", "ssm_a"}, shape.heads, scope.is_gguf() ? nullptr : negated_exp),
      .beta = scope.list(inputs.beta),
      .output_gate = {scope.list(inputs.gate)},
      .gate = config.delta_gate,
      // This gain alone is never centred.
      .output_norm = {scope.vector({"norm.weight", "ssm_norm.weight"}, shape.value_dim), config.epsilon},
      .output = scope.matrix({"out_proj", "ssm_out"}, config.hidden, shape.value_width())};
  if (!config.is_next) export_tiled(shape, scope);
  return std::make_unique<DeltaAttention>(shape, weights, state);
}

std::unique_ptr<GroupedAttention> gated_attention(const QwenConfig& config, const Scope& scope,
                                                  const GroupedAttention::Rope& rope, StateLayout& state) {
  const AttentionShape& shape = config.attention;
  GroupedAttention::Weights weights = read_attention(scope, shape, config.hidden, /*gated_queries=*/true);
  weights.rope = rope;
  read_head_norms(scope, shape, config.epsilon, weights);
  return std::make_unique<GroupedAttention>(shape, weights, state);
}

std::unique_ptr<Sublayer> feed_forward(const QwenConfig& config, const Scope& scope, bool is_dense) {
  if (is_dense) return std::make_unique<DenseMlp>(scope.mlp(config.hidden, config.dense_inner));
  MixtureOfExperts::Weights weights;
  weights.router = scope.matrix({"gate", "ffn_gate_inp"}, config.experts.count, config.hidden);
  weights.experts = read_experts(scope, config.experts, config.routing.top_k);
  weights.shared = scope.within({"shared_expert.", ""}).mlp(config.hidden, config.shared_inner, "_shexp");
  weights.shared_gate = scope.matrix({"shared_expert_gate", "ffn_gate_inp_shexp"}, 1, config.hidden);
  return std::make_unique<MixtureOfExperts>(config.routing, weights);
}

// Null if the files have none. Configs cannot tell: some omit it, and conversions keep its key without it.
std::unique_ptr<DraftHead> draft_head(QwenConfig config, const Scope& root,
                                      const GroupedAttention::Rope& rope, Model& model) {
  const Name fuse{"fc", "eh_proj"};
  const std::string block = fmt::format("blk.{}.", config.layers);
  std::string top = "mtp.";
  for (const std::string nested : {"language_model.mtp.", "model.mtp."}) {
    if (root.has_module({nested + "fc", ""})) top = nested;
  }
  const Scope own = root.within({top, block + "nextn."});
  if (!own.has_module(fuse)) return nullptr;
  const Scope layer = root.within({top + "layers.0.", block});
  const auto norm = [&](const Scope& scope, const Name& name) {
    return scope.norm(name, config.hidden, config.epsilon);
  };
  const auto own_or = [&](const Name& module, const Matrix* shared) {
    return own.has_module(module) ? own.matrix(module, shared->rows, shared->cols) : shared;
  };
  const Scope mlp = layer.within({"mlp.", ""});
  config.attention.skips_first = true;
  return std::make_unique<DraftHead>(
      DraftHead::Weights{
          .embedding = own_or({"embed_tokens", "embed_tokens"}, model.embedding),
          .embedding_norm = norm(own, {"pre_fc_norm_embedding", "enorm"}),
          .state_norm = norm(own, {"pre_fc_norm_hidden", "hnorm"}),
          .fuse = own.matrix(fuse, config.hidden, 2 * config.hidden),
          .attention_norm = norm(layer, {"input_layernorm", "attn_norm"}),
          .attention = gated_attention(config, layer.within({"self_attn.", ""}), rope, model.state),
          .feed_forward_norm = norm(layer, {"post_attention_layernorm", "post_attention_norm"}),
          .feed_forward = feed_forward(config, mlp, config.experts.count == 0),
          .output_norm = norm(own, {"norm", "shared_head_norm"}),
          .head = own_or({"lm_head", "shared_head_head"}, model.head)},
      model.state);
}

// The originals store w for a gain of 1 + w, and converters add the 1. Only the convolution's shape
// tells them apart: MLX moves its axis of length one to the end.
bool has_centred_gains(const QwenConfig& config, const Scope& root) {
  const std::size_t first_delta = std::find(config.layer_is_full.begin(), config.layer_is_full.end(), false) -
                                  config.layer_is_full.begin();
  if (root.is_gguf()) return false;
  if (first_delta == config.layers) return !root.checkpoint().config().has("quantization");
  return decoder_scope(root).layer(first_delta).shape_of({"linear_attn.conv1d.weight", ""}).back() ==
         config.delta.taps;
}

}  // namespace

void compose_qwen(const Settings& settings, const Scope& stored_root, Model& model) {
  const QwenConfig config = QwenConfig::read(settings, model.architecture);
  const Scope root = has_centred_gains(config, stored_root) ? stored_root.with_centred_gains() : stored_root;
  read_ends(settings, config, root, 262144, model);
  const GroupedAttention::Rope rope =
      read_rope(settings, root, config.attention.key_dim, {.usual_share = 0.25F});
  // For text, the three coordinates of M-RoPE are equal, so any division of the pairs is plain RoPE.
  const auto pairs = static_cast<std::int32_t>(rope.frequencies->cols);
  if (!config.is_next)
    settings.record("rope.dimension_sections", std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});

  for (std::size_t index = 0; index < config.layers; ++index) {
    const Scope layer = decoder_scope(root).layer(index);
    const auto norm = [&](const Name& name) { return layer.norm(name, config.hidden, config.epsilon); };
    model.add({{norm({"input_layernorm", "attn_norm"})},
               config.layer_is_full[index]
                   ? gated_attention(config, layer.within({"self_attn.", ""}), rope, model.state)
                   : gated_delta_net(config, layer.within({"linear_attn.", ""}), model.state)});
    model.add({{norm({"post_attention_layernorm", "post_attention_norm"})},
               feed_forward(config, layer.within({"mlp.", ""}), config.layer_is_dense[index])});
  }
  if (root.wants_draft_head()) model.draft_head = draft_head(config, root.of_draft_head(), rope, model);
  for (std::size_t index = config.layers; index < config.layers + config.draft_layers; ++index) {
    root.checkpoint().ignore_all(fmt::format("blk.{}.", index), Checkpoint::Role::kDraftHead);
  }
}

}  // namespace sluice
