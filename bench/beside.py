#!/usr/bin/env python3
"""Time a streamed reply alone, and while the server prefills a long prompt beside it.

The model comes from `make_model.py --tokenizer`. Run nothing else meanwhile.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from agent import Server, prose, reply_bias
from timing import SLUICE


def token_times(server: Server, bias: dict[str, int], goes_on: Callable[[list[float]], bool]) -> list[float]:
    body = {"prompt": "Go", "stream": True, "max_tokens": 20000, "temperature": 1, "logit_bias": bias}
    times: list[float] = []
    with server.post("/v1/completions", body) as response:
        for line in response:
            if line.startswith(b"data: {"):
                times.append(time.monotonic())
            if not goes_on(times):
                break
    return times


def rate(times: list[float]) -> float:
    return (len(times) - 1) / (times[-1] - times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("-p", "--prompt", type=int, default=30000)
    parser.add_argument("--sluice", default=str(SLUICE))
    parser.add_argument("-t", "--threads", default="2")
    args = parser.parse_args()

    bias = reply_bias(args.sluice, args.model)
    flags = ["-t", args.threads, "--cache-size", "0", "--speculate", "off"]
    server = Server([args.sluice, "serve", args.model, *flags])
    try:
        alone = token_times(server, bias, lambda times: len(times) < 200)
        with ThreadPoolExecutor(1) as pool:
            body = {"prompt": prose("long", args.prompt), "max_tokens": 1}
            prefill = pool.submit(lambda: server.post("/v1/completions", body).read())
            beside = token_times(server, bias, lambda _: not prefill.done())
            prefill.result()
    finally:
        server.stop()
    pause = max(later - earlier for earlier, later in pairwise(beside))
    print(f"alone   {rate(alone):6.1f} tokens/s")
    seconds = beside[-1] - beside[0]
    print(f"beside  {rate(beside):6.1f} tokens/s for {seconds:.0f} s, with pauses of up to {pause:.2f} s")
    print(f"the reply is {rate(alone) / rate(beside):.2f} times slower")


if __name__ == "__main__":
    main()
