#!/usr/bin/env python3
"""Plant in a model what trained models are known to have, and compare KV cache types with exact precision.

Channels are made 1,024 times larger, and the weights that meet them as much smaller, so the model computes
the same function and only the rounding changes. Decays are brought to within about a millionth of 1. An
attention sink is the first token of the random text, to which every head gives a high score. The model is a
folder with one safetensors file of BF16 or F32 weights.
"""

import argparse
import json
import math
import random
import shutil
import struct
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from timing import SLUICE, output_of

FACTOR = 1024
SINK = "#"  # starts the random text, and occurs nowhere else in it
# The share of attention that a score gives differs among models, so each gets several.
SINK_SCORES = 8, 12, 18, 27
OUTPUT_PROJECTIONS = (
    "o_proj.weight",
    "out_proj.weight",
    "down_proj.weight",
    "down_proj",
    "w2.weight",
    "expert_up_proj.weight",
)

Choice = Callable[[int], bool]


def every(_: int) -> bool:
    return True


def at(*places: int, period: int = sys.maxsize) -> Choice:
    """Chooses these places in each run of `period`."""
    return lambda index: index % period in places


class Folder:
    """A copy of a model, whose weights can be edited."""

    def __init__(self, source: Path, path: Path, context: int) -> None:
        self.path = Path(shutil.copytree(source, path, copy_function=shutil.copyfile))
        config = json.loads((path / "config.json").read_text())
        self.config = config.get("text_config", config)
        self.config |= {"max_position_embeddings": context, "model_max_length": context}
        (path / "config.json").write_text(json.dumps(config))
        self.bytes = bytearray((path / "model.safetensors").read_bytes())
        self.start = 8 + int.from_bytes(self.bytes[:8], "little")
        self.tensors = json.loads(self.bytes[8 : self.start])

    def has(self, suffix: str) -> bool:
        return any(name.endswith(suffix) for name in self.tensors)

    def edit(
        self, suffix: str, places: Callable[[list[int]], Iterable[int]], change: Callable[[float], float]
    ) -> None:
        """Changes the weights at places(shape) in each tensor whose name has the suffix."""
        for name, tensor in self.tensors.items():
            if not name.endswith(suffix):
                continue
            width = {"BF16": 2, "F32": 4}[tensor["dtype"]]
            for place in places(tensor["shape"]):
                start = self.start + tensor["data_offsets"][0] + place * width
                (value,) = struct.unpack("<f", bytes(4 - width) + self.bytes[start : start + width])
                self.bytes[start : start + width] = struct.pack("<f", change(value))[-width:]

    def change(self, suffix: str, rows: Choice, cols: Choice, change: Callable[[float], float]) -> None:
        """Changes the weights in the chosen rows and columns. A vector is one column."""

        def places(shape: list[int]) -> Iterable[int]:
            height, width = math.prod(shape[:-1] or shape), (shape[1:] or [1])[-1]
            chosen = [col for col in range(width) if cols(col)]
            return (row * width + col for row in range(height) if rows(row) for col in chosen)

        # The Qwen hybrids add 1 to the weights of their norms.
        one = 1 if "norm" in suffix and self.has("linear_attn.A_log") else 0
        self.edit(suffix, places, lambda value: change(value + one) - one)

    def fill(self, suffix: str, rows: Choice, cols: Choice, value: float) -> None:
        self.change(suffix, rows, cols, lambda _: value)

    def scale(self, suffix: str, rows: Choice, cols: Choice, factor: float) -> None:
        self.change(suffix, rows, cols, lambda value: value * factor)

    def save(self) -> None:
        (self.path / "model.safetensors").write_bytes(self.bytes)

    @property
    def head_dim(self) -> int:
        return int(
            self.config.get("head_dim") or self.config["hidden_size"] // self.config["num_attention_heads"]
        )


