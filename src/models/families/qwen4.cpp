// Qwen3.8-Flash-Next and Qwen4: the sublayers of Qwen's hybrids, with sparse attention, and with
// hyper-connections in place of the norms between them. An n-gram embedding may come before a layer.
#include "formats/ngram_table.h"
#include "layers/hyper_connection.h"
#include "layers/ngram_embedding.h"
#include "models/compose.h"
#include "models/qwen_hybrid.h"

namespace sluice {
namespace {

std::unique_ptr<Sublayer> read_ngram_embedding(const ModelSource& source, const WeightScope& layer,
                                               Model& model) {
  // The convolution's history grows with both of these.
  constexpr std::size_t kMaxLength = 16;
  const ModelConfig& config = source.config();
  const auto length = [&](const char* key, std::size_t fallback, std::size_t least) {
    const std::size_t value = config.size(key, fallback);
    if (value < least || value > kMaxLength)
      config.refuse(key, fmt::format("must be from {} to {}", least, kMaxLength));
    return value;
  };
  const WeightScope scope = layer.within("ple.");
  const std::size_t longest = length("ngram_size", 3, 2);
  const std::size_t heads = (longest - 1) * config.count("heads_per_ngram", 1, 8);
  const std::size_t width = config.size("ple_embed_dim", scope.hidden_size());
  if (width % heads != 0)
    config.refuse("ple_embed_dim", fmt::format("must be a multiple of the {} heads", heads));
  config.require("ple_eos_token_id");
  const auto boundary = static_cast<Token>(config.size("ple_eos_token_id", 0));

  const NgramTable table = read_ngram_table(source, scope.tensors(), {longest, heads, width / heads});
  model.weights.count_table(table.rows, heads);
  const std::size_t all_streams = model.streams * scope.hidden_size();
  const FloatTensor conv =
      scope.tensors()
          .float_matrices({{"conv1d", {all_streams, length("ple_conv_kernel_size", 4, 1)}}})
          .front();
  return std::make_unique<NgramEmbedding>(
      NgramEmbedding::Weights{.table = table.rows,
                              .hash = {table.multipliers, table.sizes, table.offsets, boundary},
                              .key_proj = scope.matrix("key_proj", all_streams, width),
                              .value_proj = scope.matrix("value_proj", scope.hidden_size(), width),
                              .key_norm = scope.stream_norm("norm_key", model.streams),
                              .query_norm = scope.stream_norm("norm_query", model.streams),
                              .conv_norm = scope.stream_norm("norm_conv", model.streams),
                              .conv_weight = scope.add(FloatTensor{transposed(conv.values), conv.sources})},
      model.state);
}

// For each layer, whether an n-gram embedding comes before it.
std::vector<bool> read_ngram_layers(const ModelConfig& config, std::size_t layers) {
  std::vector<bool> has_embedding(layers);
  for (const std::int64_t number : config.integers("ple_layer_ids")) {
    if (number < 1 || std::cmp_greater(number, layers))
      config.refuse("ple_layer_ids", "names a layer that the model does not have");
    has_embedding[number - 1] = true;
  }
  return has_embedding;
}

// The LM head's connection only reads, and so has no weights to inject with.
ReadConnection hyper_connection_named(const std::string& name, const ModelConfig& config, std::size_t streams,
                                      bool injects = true) {
  return [=, rank = config.size("hc_lowrank", 320)](const WeightScope& parent) {
    const WeightScope scope = parent.within(name + ".");
    const std::size_t width = streams * scope.hidden_size();
    std::vector<TensorRequest> requests = {{"input_mix_weight_down", {rank, width}}};
    if (injects) requests.push_back({"block_inject_weight", {streams, width}});
    const std::vector<MatrixStack> found = scope.tensors().matrices(requests);
    return std::make_unique<GatedHyperConnection>(
        GatedHyperConnection::Weights{.norm = scope.stream_norm("hc_norm", streams),
                                      .down = scope.add(found[0].front()),
                                      .up = scope.matrix("input_mix_weight_up", width, rank),
                                      .inject = injects ? scope.add(found[1].front()) : nullptr});
  };
}

}  // namespace

void compose_qwen4(const ModelSource& source, Model& model) {
  const ModelConfig& config = source.config();
  model.streams = config.count("hc_count", 1, 4);
  if (model.streams < 2) config.refuse("hc_count", "must be at least 2");
  const ReadConnection attention_input =
      hyper_connection_named("attn_hyper_connection", config, model.streams);
  const ReadConnection mlp_input = hyper_connection_named("mlp_hyper_connection", config, model.streams);
  const ReadConnection output =
      hyper_connection_named("hyper_connection_mixer", config, model.streams, /*injects=*/false);
  const DecoderBuilder decoder(source, model, {.max_position_embeddings = 262144}, output);
  QwenHybridBuilder hybrid(source, decoder, model);
  hybrid.use_indexer();
  const std::vector<bool> has_ngrams = read_ngram_layers(config, decoder.layers());
  for (std::size_t index = 0; index < decoder.layers(); ++index) {
    if (has_ngrams[index]) model.add({nullptr, read_ngram_embedding(source, decoder.layer(index), model)});
    hybrid.add_layer(index, attention_input, mlp_input);
  }
  hybrid.add_mtp_head({.streams = model.streams,
                       .attention_input = attention_input,
                       .mlp_input = mlp_input,
                       .output = output});
}

}  // namespace sluice
