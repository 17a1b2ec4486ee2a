#!/usr/bin/env python3
"""Serve two chat models and an embedder from one port under mixed load, and time their swaps. Linux only.

Give a --memory that holds two of them. The clients repeat their requests, so every answer is compared with
the first one to the same request. Any further flags go to the server.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from large_requests import prose
from timing import SLUICE

TURNS = 4
TOPICS = 6


class Load:
    def __init__(self, url: str) -> None:
        self.url = url
        self.deadline = 0.0
        self.lock = threading.Lock()
        self.answers: dict[str, object] = {}
        self.counts: Counter[str] = Counter()

    def call(self, path: str, body: object = None) -> Any:
        request = urllib.request.Request(self.url + path, None if body is None else json.dumps(body).encode())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            lines = [json.loads(line) for line in response]
        return lines if path == "/api/chat" else lines[0]

    def check(self, question: object, answer: object) -> None:
        with self.lock:
            self.counts["requests"] += 1
            self.counts["different answers"] += (
                self.answers.setdefault(json.dumps(question), answer) != answer
            )

    def reply(self, model: str, messages: list[dict[str, str]], through_ollama: bool) -> str:
        body = {"model": model, "messages": messages}
        if through_ollama:
            parts = self.call("/api/chat", body | {"options": {"temperature": 0, "num_predict": 24}})
            return "".join(part["message"]["content"] for part in parts)
        whole = self.call("/v1/chat/completions", body | {"temperature": 0, "max_tokens": 24})
        return str(whole["choices"][0]["message"]["content"])

    def converse(self, model: str, choices: random.Random) -> None:
        messages = [{"role": "system", "content": f"Topic {choices.randrange(TOPICS)}. {prose(1200)}"}]
        for turn in range(TURNS):
            messages.append({"role": "user", "content": f"Tell me fact number {turn}."})
            text = self.reply(model, messages, choices.random() < 0.5)
            self.check([model, messages], text)
            messages.append({"role": "assistant", "content": text})
            time.sleep(choices.uniform(0, 2))

    def embed(self, model: str, choices: random.Random) -> None:
        topic = choices.randrange(TOPICS)
        body = {"model": model, "input": [f"Note {topic}.{i}: {prose(200)}" for i in range(8)]}
        self.check(body, self.call("/v1/embeddings", body)["data"])
        time.sleep(choices.uniform(0, 4))

    def run_client(self, model: str, embeds: bool, seed: int) -> None:
        choices = random.Random(seed)
        while time.monotonic() < self.deadline:
            try:
                (self.embed if embeds else self.converse)(model, choices)
            except (OSError, KeyError) as error:
                print(f"{model}: {error!r}")
                with self.lock:
                    self.counts["failures"] += 1


def memory_of(pid: int) -> list[float]:
    """Returns the megabytes of a process, and then of its descendants. Shared pages count once."""
    with suppress(OSError):
        sizes = re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        own = sum(map(int, sizes)) * 1024 / 1e6
        return [own, *(size for child in children for size in memory_of(int(child)))]
    return []


def time_swaps(load: Load, models: list[str]) -> None:
    """Asks for the models in turn, so that each must replace another."""
    seconds: dict[str, list[float]] = {model: [] for model in models}
    for model in models * 6:
        start = time.monotonic()
        load.call("/api/generate", {"model": model})
        seconds[model].append(time.monotonic() - start)
    for model, samples in seconds.items():
        print(f"A swap to {model}: {statistics.median(samples[1:]):.2f} s")


def watch_memory(load: Load, pid: int) -> None:
    while (left := load.deadline - time.monotonic()) > 0:
        samples = []
        end = time.monotonic() + min(left, 60)
        while time.monotonic() < end:
            samples.append(memory_of(pid))
            time.sleep(0.2)
        print(
            f"Peak {max(map(sum, samples)):.0f} MB in {max(map(len, samples))} processes; "
            f"the server itself {max(sample[0] for sample in samples):.1f} MB",
            flush=True,
        )


def measure(url: str, pid: int, minutes: float) -> None:
    load = Load(url)
    models = [model["id"] for model in load.call("/v1/models")["data"]]
    time_swaps(load, models)
    load.deadline = time.monotonic() + 60 * minutes
    clients = [*models, *models[:2]]
    with ThreadPoolExecutor(len(clients)) as pool:
        running = [
            pool.submit(load.run_client, model, model == models[2], i) for i, model in enumerate(clients)
        ]
        watch_memory(load, pid)
        for client in running:
            client.result()
    print({name: load.counts[name] for name in ("requests", "failures", "different answers")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("models", nargs=3, help="two chat models, and then an embedder")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--sluice", default=SLUICE)
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        command = [options.sluice, "serve", *options.models, "--port", "0", "--cache-dir", f"{folder}/cache"]
        with log.open("w") as errors, subprocess.Popen([*command, *flags], stderr=errors) as server:
            try:
                while not (ready := re.search(r"Serving at (\S+),", log.read_text())):
                    if server.poll() is not None:
                        raise SystemExit(log.read_text())
                    time.sleep(0.1)
                print(log.read_text(), end="")
                measure(ready[1], server.pid, options.minutes)
            finally:
                server.terminate()
        text = log.read_text()
        tiers = Counter(re.findall(r"tier=([a-z]+)", text))
        print(f"{text.count(' loaded in ')} loads; reused state: {dict(tiers)}")


if __name__ == "__main__":
    main()
