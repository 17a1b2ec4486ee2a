#!/usr/bin/env python3
"""Plant facts throughout a long text, and count how many a trained model recalls with each KV cache type."""

import argparse
import json
import random
import shlex
from pathlib import Path

from agent import Server
from timing import SLUICE, output_of

PLACES = """
harbour orchard bridge mill market quarry chapel tower garden stable library kitchen cellar school museum
station castle bakery theatre island
""".split()  # noqa: SIM905


def with_facts(text: str, codes: dict[str, int]) -> str:
    """Puts the facts between the text's paragraphs, evenly spread."""
    paragraphs = text.split("\n\n")
    for index, (place, code) in reversed(list(enumerate(codes.items()))):
        at = len(text[: len(text) * index // len(codes)].split("\n\n"))
        paragraphs.insert(at, f"The secret code of the {place} is {code}.")
    return "\n\n".join(paragraphs)


def recall(server: Server, text: str, seed: int) -> list[bool]:
    """Whether each fact is recalled, from the first to the last."""
    codes = dict(zip(PLACES, random.Random(seed).sample(range(10000, 100000), len(PLACES)), strict=True))
    haystack = with_facts(text, codes)
    marks = []
    for place, code in codes.items():
        body = {
            "prompt": f"{haystack}\n\nThe secret code of the {place} is",
            "max_tokens": 8,
            "temperature": 0,
        }
        with server.post("/v1/completions", body) as reply:
            marks.append(str(code) in json.load(reply)["choices"][0]["text"])
    return marks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path, help="the text")
    parser.add_argument("-n", "--tokens", type=int, default=7600, help="about how much of the text to take")
    parser.add_argument("-r", "--rounds", type=int, default=3, help="each has twenty facts")
    parser.add_argument("--cache-types", nargs="+", default=["q16", "int8"])
    parser.add_argument("--sluice", default=str(SLUICE))
    parser.add_argument("--flags", default="", help="more flags for Sluice")
    args = parser.parse_args()

    text = args.file.read_text()[: 4 * args.tokens]
    text = text[
        : len(text) * args.tokens // len(json.loads(output_of(args.sluice, "tokenize", args.model, text)))
    ]
    for cache in args.cache_types:
        flags = ["--cache-type", cache, "--cache-size", "0", *shlex.split(args.flags)]
        server = Server([args.sluice, "serve", args.model, *flags])
        try:
            marks = [recall(server, text, seed) for seed in range(args.rounds)]
        finally:
            server.stop()
        line = " ".join("".join("+" if mark else "-" for mark in each) for each in marks)
        print(f"{cache:6}{sum(map(sum, marks))} of {args.rounds * len(PLACES)}  {line}", flush=True)


if __name__ == "__main__":
    main()
