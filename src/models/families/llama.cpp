// Llama: GQA with RoPE, and a dense MLP, in every layer. Dense Qwen3 adds an RMSNorm of each query and key.
#include "models/compose.h"

namespace sluice {
namespace {

void compose_dense(const ModelSource& source, Model& model, bool is_qwen3) {
  const ModelConfig& config = source.config();
  const DecoderBuilder decoder(source, model, {.max_position_embeddings = 2048});
  config.choice("hidden_act", {"silu"});
  config.require_flag("mlp_bias", false);
  config.require_flag("rope_traditional", false);
  decoder.require_full_attention();
  const AttentionShape shape = read_attention_shape(
      config, is_qwen3 ? 128 : decoder.hidden_size() / config.size("num_attention_heads"));
  const GqaConfig attention{shape, decoder.rope(shape.key_dim), is_qwen3,
                            config.flag("attention_bias", false)};

  for (std::size_t index = 0; index < decoder.layers(); ++index) {
    const WeightScope layer = decoder.layer(index);
    model.add({pre_norm(layer.norm("input_layernorm")), read_gqa(layer, attention, model.state)});
    model.add({pre_norm(layer.norm("post_attention_layernorm")),
               read_dense_mlp(layer, config.size("intermediate_size"))});
  }
}

}  // namespace

void compose_llama(const ModelSource& source, Model& model) { compose_dense(source, model, false); }

void compose_qwen3(const ModelSource& source, Model& model) { compose_dense(source, model, true); }

}  // namespace sluice
