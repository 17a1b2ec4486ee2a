#include "models/decoder.h"

#include <algorithm>

#include "base/error.h"

namespace sluice {

DecoderConfig DecoderConfig::read(const Settings& settings, float usual_epsilon) {
  settings.require_flag({"is_causal", "attention.causal"}, true);
  settings.require_flag({"use_bidirectional_attention", ""}, false);
  return {settings.size({"hidden_size", "embedding_length"}),
          settings.count({"num_hidden_layers", "block_count"}),
          settings.positive({"rms_norm_eps", "attention.layer_norm_rms_epsilon"}, usual_epsilon)};
}

Scope decoder_scope(const Scope& root) {
  // Some releases of transformers 5 repeat a part of the prefix when they save.
  for (const char* prefix : {"language_model.model.", "model.language_model.",
                             "model.language_model.language_model.language_model."}) {
    Scope nested = root.within({prefix, ""});
    if (nested.has_module({"layers.0.input_layernorm", ""})) return nested;
  }
  return root.within({"model.", ""});
}

void read_ends(const Settings& settings, const DecoderConfig& config, const Scope& root,
               std::size_t usual_context, Model& model) {
  const Scope decoder = decoder_scope(root);
  const Name embedding{"embed_tokens", "token_embd"};
  const Name head{root.has_module({"language_model.lm_head", ""}) ? "language_model.lm_head" : "lm_head",
                  "output"};
  const Shape shape = {
      root.is_gguf()
          ? std::clamp<std::size_t>(root.shape_of({"", "token_embd.weight"}).front(), 1, Config::kMaxSize)
          : settings.size({"vocab_size", "vocab_size"}),
      config.hidden};
  const bool may_tie = root.is_gguf() || settings.flag({"tie_word_embeddings", ""}, false) ||
                       root.checkpoint().config().get<bool>("tie_word_embeddings", false);
  // Of two tied matrices, a writer may keep either one.
  const bool has_only_head =
      may_tie && !root.is_gguf() && root.has_module(head) && !decoder.has_module(embedding);
  const bool tied = has_only_head || (may_tie && !root.has_module(head));

  model.context_length = settings.size({"max_position_embeddings", "context_length"}, usual_context);
  const StoredMatrix stored = has_only_head ? root.stored(head, shape) : decoder.stored(embedding, shape);
  // Shared with the head, the embedding needs the head's precision.
  model.embedding =
      root.store().add_matrix(root.declare(tied ? head.gguf : embedding.gguf, shape, stored), 0);
  model.output.norm = decoder.norm({"norm", "output_norm"}, config.hidden, config.epsilon);
  root.store().end_group(false);
  model.head = tied ? model.embedding : root.matrix(head, shape[0], shape[1]);
  root.store().end_group(false);
  if (tied) root.store().count_reads(*model.embedding);
}

std::vector<bool> read_full_attention_layers(const Settings& settings, std::size_t layers,
                                             std::string_view other_type, std::size_t period) {
  const Config& config = settings.config();
  std::vector<bool> is_full;
  for (const std::string& type : config.get<std::vector<std::string>>("layer_types", {})) {
    if (type != "full_attention" && type != other_type) {
      config.refuse("layer_types",
                    fmt::format("has '{}'; supported are full_attention and {}", type, other_type));
    }
    is_full.push_back(type != other_type);
  }
  if (config.has("layer_types") && is_full.size() != layers) {
    config.refuse("layer_types",
                  fmt::format("lists {} layers, but 'num_hidden_layers' is {}", is_full.size(), layers));
  }
  while (is_full.size() < layers) is_full.push_back((is_full.size() + 1) % period == 0);
  return is_full;
}

}  // namespace sluice
