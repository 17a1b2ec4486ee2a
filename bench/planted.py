#!/usr/bin/env python3
"""Plant in a model what trained models are known to have, and compare KV cache types with exact precision.

Channels are made 1,024 times larger, and the weights that meet them as much smaller, so the model computes
the same function and only the rounding changes. Decays are brought to within about a millionth of 1. The
model is a folder with one safetensors file of BF16 or F32 weights.
"""

import argparse
import json
import random
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from timing import SLUICE, output_of

FACTOR = 1024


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
                at = self.start + tensor["data_offsets"][0] + place * width
                (value,) = struct.unpack("<f", bytes(4 - width) + self.bytes[at : at + width])
                self.bytes[at : at + width] = struct.pack("<f", change(value))[-width:]

    def scale(self, suffix: str, axis: int, period: int, channels: list[int], factor: float) -> None:
        """Scales the channels in each run of `period` rows (axis 0) or columns (axis 1)."""

        def places(shape: list[int]) -> Iterable[int]:
            rows, cols = (*shape, 1)[:2]
            chosen = [i for i in range(shape[axis]) if i % period in channels]
            across = range(cols if axis == 0 else rows)
            return (i * cols + j if axis == 0 else j * cols + i for i in chosen for j in across)

        # The Qwen hybrids add 1 to the weights of their norms.
        one = 1 if "norm" in suffix and self.has("linear_attn.A_log") else 0
        self.edit(suffix, places, lambda value: (value + one) * factor - one)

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
        model.scale("kv_a_layernorm.weight", 0, rank, [3, 20], factor)
        model.scale("kv_b_proj.weight", 1, rank, [3, 20], 1 / factor)
        return
    rope = model.config.get("rope_parameters") or {}
    rotated = model.config.get("partial_rotary_factor") or rope.get("partial_rotary_factor", 1)
    channels = [3, 3 + int(model.head_dim * rotated) // 2]
    part = "norm" if model.has("k_norm.weight") else "proj"
    model.scale(f"self_attn.k_{part}.weight", 0, model.head_dim, channels, factor)
    model.scale(f"self_attn.q_{part}.weight", 0, model.head_dim, channels, 1 / factor)


def plant_in_values(model: Folder) -> None:
    if model.has("kv_a_layernorm.weight"):  # whose values are its keys
        return plant_in_keys(model, FACTOR)
    model.scale("self_attn.v_proj.weight", 0, model.head_dim, [3, 20], FACTOR)
    model.scale("self_attn.o_proj.weight", 1, model.head_dim, [3, 20], 1 / FACTOR)


def plant_decays(model: Folder) -> None:
    model.edit("A_log", lambda shape: range(max(shape)), lambda _: -14)
    # A bounded decay comes near 1 by its bias, and not by its rate.
    if "gate_lower_bound" in json.dumps(model.config):
        model.edit("A_log", lambda shape: range(max(shape)), lambda _: 0)
        model.edit("dt_bias", lambda shape: range(max(shape)), lambda _: -15)


PLANTS: dict[str, Callable[[Folder], None]] = {
    "nothing": lambda _: None,
    "keys": partial(plant_in_keys, factor=FACTOR),
    "queries": partial(plant_in_keys, factor=1 / FACTOR),
    "values": plant_in_values,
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
            text.write_text("".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz ", k=8 * tokens)))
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
