"""The tiny models as GGUF files, written with the gguf library."""

import gguf
import numpy as np
import torch
import transformers
from folders import HERE, write_logits

Q = gguf.GGMLQuantizationType


def quantise(weights, kind):
    """The stored array, its type, and the weights that it stands for."""
    if weights.ndim == 1 or weights.shape[-1] < 32:
        kind = Q.F32
    elif weights.shape[-1] % 32:
        kind = Q.F16
    stored = gguf.quantize(weights, kind)
    return stored, kind, gguf.dequantize(stored, kind).reshape(weights.shape)


def write_gguf(name, architecture, keys, tensors, **options):
    writer = gguf.GGUFWriter(HERE / f"{name}.gguf", architecture, **options)
    for key, value in keys.items():
        adders = {list: writer.add_array, float: writer.add_float32, int: writer.add_uint32}
        adders[type(value)](f"{architecture}.{key}", value)
    for key, (stored, kind, _) in tensors.items():
        writer.add_tensor(key, stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_kimi_gguf(config, tensors):
    """In two parts, with a different block type for each tensor in turn."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.KIMI_LINEAR, config["num_hidden_layers"])
    kinds = [Q.Q4_0, Q.Q8_0, Q.Q5_0, Q.Q4_1, Q.Q5_1, Q.F16, Q.MXFP4]
    stored, seen = {}, {}
    for index, (key, tensor) in enumerate(tensors.items()):
        weights, kind = tensor.float().numpy(), kinds[index % len(kinds)]
        layer = "blk." + key.split(".")[2] if key.startswith("model.layers") else None
        if ".experts." in key:
            stem, number, suffix = key.rsplit(".", 3)[:3]
            if number == "0":
                members = [f"{stem}.{e}.{suffix}.weight" for e in range(config["num_experts"])]
                role = {"w1": "gate", "w3": "up", "w2": "down"}[suffix]
                stack = quantise(np.stack([tensors[member].float().numpy() for member in members]), kind)
                stored[f"{layer}.ffn_{role}_exps.weight"] = stack
                seen.update(zip(members, stack[2], strict=True))
        elif "kv_b_proj" in key:
            heads = weights.reshape(config["num_attention_heads"], -1, config["kv_lora_rank"])
            own = config["qk_nope_head_dim"]
            keys = stored[f"{layer}.attn_k_b.weight"] = quantise(heads[:, :own].swapaxes(1, 2).copy(), kind)
            values = stored[f"{layer}.attn_v_b.weight"] = quantise(heads[:, own:].copy(), kind)
            seen[key] = np.concatenate([keys[2].swapaxes(1, 2), values[2]], 1).reshape(weights.shape)
        elif key.endswith("A_log"):
            stored[f"{layer}.ssm_a"], seen[key] = quantise(-np.exp(weights), Q.F32), weights
        else:
            renamed = key.replace("dt_bias", "dt_proj.bias").replace("correction_bias", "correction.bias")
            entry = stored[names.get_name(renamed, (".weight", ".bias"))] = quantise(weights, kind)
            seen[key] = entry[2]
    keys = {
        "block_count": 3,
        "context_length": 4096,
        "embedding_length": 64,
        "feed_forward_length": 160,
        "attention.head_count": 3,
        "attention.head_count_kv": [0, 1, 0],
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.key_length_mla": 40,
        "attention.value_length_mla": 64,
        "attention.kv_lora_rank": 96,
        "rope.dimension_count": 8,
        "ssm.conv_kernel": 4,
        "kda.head_dim": 32,
        "expert_count": 6,
        "expert_used_count": 2,
        "expert_shared_count": 1,
        "expert_feed_forward_length": 32,
        "expert_weights_scale": 2.446,
        "expert_gating_func": 2,
        "leading_dense_block_count": 1,
    }
    write_gguf("kimi", "kimi-linear", keys, stored, split_max_tensors=len(stored) // 2 + 1)
    write_logits("kimi-gguf", config, {key: torch.tensor(value.copy()) for key, value in seen.items()})


def write_llama_gguf(config, tensors):
    """The same weights, with rotary pairs side by side and the scaling as a tensor."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    stored = {}
    for key, tensor in tensors.items():
        weights = tensor.float().numpy()
        if "q_proj" in key or "k_proj" in key:
            weights = weights.reshape(-1, 2, 12, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = Q.BF16 if weights.ndim == 2 else Q.F32
        stored[names.get_name(key, (".weight",))] = gguf.quantize(weights, kind), kind, None
    model = transformers.AutoModelForCausalLM.from_pretrained(HERE / "llama", dtype=torch.float32)
    plain = config["rope_theta"] ** (-np.arange(12) / 12)
    divisors = plain / model.model.rotary_emb.inv_freq.numpy()
    stored["rope_freqs.weight"] = divisors.astype(np.float32), Q.F32, None
    keys = {
        "block_count": 2,
        "context_length": 512,
        "embedding_length": 60,
        "feed_forward_length": 88,
        "attention.head_count": 6,
        "attention.head_count_kv": 2,
        "attention.key_length": 24,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 5000.0,
    }
    write_gguf("llama", "llama", keys, stored)


def write_qwen_gguf(name, architecture, config, tensors):
    """The same weights in BF16. Qwen3-Next is in its older form, with ssm_in. Qwen3.5 has its value
    heads tiled, its experts' gate and up fused, a list of key/value heads, and a draft layer."""
    key_heads, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    keys_end = 2 * key_heads * config["linear_key_head_dim"]
    is_next = architecture == "qwen3next"

    def tiled(weights, axis=0):
        moved = np.moveaxis(weights, axis, 0)
        return np.moveaxis(
            moved.reshape(key_heads, heads // key_heads, -1).swapaxes(0, 1).reshape(moved.shape), 0, axis
        )

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3NEXT if is_next else gguf.MODEL_ARCH.QWEN35MOE, 3)
    arrays = {}
    for key, tensor in tensors.items():
        weights = tensor.float().numpy()
        if ".experts." in key:
            role = key.split(".")[-2].removesuffix("_proj")
            arrays.setdefault(f"blk.{key.split('.')[2]}.ffn_{role}_exps.weight", []).append(weights)
            continue
        weights = weights.squeeze()
        if key.endswith("norm.weight") and "linear_attn" not in key:
            weights = weights + 1
        if key.endswith("A_log"):
            weights = -np.exp(weights)
        if "linear_attn" in key and "norm" not in key and not is_next:
            start = keys_end if "qkv" in key or "conv1d" in key else 0
            weights = np.concatenate([weights[:start], tiled(weights[start:], int("out_proj" in key))])
        arrays[names.get_name(key.replace("dt_bias", "dt_proj.bias"), (".weight", ".bias")) or key] = weights
    arrays = {key: np.stack(value) if isinstance(value, list) else value for key, value in arrays.items()}
    keys = {
        "block_count": 2,
        "context_length": 4096,
        "embedding_length": 64,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": 32,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": 8,
        "rope.freq_base": 5000.0,
        "full_attention_interval": 2,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 64,
        "ssm.group_count": 2,
        "ssm.time_step_rank": 6,
        "ssm.inner_size": 192,
        "expert_count": 5,
        "expert_used_count": 2,
        "expert_feed_forward_length": 32,
        "expert_shared_feed_forward_length": 96,
    }
    if not is_next:
        for layer in "blk.0.ffn_", "blk.1.ffn_":
            both = [arrays.pop(f"{layer}{role}_exps.weight") for role in ("gate", "up")]
            arrays[f"{layer}gate_up_exps.weight"] = np.concatenate(both, 1)
        keys |= {"block_count": 3, "nextn_predict_layers": 1, "attention.head_count_kv": [0, 2, 2]}
    kinds = {key: Q.F32 if value.ndim == 1 else Q.BF16 for key, value in arrays.items()}
    write_gguf(
        name,
        architecture,
        keys,
        {key: (gguf.quantize(arrays[key].copy(), kind), kind, None) for key, kind in kinds.items()},
    )
