"""Runs Sluice and its peers once each, for the other scripts here."""

import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SLUICE = Path(__file__).resolve().parent.parent / "build/sluice"

Figures = dict[str, float]


@dataclass(frozen=True)
class Work:
    threads: int
    prompt: int
    decode: int
    depth: int = 0
    batch: int = 1


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def time_sluice(program: Path, model: Path, work: Work, flags: list[str]) -> Figures:
    """Tokens a second as "prefill" and "decode", beside the other numbers of `sluice bench`."""
    sizes = ["-p", work.prompt, "-n", work.decode, "--depth", work.depth, "--batch", work.batch]
    report = json.loads(
        output_of(program, "bench", model, "-t", work.threads, *sizes, "-r", 1, "--json", *flags)
    )
    return {
        key.removesuffix("_tokens_per_s"): value
        for key, value in report.items()
        if isinstance(value, int | float)
    }


def time_peer(program: Path, model: Path, work: Work, flags: list[str]) -> Figures:
    """`program` is llama-bench. A batch goes to the llama-batched-bench beside it."""
    common = ["-m", model, "-t", work.threads, *flags]
    if work.batch > 1:
        sizes = [
            "-npp",
            work.prompt,
            "-ntg",
            work.decode,
            "-npl",
            work.batch,
            "-c",
            work.batch * (work.prompt + work.decode + 256),
        ]
        lines = output_of(
            program.with_name("llama-batched-bench"), *common, *sizes, "--output-format", "jsonl"
        )
        row = next(json.loads(line) for line in lines.splitlines() if line.startswith("{"))
        return {"prefill": row["speed_pp"], "decode": row["speed_tg"]}
    depth = ["-d", work.depth] if work.depth else []
    rows: list[Any] = json.loads(
        output_of(program, *common, "-p", work.prompt, "-n", work.decode, *depth, "-r", 1, "-o", "json")
    )
    return {"prefill" if row["n_prompt"] else "decode": row["avg_ts"] for row in rows}


def seconds_for(*command: object) -> Figures:
    start = time.monotonic()
    output_of(*command)
    return {"start": time.monotonic() - start}


def start_sluice(program: Path, model: Path, work: Work, flags: list[str]) -> Figures:
    """The whole life of a process that computes the logits after one prompt."""
    with tempfile.TemporaryDirectory() as folder:
        tokens = Path(folder, "tokens.json")
        tokens.write_text(json.dumps(list(range(work.prompt))))
        files = ["--tokens", tokens, "--output", Path(folder, "logits.npy")]
        return seconds_for(program, "logits", model, "-t", work.threads, *files, "--last", 1, *flags)


def start_peer(program: Path, model: Path, work: Work, flags: list[str]) -> Figures:
    return seconds_for(
        program, "-m", model, "-t", work.threads, "-p", work.prompt, "-n", 0, "-r", 1, "--no-warmup", *flags
    )