def plant_in_keys(model: Folder, factor: float) -> None:
    """Scales two channels of the keys, which RoPE mixes with no others, and undoes that in the queries."""
    if rank := model.config.get("kv_lora_rank"):
        model.scale("kv_a_layernorm.weight", at(3, 20, period=rank), every, factor)
        model.scale("kv_b_proj.weight", every, at(3, 20, period=rank), 1 / factor)
        return
    rope = model.config.get("rope_parameters") or {}
    rotated = model.config.get("partial_rotary_factor") or rope.get("partial_rotary_factor", 1)
    channels = [3, 3 + int(model.head_dim * rotated) // 2]
    part = "norm" if model.has("k_norm.weight") else "proj"
    model.scale(f"self_attn.k_{part}.weight", at(*channels, period=model.head_dim), every, factor)
    model.scale(f"self_attn.q_{part}.weight", at(*channels, period=model.head_dim), every, 1 / factor)


def plant_in_values(model: Folder) -> None:
    if model.has("kv_a_layernorm.weight"):  # whose values are its keys
        return plant_in_keys(model, FACTOR)
    model.scale("self_attn.v_proj.weight", at(3, 20, period=model.head_dim), every, FACTOR)
    model.scale("self_attn.o_proj.weight", every, at(3, 20, period=model.head_dim), 1 / FACTOR)


def plant_decays(model: Folder) -> None:
    model.edit("A_log", lambda shape: range(max(shape)), lambda _: -14)
    # A bounded decay comes near 1 by its bias, and not by its rate.
    if "gate_lower_bound" in json.dumps(model.config):
        model.edit("A_log", lambda shape: range(max(shape)), lambda _: 0)
        model.edit("dt_bias", lambda shape: range(max(shape)), lambda _: -15)


def plant_sink(model: Folder, score: float) -> None:
    """Builds a sink as trained models do, from two channels of the residual stream that no layer writes.

    One is the same in every token, and gives the queries their last channel. The other is a massive
    activation of the sink alone, and gives its key that channel. The sink's values are small.
    """
    config, constant, massive = model.config, at(5), at(9)
    root = math.sqrt(config["hidden_size"])
    both = at(5, 9, period=config["hidden_size"])
    for name in OUTPUT_PROJECTIONS:
        model.fill(name, both, every, 0)
    sink = json.loads((model.path / "tokenizer.json").read_text())["model"]["vocab"][SINK]
    model.fill("embed_tokens.weight", every, constant, 1 if config.get("mup_enabled") else root)
    model.fill("embed_tokens.weight", every, massive, 0)
    model.fill("embed_tokens.weight", at(sink), massive, root * root * FACTOR)
    model.fill("input_layernorm.weight", both, every, 1)

    def connect(projection: str, rows: Choice, source: Choice, weight: float) -> None:
        model.fill(projection, rows, every, 0)
        model.fill(projection, rows, source, weight)

    # A query's channel is at most `query`, and the sink then has its whole `score`. The other tokens' values
    # grow, to make up for their smaller share.
    query, growth = 4, 4
    if rank := config.get("kv_lora_rank"):
        nope, rope = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
        width, keys, key_rows = nope + rope, "kv_a_proj_with_mqa.weight", at(rank + rope - 1)
        model.scale(
            "kv_b_proj.weight", lambda row: row % (nope + config["v_head_dim"]) >= nope, every, growth
        )
    else:
        width, keys = model.head_dim, "self_attn.k_proj.weight"
        key_rows = at(width - 1, period=width)
        model.scale("self_attn.v_proj.weight", every, every, growth)
        model.fill("self_attn.v_proj.weight", every, massive, 0)
    last = at(width - 1, period=width)
    connect("self_attn.q_proj.weight", last, constant, query / root)
    connect("q_a_proj.weight", at(0), constant, query / root)
    model.fill("q_a_layernorm.weight", at(0), every, 1)
    connect("q_b_proj.weight", last, at(0), 1)
    model.fill("q_norm.weight", last, every, 1.25)
    model.fill(keys, every, massive, 0)
    connect(keys, key_rows, massive, score / query * math.sqrt(width) / root)
    model.fill("k_norm.weight", last, every, score / query)


PLANTS: dict[str, Callable[[Folder], None]] = {
    "nothing": lambda _: None,
    "keys": partial(plant_in_keys, factor=FACTOR),
    "queries": partial(plant_in_keys, factor=1 / FACTOR),
    "values": plant_in_values,
    **{f"sink-{score}": partial(plant_sink, score=score) for score in SINK_SCORES},
    "decays": plant_decays,
}


def divergences(
    sluice: Path, source: Path, plant: str, caches: list[str], tokens: int, text: Path | None = None
) -> list[float]:
    """The mean KL divergence from exact precision with each cache type, over one window of `tokens`."""
    with tempfile.TemporaryDirectory() as folder:
        model = Folder(source, Path(folder, "model"), tokens)
        PLANTS[plant](model)
        model.save()
        if text is None:
            text = Path(folder, "text.txt")
            text.write_text(
                SINK + "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz ", k=8 * tokens))
            )
        window = ["-f", text, "-n", tokens, "--context", tokens, "--against-precision", "exact", "--json"]
        reports = (
            output_of(sluice, "perplexity", model.path, *window, "--cache-type", each) for each in caches
        )
        return [json.loads(report)["kl_divergence"] for report in reports]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--plants", nargs="+", choices=PLANTS, default=list(PLANTS))
    parser.add_argument("--cache-types", nargs="+", default=["q16", "q8", "int8"])
    parser.add_argument("-n", "--tokens", type=int, default=4096)
    parser.add_argument("-f", "--file", type=Path, help="the text; by default random letters")
    parser.add_argument("--sluice", type=Path, default=SLUICE)
    args = parser.parse_args()
    print(f"{'KL divergence':28}" + "".join(f"{cache:>9}" for cache in args.cache_types))
    for model in args.models:
        for plant in args.plants:
            figures = divergences(args.sluice, model, plant, args.cache_types, args.tokens, args.file)
            print(f"{model.name:18}{plant:10}" + "".join(f"{each:9.1e}" for each in figures), flush=True)


if __name__ == "__main__":
    main()
