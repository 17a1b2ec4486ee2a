#!/usr/bin/env python3
"""Time large requests, at a quarter of their size and whole, up to where the engine takes over.

That covers parsing, rendering, tokenizing, finding places for snapshots, and compiling schemas. A request
beyond the model's context is timed up to its refusal. Each gets a new server, so that the peak of memory is
its own.
"""

import argparse
import http.client
import json
import random
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from timing import SLUICE

Body = dict[str, object]


def prose(size: int) -> str:
    words = ["the", "a", "state", "of", "layer", "is", "kept,", "12", "tokens", "(été)", "it.\n"]
    return " ".join(random.Random(1).choices(words, k=size // 3))[:size]


def said(text: str) -> Body:
    return {"messages": [{"role": "user", "content": text}]}


def turns(count: int) -> Body:
    text = prose(200)
    return {
        "messages": [{"role": ("assistant", "user")[(count - i) % 2], "content": text} for i in range(count)]
    }


def tools(count: int) -> Body:
    kinds: list[Body] = [
        {"type": "string"},
        {"type": "integer", "minimum": 1},
        {"enum": ["a", "b"]},
        {"type": "boolean"},
    ]
    properties = {f"field_{i}": kinds[i % 4] | {"description": prose(60)} for i in range(12)}
    schema = {"type": "object", "properties": properties, "required": ["field_0"]}
    functions = [{"name": f"tool_{i}", "description": prose(300), "parameters": schema} for i in range(count)]
    return said("Go.") | {
        "tools": [{"type": "function", "function": each} for each in functions],
        "tool_choice": "required",
    }


CASES: dict[str, tuple[Callable[[int], Body], int]] = {
    "10 MB of prose": (lambda size: said(prose(size)), 10_000_000),
    "10 MB of one letter": (lambda size: said("a" * size), 10_000_000),
    "10 MB of spaces": (lambda size: said("a" + " " * size + "a"), 10_000_000),
    "10 MB of one digit": (lambda size: said("1" * size), 10_000_000),
    "5,000 messages": (turns, 5000),
    "500 tools, a call required": (tools, 500),
}


def megabytes(process: int, key: str) -> float:
    return int(Path(f"/proc/{process}/status").read_text().split(key)[1].split()[0]) * 1024 / 1e6


def measure(args: argparse.Namespace, body: Body) -> str:
    data = json.dumps(body | {"stream": True, "max_tokens": 1}, ensure_ascii=False).encode()
    command = [args.sluice, "serve", args.model, "--port", "0", "--cache-size", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            port = next(
                found[1] for line in server.stderr if (found := re.search(r"Serving at \S+:(\d+)", line))
            )
            Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # resets the peak
            before, start = megabytes(server.pid, "VmRSS:"), time.monotonic()
            connection = http.client.HTTPConnection("127.0.0.1", int(port))
            connection.request("POST", "/v1/chat/completions", data)
            response = connection.getresponse()
            figures = f"{time.monotonic() - start:.2f} s, {megabytes(server.pid, 'VmHWM:') - before:.0f} MB"
            return (
                figures if response.status == 200 else f"{figures}: {json.load(response)['error']['message']}"
            )
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--sluice", type=Path, default=SLUICE)
    args = parser.parse_args()
    print("| Request | A quarter | Whole |\n|---|---|---|")
    for name, (make, size) in CASES.items():
        print(f"| {name} | {measure(args, make(size // 4))} | {measure(args, make(size))} |", flush=True)


if __name__ == "__main__":
    main()
