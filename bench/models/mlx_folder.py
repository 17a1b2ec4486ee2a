"""Kimi Linear's random weights as mlx-lm converts them: 4 bits in groups of 64, and routers of 8 bits."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .shapes import Floats, Matrix, Model, Tensor

GROUP = 64
NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    "attn_kv_a_mqa": "self_attn.kv_a_proj_with_mqa",
    "attn_kv_a_norm": "self_attn.kv_a_layernorm",
    "attn_k_b": "self_attn.embed_q",
    "attn_v_b": "self_attn.unembed_out",
    "ssm_beta": "self_attn.b_proj",
    "ssm_norm": "self_attn.o_norm",
    "ssm_a": "self_attn.A_log",
    "ssm_dt.bias": "self_attn.dt_bias",
    "ffn_gate_inp": "mlp.gate",
    "exp_probs_b.bias": "mlp.e_score_correction_bias",
    **{f"attn_{x}": f"self_attn.{x}_proj" for x in "qkv"},
    **{f"ssm_conv1d_{x}": f"self_attn.{x}_conv.conv" for x in "qkv"},
    **{f"ssm_{x}": f"self_attn.{x}_proj" for x in ("f_a", "f_b", "g_a", "g_b")},
    **{
        f"ffn_{role}{kind}": f"mlp.{module}{role}_proj"
        for role in ("gate", "up", "down")
        for kind, module in (("", ""), ("_exps", "switch_mlp."), ("_shexp", "shared_experts."))
    },
}

random = np.random.default_rng(1)


@dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int, ...]
    bounds: tuple[float, float] | None = None  # of BF16 values; None for words of random codes

    @property
    def size(self) -> int:
        return prod(self.shape) * (2 if self.bounds else 4)

    def draw(self) -> NDArray[Any]:
        if self.bounds is None:
            return random.integers(0, 2**64, self.size // 8, np.uint64)
        return (random.uniform(*self.bounds, self.shape).astype(np.float32).view(np.uint32) >> 16).astype(
            "<u2"
        )


def module_of(tensor: Tensor) -> str:
    name = tensor.name.removesuffix(".weight")
    if not name.startswith("blk."):
        return NAMES[name]
    _, layer, name = name.split(".", 2)
    return f"model.layers.{layer}.{NAMES[name]}"


def quantised(module: str, matrix: Matrix, bits: int) -> Iterator[Array]:
    *rows, cols = matrix.shape
    step = 2 ** round(np.log2(matrix.deviation * 12**0.5 / 2**bits))  # exact in BF16, and so is the bias
    bias = -step * (2**bits - 1) / 2
    yield Array(f"{module}.weight", (*rows, cols * bits // 32))
    yield Array(f"{module}.scales", (*rows, cols // GROUP), (step, step))
    yield Array(f"{module}.biases", (*rows, cols // GROUP), (bias, bias))


def arrays_of(tensor: Tensor) -> Iterator[Array]:
    module = module_of(tensor)
    if isinstance(tensor, Matrix):
        yield from quantised(module, tensor, 4)
    elif module.endswith("mlp.gate"):
        yield from quantised(module, Matrix(module, tensor.shape), 8)
    elif module.endswith("A_log"):
        yield Array(module, (1, 1, *tensor.shape), (0, np.log(-tensor.bounds[0])))
    else:
        yield plain(module, tensor)


def plain(module: str, tensor: Floats) -> Array:
    shape = (tensor.shape[0], tensor.shape[-1], 1) if module.endswith(".conv") else tensor.shape
    return Array(module + (".weight" if tensor.name.endswith(".weight") else ""), shape, tensor.bounds)


def config_of(model: Model) -> dict[str, Any]:
    settings: dict[str, Any] = model.settings
    is_latent = dict(enumerate(settings["attention.head_count_kv"], 1))
    routers = [module for module in map(module_of, model.tensors) if module.endswith("mlp.gate")]
    keys = {
        "num_hidden_layers": "block_count",
        "hidden_size": "embedding_length",
        "vocab_size": "vocab_size",
        "model_max_length": "context_length",
        "rms_norm_eps": "attention.layer_norm_rms_epsilon",
        "num_attention_heads": "attention.head_count",
        "kv_lora_rank": "attention.kv_lora_rank",
        "qk_rope_head_dim": "rope.dimension_count",
        "qk_nope_head_dim": "attention.value_length_mla",
        "v_head_dim": "attention.value_length_mla",
        "intermediate_size": "feed_forward_length",
        "first_k_dense_replace": "leading_dense_block_count",
        "moe_intermediate_size": "expert_feed_forward_length",
        "num_experts": "expert_count",
        "num_experts_per_token": "expert_used_count",
        "num_shared_experts": "expert_shared_count",
        "routed_scaling_factor": "expert_weights_scale",
    }
    return {key: settings[name] for key, name in keys.items()} | {
        "model_type": "kimi_linear",
        "mla_use_nope": True,
        "tie_word_embeddings": False,
        "linear_attn_config": {
            "kda_layers": [number for number, flag in is_latent.items() if not flag],
            "full_attn_layers": [number for number, flag in is_latent.items() if flag],
            "num_heads": settings["attention.head_count"],
            "head_dim": settings["kda.head_dim"],
            "short_conv_kernel_size": settings["ssm.conv_kernel"],
        },
        "quantization": {"group_size": GROUP, "bits": 4}
        | {router: {"group_size": GROUP, "bits": 8} for router in routers},
    }


def write_mlx(model: Model, folder: Path) -> None:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config_of(model), indent=1))
    arrays = [array for tensor in model.tensors for array in arrays_of(tensor)]
    entries, end = {}, 0
    for array in arrays:
        start, end = end, end + array.size
        dtype = "BF16" if array.bounds else "U32"
        entries[array.name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for array in arrays:
            array.draw().tofile(file)
