#include "models/decoder.h"

namespace sluice {

DecoderBuilder::DecoderBuilder(const ModelSource& source, Model& model, const Defaults& defaults)
    : source_(source),
      model_(model),
      hidden_size_(source.config().size("hidden_size")),
      layers_(source.config().count("num_hidden_layers")),
      rms_norm_eps_(source.config().positive("rms_norm_eps", defaults.rms_norm_eps)) {
  const ModelConfig& config = source.config();
  config.require_flag("is_causal", true);
  config.require_flag("use_bidirectional_attention", false);
  model.context_length = config.size("max_position_embeddings", defaults.max_position_embeddings);
  if (defaults.hc_count != 0) {
    model.streams = config.count("hc_count", 1, defaults.hc_count);
    if (model.streams < 2) config.refuse("hc_count", "must be at least 2");
    hc_lowrank_ = config.size("hc_lowrank", defaults.hc_lowrank);
  }

  const ModelSource::Embeddings embeddings = source.embeddings(hidden_size_);
  WeightStore& store = model.weights;
  model.embedding = store.add_matrix(embeddings.embed_tokens, /*reads_per_token=*/0);
  store.end_group(/*may_stream=*/false);
  model.output = output(scope(source.decoder()));
  model.lm_head = embeddings.lm_head ? store.add_matrix(*embeddings.lm_head) : model.embedding;
  store.end_group(/*may_stream=*/false);
  if (!embeddings.lm_head) store.count_reads(*model.embedding);
}

ResidualRead DecoderBuilder::hyper_connection(const WeightScope& parent, const std::string& name) const {
  const WeightScope own = parent.within(name + ".");
  const std::size_t width = model_.streams * hidden_size_;
  const std::vector<MatrixStack> down_and_inject = own.tensors().matrices(
      {{"input_mix_weight_down", {hc_lowrank_, width}}, {"block_inject_weight", {model_.streams, width}}});
  return {.norm = own.stream_norm("hc_norm", model_.streams),
          .hyper = {.down = own.add(down_and_inject[0].front()),
                    .up = own.matrix("input_mix_weight_up", width, hc_lowrank_),
                    .inject = own.add(down_and_inject[1].front())}};
}

ResidualRead DecoderBuilder::output(const WeightScope& parent) const {
  if (model_.streams == 1) return {parent.norm("norm")};
  const WeightScope own = parent.within("hyper_connection_mixer.");
  const std::size_t width = model_.streams * hidden_size_;
  return {.norm = own.stream_norm("hc_norm", model_.streams),
          .hyper = {own.matrix("input_mix_weight_down", hc_lowrank_, width),
                    own.matrix("input_mix_weight_up", width, hc_lowrank_)}};
}

Rope DecoderBuilder::rope(std::size_t head_dim, RopeUse use) const {
  const RopeConfig config = read_rope(source_, head_dim, use);
  return {model_.weights.add_floats(config.inv_freq), config.is_interleaved, config.attention_factor};
}

std::vector<bool> DecoderBuilder::full_attention_layers(std::string_view other_type,
                                                        std::size_t period) const {
  return source_.config().layers_of_type("layer_types", "full_attention", other_type,
                                         [&](std::size_t index) { return (index + 1) % period == 0; });
}

void DecoderBuilder::require_full_attention() const {
  source_.config().require_flag("use_sliding_window", false);
  full_attention_layers("", 1);
}

}  // namespace sluice
