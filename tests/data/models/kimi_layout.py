"""The tensors of a Kimi checkpoint as Moonshot publishes it: (name, dtype, shape) for a config.json."""


def mlp(prefix, width, inner):
    yield f"{prefix}gate_proj.weight", "BF16", [inner, width]
    yield f"{prefix}up_proj.weight", "BF16", [inner, width]
    yield f"{prefix}down_proj.weight", "BF16", [width, inner]


def delta_attention(c, k3):
    hidden, linear = c["hidden_size"], c["linear_attn_config"]
    heads, dim = linear["num_heads"], linear["head_dim"]
    wide = "F32" if k3 else "BF16"
    for x in "qkv":
        yield f"{x}_proj.weight", "BF16", [heads * dim, hidden]
        yield f"{x}_conv1d.weight", wide, [heads * dim, 1, linear["short_conv_kernel_size"]]
    for x in "f" if k3 else "fg":
        yield f"{x}_a_proj.weight", "BF16", [dim, hidden]
        yield f"{x}_b_proj.weight", "BF16", [heads * dim, dim]
    if k3:
        yield "g_proj.weight", "BF16", [heads * dim, hidden]
    yield "A_log", "F32", [dim] if k3 else [1, 1, heads, 1]
    yield "dt_bias", "F32", [heads * dim]
    yield "b_proj.weight", "BF16", [heads, hidden]
    yield "o_norm.weight", wide, [dim]
    yield "o_proj.weight", "BF16", [hidden, heads * dim]


def latent_attention(c, k3):
    hidden, heads, rank = c["hidden_size"], c["num_attention_heads"], c["kv_lora_rank"]
    own, shared, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
    if k3:
        yield "q_a_proj.weight", "BF16", [c["q_lora_rank"], hidden]
        yield "q_a_layernorm.weight", "BF16", [c["q_lora_rank"]]
        yield "q_b_proj.weight", "BF16", [heads * (own + shared), c["q_lora_rank"]]
        yield "g_proj.weight", "BF16", [heads * value, hidden]
    else:
        yield "q_proj.weight", "BF16", [heads * (own + shared), hidden]
    if dsa := c.get("dsa_config"):
        count, dim = dsa["index_num_heads"], dsa["index_head_dim"]
        yield "indexer.wq_b.weight", "BF16", [count * dim, c["q_lora_rank"]]
        yield "indexer.wk.weight", "BF16", [dim, hidden]
        yield "indexer.k_norm.weight", "BF16", [dim]
        yield "indexer.k_norm.bias", "BF16", [dim]
        yield "indexer.weights_proj.weight", "BF16", [count, hidden]
    yield "kv_a_proj_with_mqa.weight", "BF16", [rank + shared, hidden]
    yield "kv_a_layernorm.weight", "BF16", [rank]
    yield "kv_b_proj.weight", "BF16", [heads * (own + value), rank]
    yield "o_proj.weight", "BF16", [hidden, heads * value]


def experts(c, k3):
    hidden, inner = c["hidden_size"], c["moe_intermediate_size"]
    width = c["routed_expert_hidden_size"] if k3 else hidden
    yield "gate.weight", "BF16", [c["num_experts"], hidden]
    yield "gate.e_score_correction_bias", "F32" if k3 else "BF16", [c["num_experts"]]
    yield from mlp("shared_experts.", hidden, c["num_shared_experts"] * inner)
    if k3:
        yield "routed_expert_down_proj.weight", "BF16", [width, hidden]
        yield "routed_expert_up_proj.weight", "BF16", [hidden, width]
        yield "routed_expert_norm.weight", "BF16", [width]
    for e in range(c["num_experts"]):
        for name, rows, cols in ("w1", inner, width), ("w2", width, inner), ("w3", inner, width):
            if k3:
                yield f"experts.{e}.{name}.weight_packed", "U8", [rows, cols // 2]
                yield f"experts.{e}.{name}.weight_scale", "U8", [rows, cols // 32]
            else:
                yield f"experts.{e}.{name}.weight", "BF16", [rows, cols]


def under(prefix, tensors):
    return ((prefix + name, dtype, shape) for name, dtype, shape in tensors)


def decoder(c, k3):
    hidden = c["hidden_size"]
    sites = ["model.output_attn_res"]
    yield "model.embed_tokens.weight", "BF16", [c["vocab_size"], hidden]
    for index in range(c["num_hidden_layers"]):
        layer = f"model.layers.{index}."
        mixer = delta_attention if index + 1 in c["linear_attn_config"]["kda_layers"] else latent_attention
        sites += [layer + "self_attention_res", layer + "mlp_res"]
        yield layer + "input_layernorm.weight", "BF16", [hidden]
        yield layer + "post_attention_layernorm.weight", "BF16", [hidden]
        yield from under(layer + "self_attn.", mixer(c, k3))
        if index < c["first_k_dense_replace"]:
            yield from mlp(layer + "mlp.", hidden, c["intermediate_size"])
        else:
            yield from under(layer + "block_sparse_moe.", experts(c, k3))
    for site in sites if k3 else []:
        yield site + "_norm.weight", "BF16", [hidden]
        yield site + "_proj.weight", "BF16", [1, hidden]
    yield "model.norm.weight", "BF16", [hidden]
    yield "lm_head.weight", "BF16", [c["vocab_size"], hidden]


def vision_tower(config):
    """The defaults are the release's."""
    hidden, text = config.get("vt_hidden_size", 1024), config.get("text_hidden_size", 7168)
    heads, middle = config.get("qkv_hidden_size", 1536), config.get("vt_intermediate_size", 4096)
    table = [config.get(f"init_pos_emb_{side}", 64) for side in ("height", "width")]
    shapes = {
        "vision_tower.patch_embed.proj": [hidden, 3, 14, 14],
        "vision_tower.patch_embed.pos_emb": [*table, hidden],
        "vision_tower.encoder.final_layernorm": [hidden],
        "mm_projector.proj.0": [4 * hidden, 4 * hidden],
        "mm_projector.proj.2": [text, 4 * hidden],
        "mm_projector.post_norm": [text],
    }
    block = {"norm0": [hidden], "norm1": [hidden], "wqkv": [3 * heads, hidden], "wo": [hidden, heads]}
    block |= {"mlp.fc0": [middle, hidden], "mlp.fc1": [hidden, middle]}
    for index in range(config.get("vt_num_hidden_layers", 27)):
        shapes |= {f"vision_tower.encoder.blocks.{index}.{name}": shape for name, shape in block.items()}
    return ((name + ".weight", "BF16", shape) for name, shape in shapes.items())


def tensors(config):
    if "text_config" not in config:
        return list(decoder(config, False))
    text = under("language_model.", decoder(config["text_config"], True))
    return [*text, *(vision_tower(config["vision_config"]) if "vision_config" in config else [])]
