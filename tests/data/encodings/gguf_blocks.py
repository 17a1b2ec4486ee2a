"""Writes gguf_blocks.json: for each of GGUF's block types, a checksum of what gguf-py makes of random blocks.

The blocks are the low bytes of a Mersenne Twister that is seeded with the type's number, so the test draws
them again. Needs llama.cpp's gguf-py on PYTHONPATH.
"""

import json
from pathlib import Path

import gguf
import numpy as np

WEIGHTS = 1 << 19  # enough to meet every entry of every codebook
TYPES = """Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S
IQ3_XXS IQ3_S Q1_0 Q2_0 TQ1_0 TQ2_0 NVFP4 F8_E4M3"""


def checksum(values):
    """Zeros of both signs count as one value, and so do all that are not finite."""
    bits = np.where(np.isfinite(values), values + np.float32(0), np.float32("inf")).view(np.uint32)
    return int((bits.astype(np.uint64) * (2 * np.arange(len(bits), dtype=np.uint64) + 1)).sum())


def describe(kind):
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    words = np.random.RandomState(kind.value).randint(0, 2**32, WEIGHTS // block * block_bytes, np.uint32)
    blocks = words.astype(np.uint8).reshape(-1, block_bytes)
    if kind.name == "NVFP4":
        blocks[:, :4] %= 127  # the other sub-scales are negative or NaN, which no writer produces
    values = gguf.quants.dequantize(blocks, kind).ravel()
    assert values.dtype == np.float32
    return {"type": kind.value, "bytes": blocks.size, "checksum": f"{checksum(values):016x}"}


if __name__ == "__main__":
    np.seterr(all="ignore")  # some random scales are not finite
    lines = [f' "{name}": {json.dumps(describe(gguf.GGMLQuantizationType[name]))}' for name in TYPES.split()]
    Path(__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
