#!/usr/bin/env python3
"""Write a model with a release's real layer shapes and random weights, for timing.

Only the number of stored experts is cut, so a token reads as many bytes as in the release. K3 also keeps
just its first layers. There is no tokenizer. Only mlx4 needs a package: numpy.
"""

import argparse
from pathlib import Path

from models.gguf_file import MIXES, write_gguf

from models import shapes

SHAPES = {
    "kimi-linear": shapes.kimi_linear,
    "k3": shapes.k3,
    "trinity-mini": shapes.trinity_mini,
    "qwen3.5-9b": shapes.qwen35_9b,
    "qwen3.5-35b": shapes.qwen35_35b,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("format", choices=[*MIXES, "mlx4"], help="mlx4 is a folder, and only for kimi-linear")
    parser.add_argument("path", type=Path)
    parser.add_argument("--experts", type=int, default=64)
    args = parser.parse_args()
    if args.format == "mlx4" and args.shape != "kimi-linear":
        parser.error("only kimi-linear can be written as mlx4")
    if args.experts < 16:
        parser.error("--experts must be at least 16")

    model = SHAPES[args.shape](args.experts)
    if args.format == "mlx4":
        from models.mlx_folder import write_mlx

        write_mlx(model, args.path)
    else:
        write_gguf(model, args.format, args.path)


if __name__ == "__main__":
    main()
