"""The tiny models' settings. Sizes are distinct and awkward on purpose."""

KIMI = {
    "model_type": "kimi_linear",
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "kv_lora_rank": 96,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 8,
    "v_head_dim": 64,
    "mla_use_nope": True,
    "linear_attn_config": {
        "kda_layers": [1, 3],
        "full_attn_layers": [2],
        "num_heads": 3,
        "head_dim": 32,
        "short_conv_kernel_size": 4,
    },
    "first_k_dense_replace": 1,
    "num_experts": 6,
    "num_experts_per_token": 2,
    "num_shared_experts": 1,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 2.446,
    "model_max_length": 4096,
    "head_dim": 72,
    "rope_theta": 10000.0,
}

LLAMA = {
    "model_type": "llama",
    "hidden_size": 60,
    "intermediate_size": 88,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "max_position_embeddings": 512,
    "rope_theta": 5000.0,
    "tie_word_embeddings": True,
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN_SCALING = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}

K3 = {
    **KIMI,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "kv_lora_rank": 64,
    "v_head_dim": 32,
    "q_lora_rank": 96,
    "mla_use_output_gate": True,
    "linear_attn_config": {
        "kda_layers": [1, 2, 4],
        "full_attn_layers": [3],
        "num_heads": 2,
        "head_dim": 32,
        "short_conv_kernel_size": 4,
        "gate_lower_bound": -5.0,
        "use_full_rank_gate": True,
    },
    # Low enough to bend activations of ordinary size.
    "hidden_act": "situ",
    "activation_situ_beta": 1.5,
    "activation_situ_linear_beta": 2.5,
    "attn_res_block_size": 3,
    "routed_expert_hidden_size": 32,
    "latent_moe_use_norm": True,
    "num_shared_experts": 2,
    "routed_scaling_factor": 1.0,
}
MXFP4 = {
    "quant_method": "compressed-tensors",
    "format": "mxfp4-pack-quantized",
    "config_groups": {
        "experts": {"weights": {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32}}
    },
}

SMALL = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "max_position_embeddings": 4096,
    "rope_theta": 5000.0,
}
ROUTED = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}

QWEN3 = {
    **SMALL,
    "model_type": "qwen3",
    "num_hidden_layers": 2,
    "hidden_size": 160,
    "tie_word_embeddings": True,
}
QWEN3_MOE = {
    **SMALL,
    **ROUTED,
    "model_type": "qwen3_moe",
    "num_hidden_layers": 2,
    "norm_topk_prob": True,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "tie_word_embeddings": False,
}
AFMOE = {
    **SMALL,
    **ROUTED,
    "model_type": "afmoe",
    "num_hidden_layers": 4,
    "num_dense_layers": 2,
    "num_shared_experts": 2,
    "sliding_window": 21,
    "layer_types": ["sliding_attention"] * 3 + ["full_attention"],
    "mup_enabled": True,
    "route_norm": True,
    "route_scale": 2.826,
}

HYBRID = {
    **SMALL,
    "num_hidden_layers": 2,
    "head_dim": 32,
    "partial_rotary_factor": 0.25,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 32,
    "linear_conv_kernel_dim": 4,
}
QWEN3_NEXT = {**HYBRID, **ROUTED, "model_type": "qwen3_next", "shared_expert_intermediate_size": 96}
QWEN35_MOE = {
    **QWEN3_NEXT,
    "model_type": "qwen3_5_moe_text",
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0, "partial_rotary_factor": 0.25},
}
QWEN35 = {**HYBRID, "model_type": "qwen3_5_text", "tie_word_embeddings": True}

