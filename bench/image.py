#!/usr/bin/env python3
"""Time the encoding of a 1280x800 screenshot by Sluice and by llama.cpp.

The tower has the shape of Qwen3.5-35B's and random weights. It feeds a tiny decoder, so each process's
whole life is the tower's loading and encoding. The rounds alternate, and each program's best counts.
"""

import argparse
import random
import struct
import tempfile
import zlib
from pathlib import Path

from models.gguf_file import write_gguf
from models.shapes import Floats, Matrix, Model, Settings, Tensor
from timing import SLUICE, seconds_for

DECODER = Path(__file__).resolve().parent.parent / "tests/data/models/vision/qwen3.5-gguf/model.gguf"
DECODER_WIDTH = 32
WIDTH, HEIGHT = 1280, 800


def qwen_tower(encoding: str) -> Model:
    hidden, middle, layers = 1152, 4304, 27

    def linear(name: str, rows: int, cols: int) -> list[Tensor]:
        own = "f16" if encoding == "q8_0" and cols % 32 else encoding  # as the converter does
        return [
            Matrix(f"{name}.weight", (rows, cols), encoding=own),
            Floats(f"{name}.bias", (rows,), (-0.1, 0.1)),
        ]

    def norm(name: str) -> list[Tensor]:
        return [Floats(f"{name}.weight", (hidden,)), Floats(f"{name}.bias", (hidden,), (-0.1, 0.1))]

    tensors: list[Tensor] = [
        *(
            Matrix(f"v.patch_embd.weight{end}", (hidden, 3, 16, 16), 0.1, encoding="f16")
            for end in ("", ".1")
        ),
        Floats("v.patch_embd.bias", (hidden,), (-0.1, 0.1)),
        Matrix("v.position_embd.weight", (2304, hidden), encoding="f32"),
        *norm("v.post_ln"),
        *linear("mm.0", 4 * hidden, 4 * hidden),
        *linear("mm.2", DECODER_WIDTH, 4 * hidden),
    ]
    for block in (f"v.blk.{index}." for index in range(layers)):
        tensors += norm(block + "ln1") + linear(block + "attn_qkv", 3 * hidden, hidden)
        tensors += linear(block + "attn_out", hidden, hidden) + norm(block + "ln2")
        tensors += linear(block + "ffn_up", middle, hidden) + linear(block + "ffn_down", hidden, middle)
    vision: Settings = {
        "projection_dim": DECODER_WIDTH,
        "image_size": 768,
        "patch_size": 16,
        "embedding_length": hidden,
        "feed_forward_length": middle,
        "block_count": layers,
        "attention.head_count": 16,
        "attention.layer_norm_epsilon": 1e-6,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "spatial_merge_size": 2,
    }
    settings: Settings = {"has_vision_encoder": True, "projector_type": "qwen3vl_merger", "use_gelu": True}
    return Model("clip", settings | {f"vision.{key}": value for key, value in vision.items()}, tensors)


def screenshot() -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + random.Random(row // 8).randbytes(3 * WIDTH) for row in range(HEIGHT))
    header = b"IHDR" + struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="llama-mtmd-cli")
    parser.add_argument("--sluice", type=Path, default=SLUICE)
    parser.add_argument(
        "--type", choices=["f16", "bf16", "q8_0"], default="f16", help="of the tower's weights"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tower, picture = Path(folder, "mmproj.gguf"), Path(folder, "screenshot.png")
        write_gguf(qwen_tower(args.type), "q8_0", tower, {})
        picture.write_bytes(screenshot())
        work = ["--mmproj", tower, "--image", picture, "-p", "Look.", "-n", 1, "-t", args.threads]
        commands: dict[str, list[object]] = {
            "sluice": [args.sluice, "run", DECODER, "--cache-size", 0, *work]
        }
        for flash in "on", "off":
            commands[f"llama.cpp -fa {flash}"] = [
                args.peer,
                "-m",
                DECODER,
                "--no-warmup",
                "--jinja",
                "-fa",
                flash,
                *work,
            ]
        rounds = [
            {name: seconds_for(*command)["start"] for name, command in commands.items()}
            for _ in range(args.rounds)
        ]
    best = {name: min(each[name] for each in rounds) for name in commands}
    for name, seconds in best.items():
        print(f"{name}: {seconds:.1f} s, {seconds / best['sluice']:.2f} times Sluice's")


if __name__ == "__main__":
    main()
