#!/usr/bin/env python3
"""Write a model with a release's real layer shapes and random weights, for timing.

Only the number of stored experts is cut, and any n-gram table with it, so a token reads as many bytes as
in the release. K3 and K3.1 also keep just their first layers. Only mlx4 needs a package: numpy.
"""

import argparse
from pathlib import Path

from models.gguf_file import MIXES, write_gguf
from models.tokenizer import VOCABULARY, tokenizer_keys

from models import inkling, shapes

SHAPES = {
    "kimi-linear": shapes.kimi_linear,
    "k3": shapes.k3,
    "k3.1": shapes.k31,
    "glm-5.3-flash": shapes.glm5_flash,
    "inkling-2-mini": inkling.inkling2_mini,
    "inkling-2-mini-short": inkling.inkling2_mini_short,
    "trinity-mini": shapes.trinity_mini,
    "qwen3.5-9b": shapes.qwen35_9b,
    "qwen3.5-35b": shapes.qwen35_35b,
    "flash-next": shapes.flash_next,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("format", choices=[*MIXES, "mlx4"], help="mlx4 is a folder, and only for kimi-linear")
    parser.add_argument("path", type=Path)
    parser.add_argument("--experts", type=int, default=64)
    parser.add_argument("--layers", type=int, help="keep only the first layers")
    parser.add_argument(
        "--tokenizer",
        type=Path,
        metavar="FOLDER",
        help="has Qwen3.5's tokenizer.json and chat_template.jinja",
    )
    args = parser.parse_args()
    if args.format == "mlx4" and (args.layers or args.tokenizer):
        parser.error("mlx4 takes neither --layers nor --tokenizer")
    if args.format == "mlx4" and args.shape != "kimi-linear":
        parser.error("only kimi-linear can be written as mlx4")
    if args.layers and args.shape.startswith("inkling"):
        parser.error("--layers would cut Inkling's loop; inkling-2-mini-short has four layers")
    if args.experts < 16:
        parser.error("--experts must be at least 16")

    model = SHAPES[args.shape](args.experts)
    if args.layers is not None:
        if args.layers < 1 or not any(
            each.name.startswith(f"blk.{args.layers - 1}.") for each in model.tensors
        ):
            parser.error(f"{args.shape} has {model.settings['block_count']} layers")
        model = shapes.first_layers(model, args.layers)
    if args.tokenizer:
        model = shapes.with_vocabulary(model, VOCABULARY)
    if args.format == "mlx4":
        from models.mlx_folder import write_mlx

        write_mlx(model, args.path)
    else:
        write_gguf(model, args.format, args.path, tokenizer_keys(args.tokenizer) if args.tokenizer else {})


if __name__ == "__main__":
    main()
