// The table of names that the families share.
#include "formats/model_config.h"
#include "formats/transforms.h"

#include <nlohmann/json.hpp>

namespace sluice {
namespace {

std::vector<KeyRow> shared_keys() {
  return {{"vocab_size", "vocab_size"},
          {"hidden_size", "embedding_length"},
          {"num_hidden_layers", "block_count"},
          {"max_position_embeddings", "context_length"},
          {"rms_norm_eps", "attention.layer_norm_rms_epsilon"},
          {"intermediate_size", "feed_forward_length"},
          // Attention.
          {"is_causal", "attention.causal"},
          {"num_attention_heads", "attention.head_count"},
          {"num_key_value_heads", "attention.head_count_kv"},
          {"head_dim", "attention.key_length"},
          {"sliding_window", "attention.sliding_window"},
          {"rope_interleave", "", {}},
          // MLA.
          {"q_lora_rank", "attention.q_lora_rank"},
          {"kv_lora_rank", "attention.kv_lora_rank"},
          {"qk_rope_head_dim", "rope.dimension_count"},
          {"v_head_dim", "attention.value_length_mla"},
          // Sparse attention. A family that has it says what its config.json calls this.
          {"indexer_budget", "", {}},
          // Linear attention.
          {"linear_num_value_heads", "ssm.time_step_rank"},
          {"linear_num_key_heads", "ssm.group_count"},
          {"linear_key_head_dim", "ssm.state_size"},
          {"linear_conv_kernel_dim", "ssm.conv_kernel"},
          {"linear_value_heads_tiled", "", {}},
          // Experts.
          {"num_experts", "expert_count", {"num_experts", "num_local_experts"}},
          {"num_experts_per_tok", "expert_used_count"},
          {"moe_intermediate_size", "expert_feed_forward_length"},
          {"shared_expert_intermediate_size", "expert_shared_feed_forward_length"},
          {"num_shared_experts", "expert_shared_count", {"num_shared_experts", "n_shared_experts"}},
          {"first_k_dense_replace", "leading_dense_block_count"},
          // A family whose config.json has one of the following gives it a row of its own. For the others,
          // transformers would not read it.
          {"mlp_layer_types", "", {}},
          {"n_group", "expert_group_count", {}},
          {"topk_group", "expert_group_used_count", {}},
          {"norm_topk_prob", "expert_weights_norm", {}},
          {"routed_scaling_factor", "expert_weights_scale", {}},
          {"scoring_func", "", {}}};
}

std::vector<TensorRow> shared_tensors() {
  return {{"embed_tokens", {"token_embd"}},
          {"norm", {"output_norm"}},
          {"lm_head", {"output"}},
          {"score", {"cls.output"}},
          {"input_layernorm", {"attn_norm"}},
          {"post_attention_layernorm", {"ffn_norm"}},
          // GQA.
          {"self_attn.q_proj", {"attn_q"}},
          {"self_attn.k_proj", {"attn_k"}},
          {"self_attn.v_proj", {"attn_v"}},
          {"self_attn.o_proj", {"attn_output"}},
          {"self_attn.q_norm", {"attn_q_norm"}},
          {"self_attn.k_norm", {"attn_k_norm"}},
          {"self_attn.gate_proj", {"attn_gate"}},
          // MLA.
          {"self_attn.q_a_proj", {"attn_q_a"}},
          {"self_attn.q_a_layernorm", {"attn_q_a_norm"}},
          {"self_attn.q_b_proj", {"attn_q_b"}},
          {"self_attn.kv_a_proj_with_mqa", {"attn_kv_a_mqa"}},
          {"self_attn.kv_a_layernorm", {"attn_kv_a_norm"}},
          {"self_attn.k_b_proj", {"attn_k_b"}, {"self_attn.embed_q"}},
          {"self_attn.v_b_proj", {"attn_v_b"}, {"self_attn.unembed_out"}},
          {"self_attn.g_proj", {"attn_gate"}},
          // Linear attention.
          {"linear_attn.A", {"ssm_a"}, {"linear_attn.A_log"}, {.from_hf = negated_exp}},
          {"linear_attn.dt_bias", {"ssm_dt.bias", "ssm_dt"}},
          // MLPs and experts.
          {"mlp.gate_proj", {"ffn_gate"}},
          {"mlp.up_proj", {"ffn_up"}},
          {"mlp.down_proj", {"ffn_down"}},
          {"mlp.gate", {"ffn_gate_inp"}},
          {"mlp.gate.e_score_correction_bias",
           {"exp_probs_b.bias"},
           {"mlp.gate.e_score_correction_bias", "mlp.e_score_correction_bias"}},
          {"mlp.experts.gate_proj", {"ffn_gate_exps"}},
          {"mlp.experts.up_proj", {"ffn_up_exps"}},
          {"mlp.experts.down_proj", {"ffn_down_exps"}},
          {"mlp.experts.gate_up_proj", {"ffn_gate_up_exps"}},
          {"mlp.shared_experts.gate_proj", {"ffn_gate_shexp"}},
          {"mlp.shared_experts.up_proj", {"ffn_up_shexp"}},
          {"mlp.shared_experts.down_proj", {"ffn_down_shexp"}},
          {"mlp.shared_expert_gate", {"ffn_gate_inp_shexp"}},
          // The MTP head, apart from its decoder layer.
          {"mtp.embed_tokens", {"nextn.embed_tokens"}},
          {"mtp.pre_fc_norm_embedding", {"nextn.enorm"}},
          {"mtp.pre_fc_norm_hidden", {"nextn.hnorm"}},
          {"mtp.fc", {"nextn.eh_proj"}},
          {"mtp.fc_embedding", {"nextn.e_proj"}},
          {"mtp.fc_hidden", {"nextn.h_proj"}},
          {"mtp.norm", {"nextn.shared_head_norm"}},
          {"mtp.lm_head", {"nextn.shared_head_head"}}};
}

std::vector<FusionRow> shared_fusions() {
  return {{"self_attn.q_proj", {"attn_qkv"}, {}, split_rows},
          {"self_attn.k_b_proj", {"attn_kv_b"}, {"self_attn.kv_b_proj"}, split_kv_b_proj, true}};
}

// A GGUF may list the KV heads by layer, with 0 for the layers of other kinds.
void derive_kv_heads(ModelConfig& config) {
  const std::string key = config.file_key("num_key_value_heads");
  if (!config.file().has_list(key)) return;
  std::int64_t heads = 1;
  for (const std::int64_t count : config.file().get<std::vector<std::int64_t>>(key)) {
    if (count < 0) config.file().refuse(key, fmt::format("has the negative entry {}", count));
    heads = std::max(heads, count);
  }
  config.derive("num_key_value_heads", heads, key);
}

void derive_router(ModelConfig& config) {
  const Config& file = config.file();
  if (const std::size_t code = file.size("expert_gating_func", 0); code != 0) {
    if (code > 2) file.refuse("expert_gating_func", "must be 1 (softmax) or 2 (sigmoid)");
    config.derive("scoring_func", code == 1 ? "softmax" : "sigmoid", "expert_gating_func");
  }
  // Ollama's converter has its own name for this key.
  if (!config.has("norm_topk_prob") && file.has("norm_top_k_prob"))
    config.derive("norm_topk_prob", file.get<bool>("norm_top_k_prob"), "norm_top_k_prob");
  if (file.get<double>("expert_weights_scale", 0) == 0) config.derive("routed_scaling_factor", 1);
}

void shared_config_from_gguf(ModelConfig& config) {
  derive_kv_heads(config);
  derive_router(config);
}

void shared_config_to_gguf(const ModelConfig& config, GgufKeys& keys) {
  if (config.was_read("head_dim")) keys["attention.value_length"] = config.gguf_size("head_dim");
  if (config.was_read("scoring_func"))
    keys["expert_gating_func"] = config.as_read<std::string_view>("scoring_func") == "softmax" ? 1U : 2U;
}

}  // namespace

const FileLayout& shared_layout() {
  static const FileLayout layout = {.keys = shared_keys(),
                                    .tensors = shared_tensors(),
                                    .fusions = shared_fusions(),
                                    .config_from_gguf = shared_config_from_gguf,
                                    .config_to_gguf = shared_config_to_gguf};
  return layout;
}

}  // namespace sluice
