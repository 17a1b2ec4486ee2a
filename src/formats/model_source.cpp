#include "formats/model_source.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "formats/unread_keys.h"

#include <nlohmann/json.hpp>

namespace sluice {
namespace {

constexpr std::array kMtpPrefixes = {"", "model.", "language_model."};

// The decoder's part of config.json.
Config text_config(const Config& config) {
  if (!config.has("text_config")) return config;
  Config text = config.section("text_config");
  // Libraries disagree on whether these apply to the decoder when they stand outside its section.
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const auto is_repeated_as = [&](const char* nested) {
      return text.has(nested) && text.json().at(nested) == config.json().at(key);
    };
    if (config.has(key) && !is_repeated_as("rope_scaling") && !is_repeated_as("rope_parameters"))
      config.refuse(key, "belongs in 'text_config'");
  }
  return text;
}

// Refuses what no family can run, and returns the decoder's keys. A GGUF's lookups are noted in `keys_read`.
Config decoder_config(const Checkpoint& checkpoint, const FileLayout& layout, const Checkpoint* mtp_file,
                      std::set<std::string>& keys_read) {
  if (is_mtp_file(checkpoint)) {
    fail("{}: holds only an MTP head; run its model, and name this file with --speculate",
         checkpoint.location().path.string());
  }
  refuse_rotated_weights(checkpoint);
  if (mtp_file != nullptr) {
    refuse_rotated_weights(*mtp_file);
    const Config& head = mtp_file->config();
    if (const auto other = head.get<std::string>("general.architecture"); other != layout.architecture)
      fail("{}: is a head for {}, but the model is {}", head.source(), other, layout.architecture);
  }
  if (!checkpoint.is_gguf()) return text_config(checkpoint.config());
  return checkpoint.config().recording(keys_read).prefixed(std::string(layout.architecture) + ".");
}

std::string decoder_prefix(const Checkpoint& checkpoint) {
  // Some releases of transformers 5 repeat a part of the prefix when they save. A bare decoder, as
  // embedding models are saved, has no prefix.
  for (std::string prefix : {"language_model.model.", "model.language_model.",
                             "model.language_model.language_model.language_model.", "model.llm.", ""}) {
    const std::string first_layer = prefix + "layers.0.";
    if (std::ranges::any_of(checkpoint.tensors(),
                            [&](const auto& entry) { return entry.first.starts_with(first_layer); }))
      return prefix;
  }
  return "model.";
}

// Beside the head's first layer, such a file has any further ones, and copies of the model's embeddings.
void check_mtp_file(Checkpoint& file, std::string_view architecture) {
  const Config keys = file.config().prefixed(std::string(architecture) + ".");
  const std::size_t blocks = std::min(keys.size("block_count"), ModelConfig::kMaxCount);
  for (std::size_t later = 1; later < std::min(keys.size("nextn_predict_layers"), blocks); ++later)
    file.ignore_all(fmt::format("blk.{}.", blocks - later), Checkpoint::Role::kUnneeded);
  for (const char* prefix : {"token_embd.", "output_norm.", "output_hc_", "output."})
    file.ignore_all(prefix, Checkpoint::Role::kUnneeded);
  file.check_all_used();
}

}  // namespace

bool has_mtp_head(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.tensors(), [](const auto& entry) {
    return entry.first.find(".eh_proj.") != std::string::npos ||
           entry.first.find("mtp.fc") != std::string::npos;
  });
}

bool is_mtp_file(const Checkpoint& checkpoint) {
  return checkpoint.is_gguf() && !checkpoint.has("blk.0.attn_norm.weight") &&
         !checkpoint.has("blk.0.hc_attn_norm.weight") && has_mtp_head(checkpoint);
}

std::size_t find_layout(const Checkpoint& checkpoint, std::span<const FileLayout* const> layouts) {
  const Config& config = checkpoint.config();
  const char* key = checkpoint.is_gguf() ? "general.architecture" : "model_type";
  const auto type = config.get<std::string>(key);
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    if (layouts[i]->claims != nullptr && layouts[i]->claims(type, text_config(config))) return i;
  }
  std::vector<std::string> supported;
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const FileLayout& layout = *layouts[i];
    Spellings names = {checkpoint.is_gguf() ? layout.architecture : layout.model_type};
    if (!checkpoint.is_gguf()) std::ranges::copy(layout.other_model_types, std::back_inserter(names));
    for (const std::string_view name : names) {
      if (type == name || type == supported.emplace_back(name) + "_text") return i;
    }
  }
  config.refuse(key, fmt::format("is '{}', which is not supported; supported are {}", type,
                                 fmt::join(supported, ", ")));
}

ModelSource::ModelSource(Checkpoint& checkpoint, const FileLayout& layout, const ReadOptions& options)
    : checkpoint_(checkpoint),
      options_(options),
      config_(decoder_config(checkpoint, layout, options.mtp_file, keys_read_), checkpoint.is_gguf(), layout),
      context_{layout, config_, options.recipe, options.exported,
               layout.has_zero_centered_norms != nullptr && layout.has_zero_centered_norms(checkpoint)},
      decoder_prefix_(decoder_prefix(checkpoint)),
      pooling_(read_pooling(checkpoint, options.pooling)) {
  if (checkpoint.is_gguf()) {
    // In a GGUF only the tensors tell these.
    config_.derive("vocab_size", std::clamp<std::size_t>(checkpoint.shape_of("token_embd.weight").front(), 1,
                                                         Config::kMaxSize));
    config_.derive("tie_word_embeddings", true);
    config_.derive("attention_bias", checkpoint.has("blk.0.attn_output.bias"));
  } else if (checkpoint.config().get<bool>("tie_word_embeddings", false)) {
    config_.derive("tie_word_embeddings", true);  // which a multimodal config may state outside text_config
  }
}

