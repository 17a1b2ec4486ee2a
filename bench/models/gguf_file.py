"""Random weights as a GGUF file. It uses no package, so that it runs on any machine with a GPU."""

import random
import struct
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path
from typing import BinaryIO

from .shapes import LongList, Matrix, Model, Tensor

Value = str | float | list[int] | list[float] | list[str]


@dataclass(frozen=True)
class BlockType:
    number: int
    weights: int
    size: int
    scale_at: int = 0
    deviation: float = 1  # of the weights of a block of random bytes whose scale is 1


def spread(bits: int) -> float:
    """The root mean square of evenly drawn codes, less half their range."""
    return float(((4**bits + 2) / 12) ** 0.5)


F32 = BlockType(0, 1, 4)
Q4_0 = BlockType(2, 32, 18, 0, spread(4))
Q8_0 = BlockType(8, 32, 34, 0, spread(8))
Q4_K = BlockType(12, 256, 144, 0, 63 * spread(4))
Q6_K = BlockType(14, 256, 210, 208, spread(8) * spread(6))
# The deviations of these were measured with the gguf package.
Q2_0 = BlockType(42, 64, 18, 0, 1.22)
IQ1_S = BlockType(19, 256, 50, 0, 7.2)
IQ2_XXS = BlockType(16, 256, 66, 0, 53)
IQ2_XS = BlockType(17, 256, 74, 0, 56)
IQ2_S = BlockType(22, 256, 82, 0, 56)
IQ3_XXS = BlockType(18, 256, 98, 0, 142)
IQ3_S = BlockType(21, 256, 110, 0, 140)
IQ4_NL = BlockType(20, 32, 18, 0, 68)
F16 = BlockType(1, 1, 2)
BF16 = BlockType(30, 1, 2)
NAMED_TYPES = {"iq4_nl": IQ4_NL, "q8_0": Q8_0, "f16": F16, "bf16": BF16, "f32": F32}


@dataclass(frozen=True)
class Mix:
    ordinary: list[BlockType]  # each matrix draws one
    sensitive: BlockType | None = None
    head: BlockType = Q6_K


MIXES = {
    "q4_k_m": Mix([Q4_K], Q6_K),
    "q4_0": Mix([Q4_0]),
    "q8_0": Mix([Q8_0], head=Q8_0),
    "iq3_s": Mix([IQ3_S]),
    "iq2_xs": Mix([IQ2_XS]),
    "q2_0": Mix([Q2_0]),
    # The numbers of tensors in Unsloth's UD-Q2_K_XL of Qwen3.8-27B.
    "ud_q2_k_xl": Mix(
        [IQ3_XXS] * 112 + [IQ2_S] * 67 + [IQ3_S] * 57 + [IQ2_XXS] * 48 + [IQ2_XS] * 34 + [IQ1_S] * 20
    ),
}
POOL_BLOCKS = 50021  # a prime, so that no two rows of a matrix come out alike
ALIGNMENT = 32

source = random.Random(1)


def type_of(tensor: Tensor, mix: str) -> BlockType:
    if not isinstance(tensor, Matrix):
        return F32
    if tensor.encoding:
        return NAMED_TYPES[tensor.encoding]
    types = MIXES[mix]
    # A gate and its up projection share a type, as in published files.
    kind = random.Random(tensor.name.replace("ffn_gate", "ffn_up")).choice(types.ordinary)
    if tensor.name == "output.weight":
        kind = types.head
    elif tensor.sensitive and types.sensitive:
        kind = types.sensitive
    return kind if tensor.shape[-1] % kind.weights == 0 else Q8_0


def size_of(tensor: Tensor, kind: BlockType) -> int:
    return prod(tensor.shape) // kind.weights * kind.size


@cache
def pool(kind: BlockType, deviation: float) -> memoryview:
    """Blocks with a mean of zero and the given deviation."""
    blocks = bytearray(source.randbytes(POOL_BLOCKS * kind.size))
    scale = deviation / kind.deviation
    for at in range(kind.scale_at, len(blocks), kind.size):
        if kind is Q4_K:  # every sub-scale and sub-offset is 63, so an offset of 7.5 scales centres the codes
            struct.pack_into("<ee12s", blocks, at, scale, 7.5 * scale, b"\xff" * 12)
        elif kind is F16:
            struct.pack_into("<e", blocks, at, source.gauss(0, deviation))
        elif kind in (BF16, F32):
            blocks[at : at + kind.size] = struct.pack("<f", source.gauss(0, deviation))[-kind.size :]
        else:
            struct.pack_into("<e", blocks, at, source.choice((-scale, scale)))
    return memoryview(blocks)


def write_weights(file: BinaryIO, tensor: Tensor, kind: BlockType) -> None:
    if not isinstance(tensor, Matrix):
        count = prod(tensor.shape)
        file.write(struct.pack(f"<{count}f", *(source.uniform(*tensor.bounds) for _ in range(count))))
        return
    blocks = pool(kind, tensor.deviation)
    left = size_of(tensor, kind)
    left -= file.write(blocks[source.randrange(POOL_BLOCKS) * kind.size :][:left])
    while left > 0:
        left -= file.write(blocks[:left])


def text(string: str) -> bytes:
    return struct.pack("<Q", len(string.encode())) + string.encode()


def typed(value: Value) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    if isinstance(value, list) and isinstance(value[0], str):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(text(str(each)) for each in value)
    if isinstance(value, list) and isinstance(value[0], float):
        return struct.pack(f"<IIQ{len(value)}f", 9, 6, len(value), *value)
    if isinstance(value, LongList):
        return struct.pack(f"<IIQ{len(value)}Q", 9, 10, len(value), *value)
    if isinstance(value, list):
        return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)
    number, code = {int: (4, "I"), float: (6, "f"), bool: (7, "?")}[type(value)]
    return struct.pack(f"<I{code}", number, value)


def header(model: Model, mix: str, tokenizer: dict[str, Value]) -> bytes:
    settings = {
        "general.architecture": typed(model.architecture),
        "tokenizer.ggml.model": typed("no_vocab"),
        **{f"tokenizer.{key}": typed(value) for key, value in tokenizer.items()},
        **{f"{model.architecture}.{key}": typed(value) for key, value in model.settings.items()},
    }
    parts = [struct.pack("<4sIQQ", b"GGUF", 3, len(model.tensors), len(settings))]
    parts += [text(key) + value for key, value in settings.items()]
    offset = 0
    for tensor in model.tensors:
        kind, axes = type_of(tensor, mix), len(tensor.shape)
        parts += [
            text(tensor.name),
            struct.pack(f"<I{axes}QIQ", axes, *tensor.shape[::-1], kind.number, offset),
        ]
        offset += size_of(tensor, kind) + -size_of(tensor, kind) % ALIGNMENT
    return b"".join(parts)


def write_gguf(model: Model, mix: str, path: Path, tokenizer: dict[str, Value]) -> None:
    with path.open("wb") as file:
        file.write(header(model, mix, tokenizer))
        for tensor in model.tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            write_weights(file, tensor, type_of(tensor, mix))
        file.write(bytes(-file.tell() % ALIGNMENT))
