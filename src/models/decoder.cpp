#include "models/decoder.h"

namespace sluice {

ReadConnection pre_norm_named(std::string name) {
  return [name = std::move(name)](const WeightScope& scope) { return pre_norm(scope.norm(name)); };
}

DecoderBuilder::DecoderBuilder(const ModelSource& source, Model& model, const Defaults& defaults,
                               const ReadConnection& output)
    : source_(source),
      model_(model),
      hidden_size_(source.config().size("hidden_size")),
      layers_(source.config().count("num_hidden_layers")),
      rms_norm_eps_(source.config().positive("rms_norm_eps", defaults.rms_norm_eps)) {
  const ModelConfig& config = source.config();
  config.require_flag("is_causal", true);
  config.require_flag("use_bidirectional_attention", false);
  model.context_length = config.size("max_position_embeddings", defaults.max_position_embeddings);

  const ModelSource::Embeddings embeddings = source.embeddings(hidden_size_);
  const std::size_t padded = embeddings.embed_tokens.rows;
  const std::size_t vocabulary =
      defaults.has_padded_vocabulary ? config.size("unpadded_vocab_size", padded) : padded;
  if (vocabulary > padded)
    config.refuse("unpadded_vocab_size", fmt::format("exceeds the embedding's {} rows", padded));
  WeightStore& store = model.weights;
  model.embedding = store.add_matrix(embeddings.embed_tokens.slice(0, vocabulary), /*reads_per_token=*/0);
  store.end_group(/*may_stream=*/false);
  model.output = output(scope(source.decoder()));
  model.pooling = source.pooling();
  if (embeddings.classifier) {
    model.lm_head = store.add_matrix(*embeddings.classifier);
  } else if (model.pooling.keeps_lm_head()) {
    model.lm_head =
        embeddings.lm_head ? store.add_matrix(embeddings.lm_head->slice(0, vocabulary)) : model.embedding;
  }
  store.end_group(/*may_stream=*/false);
  if (model.lm_head == model.embedding) store.count_reads(*model.embedding);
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

void DecoderBuilder::add_mtp_head(const MtpParts& parts) const {
  const std::optional<ModelSource::MtpScopes> scopes = source_.mtp();
  if (!scopes) return;
  const WeightScope head = scope(scopes->head);
  const WeightScope layer = scope(scopes->layer);
  const auto own_or = [&](const std::string& name, const Matrix* shared) {
    return head.tensors().has_module(name) ? head.matrix(name, shared->rows, shared->cols) : shared;
  };
  const TensorRequest fc = {"fc", {hidden_size_, 2 * hidden_size_}};
  model_.mtp_head = std::make_unique<MtpHead>(
      MtpHead::Weights{.embedding = own_or("embed_tokens", model_.embedding),
                       .embedding_norm = head.norm("pre_fc_norm_embedding"),
                       .hidden_norm = head.stream_norm("pre_fc_norm_hidden", parts.streams),
                       .fc = head.add(head.tensors().matrix_or_halves(fc, "fc_embedding", "fc_hidden")),
                       .attention_input = parts.attention_input(layer),
                       .attention = parts.attention(layer),
                       .mlp_input = parts.mlp_input(layer),
                       .mlp = parts.mlp(layer),
                       .output = parts.output(head),
                       .lm_head = own_or("lm_head", model_.lm_head)},
      model_.state);
}

}  // namespace sluice
