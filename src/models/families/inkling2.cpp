// Inkling 2: attention with a relative position bias, in a sliding window in most layers, and sigmoid-routed
// experts with SiTU. Sublayers read attention residuals, and their outputs pass through short convolutions.
// Inkling-2-Mini loops over its middle layers. Each pass has its own state, and gets messages from the one
// before.
#include <cmath>

#include "layers/attention_residual.h"
#include "layers/relative_attention.h"
#include "models/compose.h"

namespace sluice {
namespace {

using Inputs = std::vector<AttentionResidual::Input>;

// The layers [first, end) run `passes` times.
struct Loop {
  std::size_t first = 0;
  std::size_t end = 0;
  std::size_t passes = 1;
  std::size_t gate_rank = 0;
};

// A layer's weights, from which each pass makes its blocks.
struct Layer {
  Inputs attention_inputs;  // for the queries, the keys and the values
  RelativeAttention::Weights attention;
  ShortConvolution::Weights attention_conv;
  Inputs mlp_input;
  std::shared_ptr<const Sublayer> mlp;
  ShortConvolution::Weights mlp_conv;
};

Loop read_loop(const ModelConfig& config, std::size_t layers, std::size_t block_size) {
  // Each pass costs state before any tensor has vouched for it.
  constexpr std::size_t kMaxPasses = 8;
  if (!config.has("loop_num_passes")) return {};
  const Loop loop{config.size("loop_layer_index_start"), config.size("loop_layer_index_end"),
                  config.size("loop_num_passes"), config.count("loop_gate_rank")};
  if (loop.end <= loop.first || loop.end > layers)
    config.refuse("loop_layer_index_end", fmt::format("must be from {} to {}", loop.first + 1, layers));
  for (const char* key : {"loop_layer_index_start", "loop_layer_index_end"}) {
    if (config.size(key) % block_size != 0)
      config.refuse(key, fmt::format("must be a multiple of the {} layers in a residual block", block_size));
  }
  if (loop.passes > kMaxPasses)
    config.refuse("loop_num_passes",
                  fmt::format("is {}, but at most {} are supported", loop.passes, kMaxPasses));
  // This says only that the model was trained with several numbers of passes.
  config.flag("is_varloop", false);
  return loop;
}

RelativeAttention::Settings read_attention_settings(const ModelConfig& config, bool is_sliding) {
  RelativeAttention::Settings settings{.shape = read_attention_shape(config, 0, is_sliding ? "swa_" : ""),
                                       .qk_limit = config.positive("qk_l2_clip_threshold", 22.627417F),
                                       .bias_limit = config.positive("rel_l2_clip_threshold", 8)};
  if (is_sliding) {
    settings.shape.window = config.size("sliding_window");
  } else {
    settings.growth = config.signed_or_zero("log_scaling_alpha", 1);
    settings.growth_start = static_cast<float>(config.size("log_scaling_n_floor"));
  }
  return settings;
}

// A convolution adds its input to its sum, and then divides by the root of the number of terms. Both steps
// are folded into the taps.
ShortConvolution::Weights convolution_of(const WeightScope& scope, const FloatTensor& weight,
                                         const Matrix* dynamic_proj = nullptr) {
  const StoredMatrix taps = transposed(weight.values);
  const float scale = 1 / std::sqrt(static_cast<float>((dynamic_proj != nullptr ? 2 : 1) * taps.rows + 1));
  const auto fold = [=] {
    std::vector<float> values = taps.read_floats();
    for (float& own : std::span(values).last(taps.cols)) own += 1;
    for (float& value : values) value *= scale;
    return values;
  };
  return {scope.add(FloatTensor{computed_floats(taps.rows, taps.cols, fold), weight.sources}), dynamic_proj,
          scale};
}

ShortConvolution::Weights read_convolution(const WeightScope& scope, const ModelConfig& config,
                                           const std::string& name, std::size_t width) {
  return convolution_of(
      scope, scope.tensors().float_matrices({{name, {width, config.count("conv_kernel_size")}}}).front());
}

RelativeAttention::Weights read_attention(const WeightScope& layer, const ModelConfig& config,
                                          const AttentionShape& shape) {
  const WeightScope scope = layer.within("self_attn.");
  const std::size_t hidden = scope.hidden_size();
  const std::size_t queries = shape.heads * shape.key_dim;
  const std::size_t keys = shape.kv_heads * shape.key_dim;
  const std::size_t bias_dim = config.size("d_rel");
  if (bias_dim > RelativeBias::kMaxDim)
    config.refuse("d_rel",
                  fmt::format("is {}, but at most {} are supported", bias_dim, RelativeBias::kMaxDim));
  const std::size_t extent = config.size("rel_extent");
  const auto convolution = [&](const std::string& name) {
    if (shape.window != 0) return read_convolution(scope, config, name, keys);
    const std::size_t taps = config.count("conv_kernel_size");
    return convolution_of(scope, scope.tensors().parameter({name + ".static_weight", {keys, taps}}),
                          scope.matrix(name + ".weight_proj", shape.kv_heads * taps, hidden));
  };
  const StoredMatrix k_proj = scope.tensors().matrix({"k_proj", {keys, hidden}});
  return {.q_proj = scope.matrix("q_proj", queries, hidden),
          .q_scales = scope.parameter("q_scale", shape.heads, shape.key_dim),
          .k_proj = scope.add(k_proj),
          .k_conv = convolution("k_sconv"),
          .key_scales = scope.key_scales(key_scales_without_norm({shape}, k_proj, std::nullopt)),
          .v_proj = scope.matrix("v_proj", keys, hidden),
          .v_conv = convolution("v_sconv"),
          .v_norm = scope.unweighted_norm(shape.value_dim),
          .bias_proj = scope.matrix("r_proj", shape.heads * bias_dim, hidden),
          .bias_scales = scope.parameter("rel_scale", shape.heads, bias_dim),
          .bias_table = scope.parameter("rel_proj", shape.window != 0 ? shape.window : extent, bias_dim),
          .sink_proj = scope.matrix("sink_proj", shape.heads, hidden),
          .gate_proj = scope.matrix("gate_proj", queries, hidden),
          .o_proj = scope.matrix("o_proj", hidden, queries)};
}

// Reads a parameter that has `count` queries, one in each row.
std::vector<const Tensor*> read_queries(const WeightScope& scope, const std::string& name,
                                        std::size_t count) {
  const FloatTensor all = scope.tensors().parameter(
      {name, count == 1 ? Shape{scope.hidden_size()} : Shape{count, scope.hidden_size()}});
  std::vector<const Tensor*> queries;
  for (std::size_t i = 0; i < count; ++i)
    queries.push_back(scope.add(FloatTensor{all.values.slice(i, 1), i == 0 ? all.sources : MatrixStack()}));
  return queries;
}

// The first layer reads the embedding as it is.
Inputs read_attention_inputs(const WeightScope& layer, bool is_sliding, bool is_first) {
  const std::size_t count = is_sliding ? 1 : 3;
  const std::vector<const Tensor*> queries =
      is_first ? std::vector<const Tensor*>(count) : read_queries(layer, "attention_input.query", count);
  if (is_sliding) return Inputs(3, {queries[0], layer.norm("input_layernorm")});
  return {{queries[0], layer.norm("q_input_layernorm")},
          {queries[1], layer.norm("k_input_layernorm")},
          {queries[2], layer.norm("v_input_layernorm")}};
}

AttentionResidual::MessageGate read_message_gate(const WeightScope& layer, const std::string& name,
                                                 const Tensor* query, std::size_t rank) {
  const WeightScope scope = layer.within(name + "_message_gate.");
  const std::size_t hidden = scope.hidden_size();
  return {query, scope.unweighted_norm(hidden), scope.matrix("down_proj", rank, 2 * hidden),
          scope.matrix("forget_gate_proj", hidden, rank), scope.matrix("message_gate_proj", hidden, rank)};
}

Connection connect(Inputs inputs, std::size_t hidden_size) {
  constexpr float kEpsilon = 1e-6F;  // the publisher's code fixes this, whatever rms_norm_eps is
  return std::make_unique<AttentionResidual>(
      AttentionResidual::Settings{kEpsilon, 1 / std::sqrt(static_cast<float>(hidden_size)), true},
      std::move(inputs));
}

// Returns the first `count` inputs as the first pass has them.
Inputs without_messages(Inputs inputs, std::size_t count) {
  inputs.resize(count);
  for (AttentionResidual::Input& input : inputs) input.message.reset();
  return inputs;
}

class InklingBuilder {
 public:
  InklingBuilder(const ModelConfig& config, const DecoderBuilder& decoder, Model& model)
      : config_(config),
        decoder_(decoder),
        model_(model),
        block_size_(config.size("attn_res_block_size")),
        loop_(read_loop(config, decoder.layers(), block_size_)),
        is_full_(decoder.full_attention_layers("sliding_attention", 6)),
        full_(read_attention_settings(config, false)),
        sliding_(read_attention_settings(config, true)),
        moe_(read_moe_config(config, config.count("num_experts"), {.scale = 8})) {
    moe_.activation = {config.positive("mlp_gate_softcap", 4), config.positive("mlp_up_softcap", 25)};
    moe_.has_selection_bias = config.flag("use_gate_bias", true);
    model.looped_sums = (loop_.end - loop_.first) / block_size_;
  }

