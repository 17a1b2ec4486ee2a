#!/usr/bin/env python3
"""Ask a trained chat model two questions that have one right answer, with two ways of prefilling.

A short sum shows that the model works at all. Recalling a code word from a prompt of about 3,400 tokens
shows that its state survives from chunk to chunk. Flags after `--`, such as `--device cpu`, go to Sluice.
Exits with 1 unless all four answers are right and each pair is the same. Needs only Python.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

PROMPT_TOKENS = 3400
CODE_WORD = "marzipan"
PLACES = ["harbour", "orchard", "bridge", "mill", "market", "quarry", "chapel"]
EVENTS = ["was quiet all day", "had a few visitors", "was swept and tidied", "closed early", "saw some rain"]


def sluice(args: argparse.Namespace, command: str, text: str, *flags: str) -> str:
    words = [args.sluice, command, args.model, *flags]
    done = subprocess.run(words, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=False)
    if done.returncode != 0:
        raise SystemExit(f"sluice {command} failed")
    return done.stdout


def recall_prompt(days: int) -> str:
    lines = [f"On day {day} the {PLACES[day % 7]} {EVENTS[day % 5]}." for day in range(1, days + 1)]
    lines.insert(days // 10, f"The secret code word is {CODE_WORD}.")
    return "\n".join([*lines, "", "What is the secret code word?"])


def count_tokens(args: argparse.Namespace, text: str) -> int:
    return len(json.loads(sluice(args, "tokenize", text)))


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("-n", "--max-tokens", type=int, default=1024, help="room for reasoning")
    parser.add_argument("--sluice", default=str(Path(__file__).parent.parent / "build/sluice"))
    args = parser.parse_args(sys.argv[1:split])
    flags = ["--temperature", "0", "-n", str(args.max_tokens), *sys.argv[split + 1 :]]

    recall = recall_prompt(250 * PROMPT_TOKENS // count_tokens(args, recall_prompt(250)))
    passed = True
    for name, prompt, expected in ("sum", "What is 17 + 25?", "42"), ("recall", recall, CODE_WORD):
        cold = [*flags, "--cache-size", "0"]  # or the second run would only read the first one's state
        answers = [sluice(args, "run", prompt, *cold, *chunk) for chunk in ([], ["--chunk", "8192"])]
        for prefill, answer in zip(("default", "single-chunk"), answers, strict=True):
            right = re.search(rf"\b{expected}\b", answer, re.IGNORECASE) is not None
            passed = passed and right
            verdict = "right" if right else "WRONG"
            print(
                f"{name}, {count_tokens(args, prompt)} tokens, {prefill} prefill: {verdict}: {answer[-80:]!r}"
            )
        if answers[0] != answers[1]:
            print(f"{name}: the two answers DIFFER")
            passed = False
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
