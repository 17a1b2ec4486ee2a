"""Random weights as a GGUF file."""

from functools import cache
from math import prod
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from .shapes import Matrix, Model

# The types of ordinary matrices, of sensitive ones and of the head.
MIXES = {
    "q4_k_m": ("Q4_K", "Q6_K", "Q6_K"),
    "q4_0": ("Q4_0", "Q4_0", "Q6_K"),
    "q8_0": ("Q8_0", "Q8_0", "Q8_0"),
}
# Where a block has its scale, and its offset's, among its 16-bit words.
SCALE_WORDS = {"Q4_0": [0], "Q8_0": [0], "Q4_K": [0, 1], "Q6_K": [104]}
POOL_BLOCKS = 50021  # a prime, so that no two rows of a matrix come out alike

random = np.random.default_rng(1)


def type_of(matrix: Matrix, mix: str) -> str:
    name = MIXES[mix][2 if matrix.name == "output.weight" else matrix.sensitive]
    return name if matrix.shape[-1] % block_size(name)[0] == 0 else "Q8_0"


def block_size(name: str) -> tuple[int, int]:
    """In weights and in bytes."""
    weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    return weights, size


@cache
def pool(name: str, deviation: float) -> NDArray[np.uint8]:
    """Blocks with a mean of zero and the given deviation."""
    blocks = random.integers(0, 256, (POOL_BLOCKS, block_size(name)[1]), np.uint8)
    scales = np.repeat(random.choice([-1.0, 1.0], (POOL_BLOCKS, 1)), len(SCALE_WORDS[name]), 1)
    if name == "Q4_K":  # every sub-scale and sub-offset is 63, so an offset of 7.5 scales centres the codes
        blocks[:, 4:16] = 255
        scales = np.abs(scales) * [1, 7.5]
    blocks.view(np.float16)[:, SCALE_WORDS[name]] = scales
    measured = gguf.dequantize(blocks[:1000], gguf.GGMLQuantizationType[name]).std()
    blocks.view(np.float16)[:, SCALE_WORDS[name]] = scales * deviation / measured
    return blocks


def write_gguf(model: Model, mix: str, path: Path) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    writer.add_tokenizer_model("no_vocab")
    adders = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
        list: writer.add_array,
    }
    for key, value in model.settings.items():
        adders[type(value)](f"{model.architecture}.{key}", value)
    for tensor in model.tensors:
        name = type_of(tensor, mix) if isinstance(tensor, Matrix) else "F32"
        weights, size = block_size(name)
        size *= prod(tensor.shape) // weights
        writer.add_tensor_info(
            tensor.name, tensor.shape, np.dtype(np.float32), size, gguf.GGMLQuantizationType[name]
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in model.tensors:
        if isinstance(tensor, Matrix):
            name = type_of(tensor, mix)
            blocks = np.roll(pool(name, tensor.deviation), random.integers(POOL_BLOCKS), 0)
            writer.write_tensor_data(
                np.resize(blocks, (prod(tensor.shape) // block_size(name)[0], blocks.shape[1]))
            )
        else:
            writer.write_tensor_data(random.uniform(*tensor.bounds, tensor.shape).astype(np.float32))
    writer.close()