  void add_layers() {
    for (std::size_t index = 0; index < decoder_.layers(); ++index) {
      add_layer(index);
      for (std::size_t pass = 1; index + 1 == loop_.end && pass < loop_.passes; ++pass) repeat_loop();
    }
  }

 private:
  void add_layer(std::size_t index) {
    const WeightScope scope = decoder_.layer(index);
    const std::size_t hidden = scope.hidden_size();
    const bool is_looped = loop_.first <= index && index < loop_.end;
    const std::vector<const Tensor*> message_queries =
        is_looped ? read_queries(scope, "message_input.query", 4) : std::vector<const Tensor*>();
    Layer& layer = layers_.emplace_back();

    layer.attention_inputs = read_attention_inputs(scope, !is_full_[index], index == 0);
    for (std::size_t i = 0; is_looped && i < 3; ++i)
      layer.attention_inputs[i].message =
          read_message_gate(scope, {"qkv"[i]}, message_queries[i], loop_.gate_rank);
    layer.attention = read_attention(scope, config_, settings(index).shape);
    layer.attention_conv = read_convolution(scope, config_, "post_attention_convolution", hidden);
    model_.add(attention_block(index, without_messages(layer.attention_inputs, is_full_[index] ? 3 : 1)));

    layer.mlp_input = {{scope.parameter("mlp_input.query", hidden), scope.norm("post_attention_layernorm")}};
    if (is_looped)
      layer.mlp_input[0].message = read_message_gate(scope, "mlp", message_queries[3], loop_.gate_rank);
    layer.mlp = read_moe(scope, moe_);
    layer.mlp_conv = read_convolution(scope, config_, "post_mlp_convolution", hidden);
    model_.add(mlp_block(index, without_messages(layer.mlp_input, 1)));
  }