# Each family once more, as small as it can be, since every writer makes a copy.
NARROW_SIZES = {"hidden_size": 32, "intermediate_size": 64}
NARROW_ATTENTION = {**NARROW_SIZES, "head_dim": 16}
NARROW_HYBRID = {
    **NARROW_ATTENTION,
    "partial_rotary_factor": 0.5,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
}
NARROW_MROPE = {
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 5000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    }
}
NARROW_EXPERTS = {"num_experts": 3, "shared_expert_intermediate_size": 64}
# mlx-lm needs these stated, as Qwen's configs state them.
EVERY_LAYER_SPARSE = {"decoder_sparse_step": 1, "mlp_only_layers": []}
# llama.cpp's converter needs these stated, as Moonshot's configs state them.
KIMI_ROUTER = {"moe_router_activation_func": "sigmoid", "moe_renormalize": True}
NARROW_KIMI = {
    **NARROW_SIZES,
    **KIMI_ROUTER,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "kv_lora_rank": 32,
    "v_head_dim": 32,
    "num_experts": 3,
}
NARROW = {
    "llama": {**LLAMA, **NARROW_ATTENTION, "num_attention_heads": 4, "tie_word_embeddings": False},
    "qwen3": {**QWEN3, **NARROW_ATTENTION},
    "afmoe": {**AFMOE, **NARROW_ATTENTION, "num_experts": 3, "num_dense_layers": 3},
    "qwen3-next": {**QWEN3_NEXT, **NARROW_HYBRID, **NARROW_EXPERTS},
    "qwen3.5": {**QWEN35, **NARROW_HYBRID, **NARROW_MROPE},
    "qwen3.5-moe": {**QWEN35_MOE, **NARROW_HYBRID, **NARROW_EXPERTS, **NARROW_MROPE},
    "kimi": {**KIMI, **NARROW_KIMI, "linear_attn_config": {**KIMI["linear_attn_config"], "num_heads": 2}},
    "k3": {**K3, **NARROW_KIMI, "q_lora_rank": 32, "num_shared_experts": 1},
}
VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "patch_size": 2,
    "num_position_embeddings": 4,
    "out_hidden_size": 32,
}
K31 = {
    **NARROW["k3"],
    "num_hidden_layers": 3,
    "attn_res_block_size": 2,
    "linear_attn_config": {
        **NARROW["k3"]["linear_attn_config"],
        "kda_layers": [1],
        "full_attn_layers": [2, 3],
    },
    "dsa_config": {
        "dsa_layers": [2, 3],
        "index_topk": 37,
        "index_num_heads": 32,
        "index_head_dim": 12,
        "index_rope_dim": 0,
        "index_k_norm_type": "layernorm",
        "index_norm_eps": 0.3,
    },
}
GLM5_TEXT = {
    "model_type": "glm5_next_text",
    "hidden_size": 32,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "deepseek_sparse_attention", "deepseek_sparse_attention"],
    "indexer_types": ["full", "full", "shared"],
    "mlp_layer_types": ["dense", "sparse", "sparse"],
    "first_k_dense_replace": 1,
    "linear_attn_config": {
        "num_heads": 2,
        "head_dim": 32,
        "short_conv_kernel_size": 4,
        "gate_lower_bound": -4.0,
    },
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "mla_use_nope": True,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 0,
    "v_head_dim": 48,
    "index_n_heads": 13,
    "index_head_dim": 12,
    "index_topk": 48,
    "index_kpool": 4,
    # These are far from their defaults, so that each changes the logits.
    "hc_mult": 4,
    "hc_sinkhorn_iters": 3,
    "hc_eps": 0.02,
    "swiglu_limit": 0.9,
    "n_routed_experts": 5,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 1.7,
    "norm_topk_prob": True,
    "max_position_embeddings": 4096,
}
GLM5 = {
    "model_type": "glm5_next",
    "text_config": GLM5_TEXT,
    "vision_config": {
        "depth": 1,
        "hidden_size": 8,
        "intermediate_size": 8,
        "projection_intermediate_size": 8,
        "num_heads": 1,
        "patch_size": 2,
        "out_hidden_size": 32,
    },
}
# Everything that the release does not have.
GLM5_UNUSUAL = GLM5 | {
    "text_config": GLM5_TEXT
    | {
        "layer_types": ["deepseek_sparse_attention", "linear_attention", "deepseek_sparse_attention"],
        "indexer_types": ["full"] * 3,
        "linear_attn_config": GLM5_TEXT["linear_attn_config"]
        | {"gate_lower_bound": None, "safe_gate": False},
        "index_n_heads": 5,
        "index_topk": 98,
        "index_kpool": 2,
        "hc_mult": 3,
        "hc_sinkhorn_iters": 1,
        "n_shared_experts": 2,
        "num_experts_per_tok": 1,
    }
}
INKLING_TEXT = {
    "model_type": "inkling2_loop_text",
    "vocab_size": 272,
    "unpadded_vocab_size": 261,
    "model_max_length": 4096,
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "layer_types": ["hybrid_sliding", "hybrid_sliding", "hybrid", "hybrid_sliding"],
    "n_layers_per_attn_res_block": 1,
    "loop_config": {"core_start": 1, "core_end": 3, "num_passes": 2, "gate_rank": 5, "is_varloop": False},
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "swa_num_attention_heads": 4,
    "swa_num_key_value_heads": 2,
    "swa_head_dim": 16,
    "sliding_window_size": 21,
    "d_rel": 6,
    "rel_extent": 45,
    "sconv_kernel_size": 4,
    "n_routed_experts": 5,
    "num_experts_per_tok": 2,
    "intermediate_size": 64,
    # With a larger scale, one expert that rounding swaps for another changes all later logits.
    "route_scale": 0.2,
    # These are low enough to bend values of ordinary size.
    "log_scaling_n_floor": 100,
    "log_scaling_alpha": 0.2,
    "qk_l2_clip_threshold": 2.5,
    "rel_l2_clip_threshold": 1.0,
    "mlp_gate_softcap": 1.5,
    "mlp_up_softcap": 2.5,
    "final_logit_softcapping": 4.0,
}
INKLING = {
    "model_type": "inkling2_loop",
    "text_config": INKLING_TEXT,
    "vision_config": {
        "model_type": "inkling2_vision",
        "text_hidden_size": 32,
        "native_patch_size": 2,
        "projection_hidden_dim": 8,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "posemb_grid_size": 2,
    },
}
INKLING_DEEP = INKLING_TEXT | {
    "num_hidden_layers": 7,
    "layer_types": (["hybrid", "hybrid_sliding", "hybrid_sliding"] * 3)[:7],
    "n_layers_per_attn_res_block": 2,
    "loop_config": {"core_start": 2, "core_end": 6, "num_passes": 3, "gate_rank": 3, "is_varloop": True},
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "swa_num_attention_heads": 1,
    "swa_num_key_value_heads": 1,
    "sliding_window_size": 70,
    "rel_extent": 280,
    "sconv_kernel_size": 3,
    "n_routed_experts": 3,
    "intermediate_size": 32,
}
INKLING_WITHOUT_LOOP = INKLING | {
    "model_type": "inkling2",
    "text_config": {key: value for key, value in INKLING_DEEP.items() if key != "loop_config"}
    | {
        "model_type": "inkling2_text",
        "num_hidden_layers": 3,
        "layer_types": INKLING_DEEP["layer_types"][1:4],
    },
}
FLASH_NEXT = {
    **NARROW["qwen3.5-moe"],
    "model_type": "qwen4_exp_text",
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "num_experts": 5,
    "shared_expert_intermediate_size": 32,
    "output_gate_type": "sigmoid",
    "hc_count": 4,
    "hc_lowrank": 32,
    # With so many heads, two scores are seldom both 0. mlx-vlm breaks ties in its own way.
    "indexer_n_heads": 13,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 12,
    "indexer_budget": 48,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [3],
    "ple_embed_dim": 128,
    "ple_conv_kernel_size": 4,
    "ngram_size": 3,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 50,
    "make_ngram_vocab_size_divisible_by": 6,
    "split_ngram_parts": 3,
}
# These two change each setting of the one above.
QWEN4_MOE = {
    **FLASH_NEXT,
    "model_type": "qwen4_moe_text",
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_experts": 3,
    "norm_topk_prob": False,
    "output_gate_type": None,
    "hc_count": 3,
    "hc_lowrank": 10,
    "indexer_n_heads": 2,
    "indexer_head_dim": 8,
    "indexer_budget": 70,
    "indexer_compress_ratio": 2,
    "ple_layer_ids": [1, 3],
    "ple_embed_dim": 96,
    "ple_conv_kernel_size": 3,
    "ngram_size": 4,
    "heads_per_ngram": 1,
    "ngram_vocab_size_base": 30,
    "seed": 7,
    "split_ngram_parts": 2,
}
QWEN4 = {
    **NARROW["qwen3.5"],
    "model_type": "qwen4_text",
    "hc_count": 2,
    "hc_lowrank": 32,
    "indexer_n_heads": 4,
    "indexer_head_dim": 16,
    "indexer_budget": 37,
    "indexer_compress_ratio": 1,
}
UNUSUAL_YARN_SCALING = {**YARN_SCALING, "attention_factor": 1.3, "truncate": False, "beta_fast": 8.0}
LINEAR_SCALING = {"rope_type": "linear", "factor": 4.0}