std::string ModelSource::layer_prefix(std::size_t index) const {
  return fmt::format("{}layers.{}.", decoder_prefix_, index);
}

TensorScope ModelSource::layer(std::size_t index) const {
  const std::string hf_prefix = layer_prefix(index);
  const std::string gguf_prefix = fmt::format("blk.{}.", index);
  // Old checkpoints store the RoPE frequencies, which the config gives too.
  checkpoint_.ignore((checkpoint_.is_gguf() ? gguf_prefix : hf_prefix + "self_attn.") +
                     "rotary_emb.inv_freq");
  return {context_, checkpoint_, hf_prefix, gguf_prefix};
}

ModelSource::Embeddings ModelSource::embeddings(std::size_t hidden_size) const {
  const Shape shape = {config_.size("vocab_size"), hidden_size};
  const TensorScope top(context_, checkpoint_,
                        checkpoint_.has_module("language_model.lm_head") ? "language_model." : "", "");
  if (!pooling_.keeps_lm_head()) {
    for (const char* head : {"lm_head", "score"})
      checkpoint_.ignore_all(top.module_path(head) + ".", Checkpoint::Role::kUnneeded);
    Embeddings embeddings{decoder().matrix({"embed_tokens", shape}), std::nullopt};
    if (pooling_.ranks())
      embeddings.classifier = top.matrix({"score", {pooling_.classifier_rows, hidden_size}});
    return embeddings;
  }
  const bool may_tie = config_.flag("tie_word_embeddings", false);
  // A folder's writer may keep either one of two tied matrices.
  if (may_tie && !checkpoint_.is_gguf() && top.has_module("lm_head") && !decoder().has_module("embed_tokens"))
    return {top.matrix({"lm_head", shape}), std::nullopt};
  if (!may_tie || top.has_module("lm_head"))
    return {decoder().matrix({"embed_tokens", shape}), top.matrix({"lm_head", shape})};
  // A tied embedding needs the LM head's precision, so it is declared as that.
  const StoredMatrix stored = checkpoint_.matrix(decoder().module_path("embed_tokens"), shape);
  return {top.declare({"lm_head", shape}, {stored}).front(), std::nullopt};
}

std::optional<ModelSource::MtpScopes> ModelSource::mtp() const {
  if (!options_.mtp_head || pooling_.mode != Pooling::Mode::kNone) return std::nullopt;
  Checkpoint& files = options_.mtp_file != nullptr ? *options_.mtp_file : checkpoint_;
  const std::string block = fmt::format("blk.{}.", config_.count("num_hidden_layers"));
  for (const std::string prefix : kMtpPrefixes) {
    const TensorScope head = TensorScope(context_, files, prefix, block).within("mtp.");
    if (head.has_module("fc") || head.has_module("fc_hidden"))
      return MtpScopes{head, {context_, files, prefix + "mtp.layers.0.", block}};
  }
  // GLM's head is the layer after the last.
  const TensorScope next(context_, files, layer_prefix(config_.count("num_hidden_layers")), block);
  if (next.within("mtp.").has_module("fc")) return MtpScopes{next.within("mtp."), next};
  return std::nullopt;
}

void ModelSource::ignore_other_parts() {
  for (const char* prefix : {"vision_tower.", "mm_projector.", "model.visual.", "model.vision_tower.",
                             "model.language_model.visual.", "visual.", "v."})
    checkpoint_.ignore_all(prefix, Checkpoint::Role::kVision);
  for (const std::string prefix : kMtpPrefixes)
    checkpoint_.ignore_all(prefix + "mtp.", Checkpoint::Role::kMtpHead);
  for (std::size_t index = config_.count("num_hidden_layers");
       checkpoint_.has_module(layer_prefix(index) + "eh_proj"); ++index)
    checkpoint_.ignore_all(layer_prefix(index), Checkpoint::Role::kMtpHead);
  if (!checkpoint_.is_gguf()) return;
  // A GGUF counts the MTP head's layers among its blocks.
  const std::size_t blocks = std::min(config_.file().size("block_count"), 2 * ModelConfig::kMaxCount);
  for (std::size_t index = config_.count("num_hidden_layers"); index < blocks; ++index)
    checkpoint_.ignore_all(fmt::format("blk.{}.", index), Checkpoint::Role::kMtpHead);
}

void ModelSource::finish(bool has_composed_mtp_head) {
  const std::string architecture(context_.layout.architecture);
  const std::string path = checkpoint_.location().path;
  if (checkpoint_.is_gguf()) refuse_unread_keys(checkpoint_.config(), architecture, keys_read_);
  if (options_.mtp_head && !has_composed_mtp_head) {
    if (options_.mtp_file == nullptr) fail("{}: has no MTP head to speculate with", path);
    fail("{}: is the head of a model with another number of layers than {}",
         options_.mtp_file->location().path.string(), path);
  }
  if (options_.mtp_file != nullptr) check_mtp_file(*options_.mtp_file, architecture);
  ignore_other_parts();
  checkpoint_.check_all_used();
  if (options_.exported == nullptr) return;
  GgufKeys& exported = options_.exported->keys;
  // The keys for RoPE are there already, and lack the prefix too.
  GgufKeys keys = std::exchange(exported, {});
  config_.add_gguf_keys(keys);
  exported["general.architecture"] = architecture;
  for (const auto& [key, value] : keys) exported[fmt::format("{}.{}", architecture, key)] = value;
}

}  // namespace sluice
