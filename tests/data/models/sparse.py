#!/usr/bin/env python3
"""Write a Kimi checkpoint of the published size as sparse files, which take almost no disk."""

import argparse
import json
import math
import random
import struct
from pathlib import Path

import kimi_layout

ELEMENT_BYTES = {"U8": 1, "BF16": 2, "F32": 4}


def published(layers, heads, **settings):
    full = [*range(4, layers, 4), layers]
    linear = {"kda_layers": [i for i in range(1, layers) if i not in full], "full_attn_layers": full}
    linear |= {"num_heads": heads, "head_dim": 128, "short_conv_kernel_size": 4, **settings.pop("linear", {})}
    shared = {
        "model_type": "kimi_linear",
        "vocab_size": 163840,
        "first_k_dense_replace": 1,
        "mla_use_nope": True,
    }
    latent = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
    return {
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "linear_attn_config": linear,
        **shared,
        **latent,
        **settings,
    }


KIMI_LINEAR = published(
    27,
    32,
    hidden_size=2304,
    intermediate_size=9216,
    num_experts=256,
    num_experts_per_token=8,
    num_shared_experts=1,
    moe_intermediate_size=1024,
)
K3_TEXT = published(
    93,
    96,
    hidden_size=7168,
    intermediate_size=33792,
    num_experts=896,
    num_experts_per_token=16,
    num_shared_experts=2,
    moe_intermediate_size=3072,
    routed_expert_hidden_size=3584,
    latent_moe_use_norm=True,
    q_lora_rank=1536,
    mla_use_output_gate=True,
    attn_res_block_size=12,
    hidden_act="situ",
    linear={"gate_lower_bound": -5.0, "use_full_rank_gate": True},
)
K3 = {"model_type": "kimi_k3", "text_config": K3_TEXT, "vision_config": {}}
# K3's layers, routes and the widths that travel between ranks, with little to compute.
NARROW_K3 = {
    "model_type": "kimi_k3",
    "text_config": K3_TEXT
    | {
        "num_attention_heads": 1,
        "linear_attn_config": K3_TEXT["linear_attn_config"] | {"num_heads": 1},
        "intermediate_size": 32,
        "moe_intermediate_size": 32,
        "q_lora_rank": 32,
        "vocab_size": 1024,
    },
}


def write_header(file, header):
    text = json.dumps(header).encode()
    file.write(struct.pack("<Q", len(text)) + text)


def write_sparse(
    folder, config, shard_of=lambda index, _: f"model-{index // 5000}.safetensors", tensors=None
):
    """`shard_of(index, name)` names the file of each tensor. `tensors` are by default those of a Kimi config.

    All weights are zero but K3's routing biases, or each layer would choose its first experts.
    """
    chance = random.Random(0)
    headers, ends, weight_map = {}, {}, {}
    for index, (name, dtype, shape) in enumerate(tensors or kimi_layout.tensors(config)):
        shard = weight_map[name] = shard_of(index, name)
        start = ends.get(shard, 0)
        ends[shard] = start + math.prod(shape) * ELEMENT_BYTES[dtype]
        headers.setdefault(shard, {})[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [start, ends[shard]],
        }
    for shard, header in headers.items():
        with open(folder / shard, "wb") as file:
            write_header(file, header)
            data = file.tell()
            file.truncate(data + ends[shard])
            for name, entry in header.items():
                if name.endswith("e_score_correction_bias") and entry["dtype"] == "F32":
                    file.seek(data + entry["data_offsets"][0])
                    file.writelines(struct.pack("<f", chance.random()) for _ in range(entry["shape"][0]))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    configs = {"kimi-linear": KIMI_LINEAR, "k3": K3, "narrow-k3": NARROW_K3}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=configs)
    parser.add_argument("folder", type=Path, help="a new folder")
    args = parser.parse_args()
    args.folder.mkdir()
    write_sparse(args.folder, configs[args.shape])
