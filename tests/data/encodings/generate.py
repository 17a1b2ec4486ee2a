"""Writes the checkpoints that are named as arguments, or all, and beside each what a test expects of it.

Needs torch, transformers, nvidia-modelopt, compressed-tensors, mlx-lm, autoawq, gptqmodel and auto-round,
and on PYTHONPATH llama.cpp's folder and its gguf-py.
"""

import sys
import tempfile
from functools import partial

import float_writers
import integer_writers
from integer_writers import write_auto_round, write_gptqmodel
from tiny import DENSE, EXPERTS, write_original

WRITERS = {
    "compressed-tensors": (DENSE, float_writers.write_compressed_tensors),
    "mlx": (EXPERTS, float_writers.write_mlx),
    "awq": (DENSE, integer_writers.write_awq),
    "modelopt": (EXPERTS, float_writers.write_modelopt),
    "scaled.gguf": (EXPERTS, float_writers.write_gguf),
    "gptq": (DENSE, partial(write_gptqmodel, "gptq", layout="gptq")),
    "gptq-v2": (DENSE, partial(write_gptqmodel, "gptq-v2", layout="gptq_v2")),
    "auto-round-asymmetric": (
        DENSE,
        partial(write_auto_round, "auto-round-asymmetric", layout="auto_round", bits=2, sym=False),
    ),
    "auto-round-awq": (
        DENSE,
        partial(write_auto_round, "auto-round-awq", layout="auto_round:auto_awq", sym=False),
    ),
    "auto-round-gptq": (
        DENSE,
        partial(write_auto_round, "auto-round-gptq", layout="auto_gptq", bits=3, sym=False),
    ),
    "auto-round": (EXPERTS, partial(write_auto_round, "auto-round", layout="auto_round")),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or WRITERS:
        config, write = WRITERS[name]
        with tempfile.TemporaryDirectory() as original:
            write_original(config, original)
            write(original)
