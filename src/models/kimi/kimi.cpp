#include "models/kimi/kimi.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "layers/delta_attention.h"
#include "layers/feed_forward.h"
#include "models/kimi/config.h"

namespace sluice {
namespace {

// Moonshot's code fixes this, whatever rms_norm_eps is.
constexpr float kLatentNormEpsilon = 1e-6F;

// -exp(A_log), for each head. K3 pads A_log with zeros.
const Tensor* decay_rates(const KimiConfig& config, const Scope& scope) {
  const Name name{"A_log", "ssm_a"};
  const std::size_t heads = config.delta.heads;
  if (scope.is_gguf()) return scope.vector(name, heads);
  const StoredMatrix logs =
      scope.stored_tensor(name, {std::max<std::size_t>(heads, std::ranges::max(scope.shape_of(name)))});
  const std::string where =
      fmt::format("{}: tensor '{}'", scope.checkpoint().location().path.string(), scope.path(name));
  const auto read = [=] {
    std::vector<float> values = logs.read_floats();
    if (std::any_of(&values[0] + heads, &values[0] + values.size(), [](float value) { return value != 0; })) {
      fail("{} has values past its {} heads that are not zero padding", where, heads);
    }
    values.resize(heads);
    for (float& value : values) value = -std::exp(value);
    return values;
  };
  scope.declare_floats(name.gguf, config.is_k3() ? Shape{heads} : Shape{heads, 1}, {logs}, read);
  return scope.store().add_floats(computed_floats(1, heads, read));
}

// Stream 0, 1 or 2: queries, keys or values. mlx-lm's K3 and a fused GGUF hold the three one below the other.
DeltaAttention::Stream delta_stream(const KimiConfig& config, const Scope& scope, std::size_t index) {
  const std::string x(1, "qkv"[index]);
  const std::size_t width = config.delta.value_width();
  const auto part = [&](const std::string& suffix, const std::string& gguf, std::size_t cols) {
    const Name fused{"qkv" + suffix, gguf + "qkv"};
    if (!scope.has_module(fused)) return scope.stored({x + suffix, gguf + x}, {width, cols});
    return scope.stored(fused, {3 * width, cols}).part(index, 3);
  };
  const Matrix* projection = scope.list("attn_" + x, part("_proj", "attn_", config.hidden));
  const bool mlx = scope.has_module({"q_conv.conv", ""}) || scope.has_module({"qkv_conv.conv", ""});
  const StoredMatrix source = part(mlx ? "_conv.conv" : "_conv1d", "ssm_conv1d_", config.delta.taps);
  const StoredMatrix taps = scope.declare_floats("ssm_conv1d_" + x + ".weight", {width, 1, config.delta.taps},
                                                 {source}, [source] { return source.read_floats(); });
  return {projection, scope.store().add_floats(transposed(taps))};
}

std::unique_ptr<Sublayer> delta_attention(const KimiConfig& config, const Scope& scope, StateLayout& state) {
  const DeltaShape& shape = config.delta;
  const std::size_t width = shape.value_width();
  const auto low_rank = [&](const std::string& x) -> Projection {
    return {scope.matrix({x + "_a_proj", "ssm_" + x + "_a"}, shape.key_dim, config.hidden),
            scope.matrix({x + "_b_proj", "ssm_" + x + "_b"}, width, shape.key_dim)};
  };
  const DeltaAttention::Weights weights{
      .query = delta_stream(config, scope, 0),
      .key = delta_stream(config, scope, 1),
      .value = delta_stream(config, scope, 2),
      .decay = low_rank("f"),
      .decay_bias = scope.vector({"dt_bias", "ssm_dt.bias"}, width),
      .decay_rate = decay_rates(config, scope),
      .decay_bound = config.decay_bound,
      .beta = scope.matrix({"b_proj", "ssm_beta"}, shape.heads, config.hidden),
      .output_gate = config.full_rank_gate
                         ? Projection{scope.matrix({"g_proj", "ssm_g"}, width, config.hidden)}
                         : low_rank("g"),
      .output_norm = scope.norm({"o_norm", "ssm_norm"}, shape.value_dim, config.epsilon),
      .output = scope.matrix({"o_proj", "attn_output"}, config.hidden, width)};
  return std::make_unique<DeltaAttention>(shape, weights, state);
}

// The original keeps each head's keys and values in one matrix. Most converters split them, and
// transpose the keys' half.
LatentAttention::Heads latent_heads(const LatentShape& shape, const Scope& scope) {
  const Name absorb_name{"embed_q", "attn_k_b"};
  const Name expand_name{"unembed_out", "attn_v_b"};
  const Name joined_name{"kv_b_proj", "attn_kv_b"};
  const Shape absorb_shape = {shape.heads, shape.latent_dim, shape.own_key_dim};
  const Shape expand_shape = {shape.heads, shape.value_dim, shape.latent_dim};
  std::vector<StoredMatrix> absorb;
  std::vector<StoredMatrix> expand;
  if (scope.has_module(absorb_name)) {
    const StoredMatrix keys = scope.stored(absorb_name, absorb_shape);
    const StoredMatrix values = scope.stored(expand_name, expand_shape);
    scope.checkpoint().ignore(scope.path(joined_name) + ".weight");
    for (std::size_t i = 0; i < shape.heads; ++i) {
      absorb.push_back(keys.part(i, shape.heads));
      expand.push_back(values.part(i, shape.heads));
    }
  } else {
    const StoredMatrix joined =
        scope.stored(joined_name, {shape.heads * (shape.own_key_dim + shape.value_dim), shape.latent_dim});
    for (std::size_t i = 0; i < shape.heads; ++i) {
      absorb.push_back(transposed(joined.part(i, shape.heads).slice(0, shape.own_key_dim)));
      expand.push_back(joined.part(i, shape.heads).slice(shape.own_key_dim, shape.value_dim));
    }
  }
  LatentAttention::Heads heads;
  for (const StoredMatrix& head : scope.declare(absorb_name.gguf, absorb_shape, absorb))
    heads.absorb.push_back(scope.list(head));
  for (const StoredMatrix& head : scope.declare(expand_name.gguf, expand_shape, expand))
    heads.expand.push_back(scope.list(head));
  return heads;
}

std::unique_ptr<Sublayer> latent_attention(const KimiConfig& config, const Scope& scope, StateLayout& state) {
  const LatentShape& shape = config.latent;
  const std::size_t queries = shape.heads * shape.query_dim();
  const std::size_t values = shape.heads * shape.value_dim;
  LatentAttention::Weights weights;
  if (config.query_rank == 0) {
    weights.query = {scope.matrix({"q_proj", "attn_q"}, queries, config.hidden)};
  } else {
    weights.query = {scope.matrix({"q_a_proj", "attn_q_a"}, config.query_rank, config.hidden),
                     scope.matrix({"q_b_proj", "attn_q_b"}, queries, config.query_rank)};
    weights.query_norm =
        scope.norm({"q_a_layernorm", "attn_q_a_norm"}, config.query_rank, kLatentNormEpsilon);
  }
  weights.compress = scope.matrix({"kv_a_proj_with_mqa", "attn_kv_a_mqa"}, shape.cached_dim(), config.hidden);
  weights.latent_norm =
      scope.norm({"kv_a_layernorm", "attn_kv_a_norm"}, shape.latent_dim, kLatentNormEpsilon);
  weights.heads = latent_heads(shape, scope);
  if (config.gated_attention) weights.gate = scope.matrix({"g_proj", "attn_gate"}, values, config.hidden);
  weights.output = scope.matrix({"o_proj", "attn_output"}, config.hidden, values);
  return std::make_unique<LatentAttention>(shape, std::move(weights), state);
}

std::unique_ptr<Sublayer> feed_forward(const KimiConfig& config, const Scope& layer, std::size_t experts) {
  // Moonshot's files have experts under the second prefix, mlx-lm's have nothing there, and transformers
  // saves dense layers there too.
  const bool is_mlp = layer.has_module({experts == 0 ? "mlp.gate_proj" : "mlp.gate", ""});
  const Scope scope = layer.within({is_mlp ? "mlp." : "block_sparse_moe.", ""});
  if (experts == 0)
    return std::make_unique<DenseMlp>(scope.mlp(config.hidden, config.dense_inner, "", config.activation));
  const std::string bias = "e_score_correction_bias";
  const std::size_t width = config.expert_latent != 0 ? config.expert_latent : config.hidden;
  MixtureOfExperts::Weights weights;
  weights.router = scope.matrix({"gate", "ffn_gate_inp"}, experts, config.hidden);
  weights.selection_bias =
      scope.vector({scope.has_tensor({bias, ""}) ? bias : "gate." + bias, "exp_probs_b.bias"}, experts);
  weights.experts =
      read_experts(scope, {experts, width, config.expert_inner, config.activation}, config.routing.top_k);
  if (config.expert_latent != 0) {
    weights.latent = {scope.matrix({"routed_expert_down_proj", "ffn_routed_down"}, width, config.hidden),
                      config.expert_norm
                          ? scope.norm({"routed_expert_norm", "ffn_routed_norm"}, width, config.epsilon)
                          : Norm(),
                      scope.matrix({"routed_expert_up_proj", "ffn_routed_up"}, config.hidden, width)};
  }
  if (config.shared_experts != 0) {
    weights.shared =
        scope.within({"shared_experts.", ""})
            .mlp(config.hidden, config.shared_experts * config.expert_inner, "_shexp", config.activation);
  }
  return std::make_unique<MixtureOfExperts>(config.routing, weights);
}

// What rates the residuals at one site: a norm's gain times a projection, which GGUF holds multiplied.
const Tensor* residual_score(const KimiConfig& config, const Scope& scope, const Name& site) {
  if (config.residual_block == 0) return nullptr;
  const std::string gguf = site.gguf + "_score.weight";
  if (scope.is_gguf()) return scope.vector({"", gguf}, config.hidden);
  const bool nested = scope.has_tensor({site.hf + ".norm_weight", ""});
  const StoredMatrix gain =
      scope.stored_tensor({site.hf + (nested ? ".norm_weight" : "_norm.weight"), ""}, {config.hidden});
  const StoredMatrix projection = nested
                                      ? scope.stored_tensor({site.hf + ".proj_weight", ""}, {config.hidden})
                                      : scope.stored({site.hf + "_proj", ""}, {1, config.hidden});
  return scope.store().add_floats(scope.declare_floats(gguf, {config.hidden}, {gain, projection}, [=] {
    std::vector<float> score = gain.read_floats();
    std::ranges::transform(score, projection.read_floats(), score.begin(), std::multiplies());
    return score;
  }));
}

}  // namespace

void compose_kimi(const Settings& settings, const Scope& root, Model& model) {
  const KimiConfig config = KimiConfig::read(settings, model.architecture);
  model.family = config.is_k3() ? "Kimi K3" : "Kimi Linear";  // K3's text_config says kimi_linear too
  model.architecture = config.is_k3() ? "kimi-k3" : "kimi-linear";
  read_ends(settings, config, root, settings.size({"model_max_length", ""}, 1048576), model);
  model.output.score = residual_score(config, decoder_scope(root), {"output_attn_res", "output_res"});

  for (std::size_t index = 0; index < config.layers; ++index) {
    const Scope layer = decoder_scope(root).layer(index);
    const auto input = [&](const Name& norm, const Name& site) -> StreamRead {
      return {layer.norm(norm, config.hidden, config.epsilon), residual_score(config, layer, site)};
    };
    const auto mixer = config.layer_is_delta[index] ? delta_attention : latent_attention;
    model.add({.input = input({"input_layernorm", "attn_norm"}, {"self_attention_res", "attn_res"}),
               .sublayer = mixer(config, layer.within({"self_attn.", ""}), model.state),
               .banks = config.residual_block != 0 && index % config.residual_block == 0});
    model.add({input({"post_attention_layernorm", "ffn_norm"}, {"mlp_res", "ffn_res"}),
               feed_forward(config, layer, config.expert_counts[index])});
  }
}

}  // namespace sluice