  void repeat_loop() {
    for (std::size_t index = loop_.first; index < loop_.end; ++index) {
      SublayerBlock attention = attention_block(index, layers_[index].attention_inputs);
      attention.starts_pass = index == loop_.first;
      model_.repeat(2 * index, std::move(attention));
      model_.repeat(2 * index + 1, mlp_block(index, layers_[index].mlp_input));
    }
  }

  const RelativeAttention::Settings& settings(std::size_t index) const {
    return is_full_[index] ? full_ : sliding_;
  }

  SublayerBlock attention_block(std::size_t index, Inputs inputs) {
    const Layer& layer = layers_[index];
    auto attention = std::make_shared<RelativeAttention>(settings(index), layer.attention, model_.state);
    return {.connection = connect(std::move(inputs), decoder_.hidden_size()),
            .sublayer =
                std::make_unique<ConvolvedSublayer>(std::move(attention), layer.attention_conv, model_.state),
            .starts_residual_block = index % block_size_ == 0};
  }

  SublayerBlock mlp_block(std::size_t index, Inputs input) {
    return {connect(std::move(input), decoder_.hidden_size()),
            std::make_unique<ConvolvedSublayer>(layers_[index].mlp, layers_[index].mlp_conv, model_.state)};
  }

  const ModelConfig& config_;
  const DecoderBuilder& decoder_;
  Model& model_;
  std::size_t block_size_;
  Loop loop_;
  std::vector<bool> is_full_;
  RelativeAttention::Settings full_;
  RelativeAttention::Settings sliding_;
  MoeConfig moe_;
  std::vector<Layer> layers_;
};

}  // namespace

void compose_inkling2(const ModelSource& source, Model& model) {
  const ModelConfig& config = source.config();
  const DecoderBuilder decoder(
      source, model, {.max_position_embeddings = 1048576, .has_padded_vocabulary = true},
      [](const WeightScope& top) {
        return connect({{top.parameter("final_input.query", top.hidden_size()), top.norm("norm")}},
                       top.hidden_size());
      });
  for (const char* key : {"q_bias", "o_bias"}) config.require_flag(key, false);
  for (const char* key : {"use_value_norm_no_gamma", "attn_res_normalize_values"})
    config.require_flag(key, true);
  if (config.size("num_shared_experts", 0) != 0) config.refuse("num_shared_experts", "must be 0");
  model.embedding_norm = decoder.scope(source.decoder()).norm("embed_norm");
  model.logit_cap = config.signed_or_zero("final_logit_softcapping", 1);
  InklingBuilder(config, decoder, model).add_layers();
}

}  // namespace sluice
