#include "models/attention.h"

#include <fmt/format.h>

#include <algorithm>

namespace sluice {

AttentionShape read_attention_shape(const Settings& settings, std::size_t usual_head_dim) {
  const Name kv_name{"num_key_value_heads", "attention.head_count_kv"};
  const std::size_t heads = settings.count({"num_attention_heads", "attention.head_count"});
  std::size_t kv_heads = 1;
  if (settings.is_gguf() && settings.config().has_list(kv_name.gguf)) {  // 0 for the other kinds of layer
    for (const std::int64_t count : settings.config().get<std::vector<std::int64_t>>(kv_name.gguf)) {
      if (count < 0) settings.refuse(kv_name, fmt::format("has the negative entry {}", count));
      kv_heads = std::max<std::size_t>(kv_heads, count);
    }
  } else {
    kv_heads = settings.size(kv_name, heads);
  }
  if (heads % kv_heads != 0)
    settings.refuse(kv_name, fmt::format("is {}, which does not divide {} heads", kv_heads, heads));
  settings.require_flag({"attention_bias", ""}, false);
  const std::size_t head_dim =
      settings.count({"head_dim", "attention.key_length"}, AttentionShape::kDimUnit,
                     usual_head_dim == 0 ? std::nullopt : std::optional(usual_head_dim));
  settings.record_size("attention.value_length", head_dim);
  return {heads, kv_heads, head_dim, head_dim};
}

GroupedAttention::Weights read_attention(const Scope& scope, const AttentionShape& shape, std::size_t hidden,
                                         bool gated_queries) {
  scope.checkpoint().ignore(scope.path({"rotary_emb.inv_freq", "rotary_emb.inv_freq"}));
  const std::size_t query_rows = (gated_queries ? 2 : 1) * shape.heads * shape.key_dim;
  const std::vector<StoredMatrix> qkv =
      scope.stored_parts({"", "attn_qkv"},
                         {{{"q_proj", "attn_q"}, query_rows},
                          {{"k_proj", "attn_k"}, shape.kv_heads * shape.key_dim},
                          {{"v_proj", "attn_v"}, shape.kv_heads * shape.value_dim}},
                         hidden);
  const StoredMatrix queries = scope.declare("attn_q", {query_rows, hidden}, qkv[0]);
  GroupedAttention::Weights weights{
      .query = scope.list(gated_queries ? rows_of_each(queries, shape.heads, 0, shape.key_dim) : queries),
      .key = scope.list("attn_k", qkv[1]),
      .value = scope.list("attn_v", qkv[2]),
      .output = scope.matrix({"o_proj", "attn_output"}, hidden, shape.heads * shape.value_dim)};
  if (gated_queries)
    weights.gate = scope.list(rows_of_each(queries, shape.heads, shape.key_dim, shape.key_dim));
  return weights;
}

void read_head_norms(const Scope& scope, const AttentionShape& shape, float epsilon,
                     GroupedAttention::Weights& weights) {
  weights.query_norm = scope.norm({"q_norm", "attn_q_norm"}, shape.key_dim, epsilon);
  weights.key_norm = scope.norm({"k_norm", "attn_k_norm"}, shape.key_dim, epsilon);
}

}  // namespace sluice