# Most of llama.cpp's types need rows that are a multiple of 256. Shorter rows get its fallback types.
WIDE = {name: {**settings, "hidden_size": 256} for name, settings in NARROW.items()}
WIDE["qwen3.5-moe"] |= {"moe_intermediate_size": 256}
WIDE["k3"] |= {"routed_expert_hidden_size": 256}
# For each family, llama-quantize's recipe and the tensors that depart from it.
RECIPES = {
    "llama": ("IQ3_XXS", {}),
    "qwen3": ("Q3_K_M", {}),
    "afmoe": ("IQ3_M", {}),
    "qwen3-next": ("Q2_K_S", {}),
    "qwen3.5": ("Q4_K_M", {"attn_qkv_gate": "iq3_s"}),
    "qwen3.5-moe": (
        "IQ2_XS",
        {
            "blk.0.ffn_gate_exps": "iq1_s",
            "blk.0.ffn_up_exps": "iq1_m",
            "blk.0.ffn_down_exps": "iq3_xxs",
            "blk.1.ffn_gate_exps": "iq2_xxs",
            "blk.1.ffn_up_exps": "iq2_s",
            "blk.1.ffn_down_exps": "iq2_xs",
            "attn_gate": "iq3_s",
        },
    ),
    "kimi": ("IQ3_XXS", {}),
    "k3": ("IQ2_XXS", {}),
}
SIMPLE_BLOCKS = (
    "Q4_0",
    {
        "attn_q": "q8_0",
        "attn_k": "q5_0",
        "attn_v": "q4_1",
        "attn_output": "q5_1",
        "ffn_gate": "f16",
        "ffn_up": "mxfp4",
    },
)
