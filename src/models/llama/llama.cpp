#include "models/llama/llama.h"

#include <fmt/format.h>

#include "layers/feed_forward.h"
#include "models/attention.h"
#include "models/rope.h"

namespace sluice {
namespace {

void refuse_variants(const Settings& settings) {
  settings.choice("hidden_act", {"silu"});
  for (const char* key : {"mlp_bias", "use_sliding_window", "rope_traditional"})
    settings.require_flag({key, ""}, false);
  const Config& config = settings.config();
  for (const std::string& type : config.get<std::vector<std::string>>("layer_types", {})) {
    if (type != "full_attention")
      config.refuse("layer_types", fmt::format("has '{}', but only full_attention is supported", type));
  }
  if (config.size("expert_count", 0) != 0)
    config.refuse("expert_count", "marks a Mixtral, which is not supported");
}

// In a Llama GGUF, the two entries of a rotary pair are neighbours.
void export_pairs_side_by_side(const Scope& scope, std::size_t head_dim) {
  for (const char* name : {"attn_q.weight", "attn_k.weight"}) {
    GgufTensor* tensor = scope.exported(name);
    if (tensor == nullptr) return;
    std::vector<std::size_t> order(tensor->values.rows);
    for (std::size_t row = 0; row < order.size(); ++row)
      order[row] = row / head_dim * head_dim + row % head_dim / 2 + row % 2 * head_dim / 2;
    tensor->values = with_row_order(tensor->values, order);
  }
}

}  // namespace

void compose_llama(const Settings& settings, const Scope& root, Model& model) {
  const bool qwen = model.architecture == "qwen3";
  const DecoderConfig config = DecoderConfig::read(settings);
  const std::size_t inner = settings.size({"intermediate_size", "feed_forward_length"});
  const AttentionShape shape = read_attention_shape(
      settings, qwen ? 128 : config.hidden / settings.size({"num_attention_heads", "attention.head_count"}));
  refuse_variants(settings);

  read_ends(settings, config, root, 2048, model);
  GroupedAttention::Rope rope = read_rope(settings, root, shape.key_dim);
  rope.adjacent_pairs = root.is_gguf() && !qwen;

  for (std::size_t index = 0; index < config.layers; ++index) {
    const Scope layer = decoder_scope(root).layer(index);
    const Scope attention = layer.within({"self_attn.", ""});
    GroupedAttention::Weights weights = read_attention(attention, shape, config.hidden);
    weights.rope = rope;
    if (qwen) {
      read_head_norms(attention, shape, config.epsilon, weights);
    } else {
      export_pairs_side_by_side(attention, shape.key_dim);
    }
    model.add({{layer.norm({"input_layernorm", "attn_norm"}, config.hidden, config.epsilon)},
               std::make_unique<GroupedAttention>(shape, weights, model.state)});
    model.add({{layer.norm({"post_attention_layernorm", "ffn_norm"}, config.hidden, config.epsilon)},
               std::make_unique<DenseMlp>(layer.within({"mlp.", ""}).mlp(config.hidden, inner))});
  }
}

}  // namespace sluice
