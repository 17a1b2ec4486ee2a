"""Llama GGUFs of any size, with weights of zero."""

import json
import math
import struct
from pathlib import Path

from repository import Weights

TOKENIZER = Path(__file__).resolve().parent.parent / "data" / "models" / "llama" / "tokenizer.json"
# Each type's number, the weights in a block, and the block's bytes. IQ4_K is ik_llama.cpp's own.
TYPES = {
    "F32": (0, 1, 4),
    "F16": (1, 1, 2),
    "Q4_0": (2, 32, 18),
    "Q8_0": (8, 32, 34),
    "Q2_K": (10, 256, 84),
    "IQ4_K": (139, 256, 144),
}
VALUE_TYPES = {int: 4, float: 6, str: 8, list: 9}


def packed(value):
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        return struct.pack("<IQ", VALUE_TYPES[type(value[0])], len(value)) + b"".join(map(packed, value))
    return struct.pack("<I" if isinstance(value, int) else "<f", value)


def gguf(keys, tensors):
    """`tensors` has each one's type and axes, the fastest first."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    for key, value in keys.items():
        header += packed(key) + packed(VALUE_TYPES[type(value)]) + packed(value)
    offset = 0
    for name, (kind, axes) in tensors.items():
        number, block, block_bytes = TYPES[kind]
        header += packed(name) + struct.pack(f"<I{len(axes)}QIQ", len(axes), *axes, number, offset)
        offset += math.ceil(math.prod(axes) // block * block_bytes / 32) * 32
    header += bytes(-len(header) % 32)
    return Weights(header, len(header) + offset)


def llama(kind, width=256, layers=2):
    """The keys and the tensors."""
    vocabulary = json.loads(TOKENIZER.read_text())["model"]["vocab"]
    tokens = [*sorted(vocabulary, key=vocabulary.get)[:256], "ab"]
    keys = {
        "general.architecture": "llama",
        "llama.block_count": layers,
        "llama.context_length": 1 << 20,
        "llama.embedding_length": width,
        "llama.feed_forward_length": width,
        "llama.attention.head_count": width // 64,
        "llama.attention.head_count_kv": width // 64,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [1] * len(tokens),
        "tokenizer.ggml.merges": ["a b"],
        "tokenizer.chat_template": "{{ messages[0].content }}",
    }
    tensors = {"token_embd.weight": (kind, [width, len(tokens)]), "output_norm.weight": ("F32", [width])}
    for layer in range(layers):
        for norm in ["attn_norm", "ffn_norm"]:
            tensors[f"blk.{layer}.{norm}.weight"] = ("F32", [width])
        for matrix in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
            tensors[f"blk.{layer}.{matrix}.weight"] = (kind, [width, width])
    return keys, tensors


def split(stem, keys, tensors):
    """In two parts, by their names. The second has the last tensor."""
    *first, last = tensors.items()
    numbering = {"split.count": 2, "split.tensors.count": len(tensors)}
    return {
        f"{stem}-00001-of-00002.gguf": gguf({**keys, **numbering, "split.no": 0}, dict(first)),
        f"{stem}-00002-of-00002.gguf": gguf({**numbering, "split.no": 1}, dict([last])),
    }
