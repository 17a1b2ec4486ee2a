#include "formats/unread_keys.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace sluice {
namespace {

// A family that does not read one of these keys computes the same logits whatever its value.
// An entry that ends in a dot stands for every key that starts with it.
constexpr std::string_view kHarmlessKeys[] = {
    // The tensors' names and shapes say the same.
    "vocab_size", "feed_forward_length", "leading_dense_block_count", "full_attention_interval",
    "attention.key_length", "attention.value_length", "expert_feed_forward_length", "expert_shared_count",
    "expert_shared_feed_forward_length", "tensor_data_layout", "split.",
    // Every family reads these if the model has a router.
    "expert_used_count", "expert_group_count", "expert_group_used_count", "expert_gating_func",
    "expert_weights_norm", "expert_weights_scale", "norm_top_k_prob",
    // Every family reads these if the model has rotary positions of the kind that they apply to.
    "rope.freq_base", "rope.freq_base_swa", "rope.scale_linear", "rope.scaling.type", "rope.scaling.factor",
    "rope.scaling.attn_factor", "rope.scaling.original_context_length", "rope.scaling.yarn_attn_factor",
    "rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow", "rope.scaling.yarn_ext_factor",
    "rope.scaling.yarn_truncate",
    // The Qwen hybrids read the first of M-RoPE's sections that they find, and always interleave them. For
    // text, any division of the pairs is plain RoPE.
    "rope.dimension_sections", "rope.section_order", "rope.mrope_interleaved", "rope.mrope_section",
    "mrope_sections",
    // Ollama's files include the vision tower.
    "vision.", "image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id",
    // This stands for an image in an n-gram.
    "ple.image_token_id",
    // These say how the model was trained, or what to do with its output.
    "rope.scaling.finetuned", "pooling_type", "classifier.output_labels", "decision.",
    // The converter copies this from any config that has it. The families that have a LayerNorm read it.
    "attention.layer_norm_epsilon"};

// Each of these keys turns on something that is not supported, unless it is zero or false.
constexpr std::string_view kKeysHarmlessAtZero[] = {
    "attention.clamp_kqv",     "attention.max_alibi_bias",
    "attention.scale",         "attention.sliding_window",
    "attn_logit_softcapping",  "embedding_scale",
    "final_logit_softcapping", "logit_scale",
    "nextn_predict_layers",    "residual_scale",
    "rope.scaling.alpha",      "rope.scaling.yarn_log_multiplier",
    "ssm.v_head_reordered",    "use_parallel_residual"};

bool is_harmless(std::string_view key, const Json& value) {
  const auto matches = [&](std::string_view entry) {
    return entry.ends_with('.') ? key.starts_with(entry) : key == entry;
  };
  const bool is_zero =
      value.is_boolean() ? !value.get<bool>() : value.is_number() && value.get<double>() == 0;
  return std::ranges::any_of(kHarmlessKeys, matches) ||
         (is_zero && std::ranges::any_of(kKeysHarmlessAtZero, matches));
}

}  // namespace

void refuse_rotated_weights(const Checkpoint& checkpoint) {
  constexpr std::string_view kComplaint = "marks weights with a Hadamard rotation, which is not supported";
  const Path manifest = checkpoint.location().path / "hadamard_packing.json";
  if (std::error_code ignored; !checkpoint.is_gguf() && exists(manifest, ignored))
    fail("{}: {}", manifest.string(), kComplaint);
  for (const std::string& key : checkpoint.config().keys()) {
    if (key.starts_with("prism.hadamard.")) checkpoint.config().refuse(key, kComplaint);
  }
}

void refuse_unread_keys(const Config& metadata, const std::string& architecture,
                        const std::set<std::string>& read) {
  const std::string prefix = architecture + ".";
  for (const std::string& key : metadata.keys()) {
    if (key.starts_with(prefix) && !read.contains(key) &&
        !is_harmless(std::string_view(key).substr(prefix.size()), metadata.json().at(key)))
      metadata.refuse(key, "is not supported, and running without it could give wrong results");
  }
}

}  // namespace sluice
