#!/usr/bin/env python3
"""Replay a coding agent's whole task over HTTP against Sluice and llama-server, and time each turn.

The task has a system prompt and tools of 12,000 tokens, twenty turns with tool results of 50 to 3,000
tokens, three sub-agents at once, a restart of the server and a compaction. The model comes from
`make_model.py --tokenizer`. Its weights are random, so a logit bias holds its replies to words that come
back as the same tokens in the history. Run nothing else meanwhile.
"""

import argparse
import json
import random
import shlex
import socket
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from timing import SLUICE, output_of

Json = dict[str, Any]

# With a space before it, each of these is one token.
WORDS = """
the of and to in is that for it as with on be at by this not are from or have an they which one you were all
there can been has more if will would about up out them then some into time only could new these two may
first any now such like our over even most made after also did many before must through back where much your
way well down should because each just those how too little state good very make still own see work long get
here between both under never same another know while last might great old off come since against go came
right used take three file test code line error value type name list case call read write build run check
change return
""".split()  # noqa: SIM905
# With an underscore before it, each of these is one token. A chat template would trim a leading space.
REPLY_WORDS = """
file test code line error value type name list case call read write build run check change return work state
time new first last old end start size count index key data path text node item user mode flag table string
buffer length number result status config format method object source target version width height range
""".split()  # noqa: SIM905
RESULT_TOKENS = [120, 1500, 60, 400, 3000, 90, 700, 50, 250, 1100]
RESULT_TOKENS += [80, 2000, 150, 500, 70, 900, 200, 50, 350, 600]
SUB_AGENT_RESULT_TOKENS = [800, 100, 400]
SUB_AGENTS_AFTER, RESTART_AFTER, COMPACTION_AFTER = 8, 12, 16  # turns
REPLY_TOKENS, SUMMARY_TOKENS = 64, 256
# The server is on this machine, whatever proxy the environment names.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Turn:
    name: str
    prompt_tokens: int
    cached_tokens: int
    first_token_s: float


class Server:
    def __init__(self, command: list[str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.command = [*command, "--port", str(port)]
        self.url = f"http://127.0.0.1:{port}"
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while self.process.poll() is None:
            try:
                HTTP.open(f"{self.url}/health").close()
                return
            except OSError:
                time.sleep(0.05)
        raise SystemExit(f"this did not start: {shlex.join(self.command)}")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def post(self, path: str, body: Json) -> Any:
        headers = {"Content-Type": "application/json"}
        return HTTP.open(urllib.request.Request(self.url + path, json.dumps(body).encode(), headers))

    def chat(self, name: str, body: Json) -> tuple[str, Turn]:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        start = time.monotonic()
        reply, first_token_s = "", 0.0
        usage: Json = {}
        with self.post("/v1/chat/completions", body) as response:
            for line in response:
                chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
                if "error" in chunk:
                    raise SystemExit(f"{name}: {chunk['error']}")
                usage = chunk.get("usage") or usage
                reply += "".join(choice["delta"].get("content") or "" for choice in chunk.get("choices", []))
                if reply and not first_token_s:
                    first_token_s = time.monotonic() - start
        if usage["completion_tokens"] != body["max_tokens"]:
            raise SystemExit(
                f"{name}: the reply has {usage['completion_tokens']} tokens, not {body['max_tokens']}"
            )
        return reply, Turn(
            name, usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], first_token_s
        )


def prose(seed: str, tokens: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=tokens))


def reply_bias(sluice: str, model: str) -> dict[str, int]:
    tokens = json.loads(output_of(sluice, "tokenize", model, "_" + "_".join(REPLY_WORDS)))
    if len(tokens) != len(REPLY_WORDS):
        raise SystemExit("the model does not have Qwen3.5's tokenizer")
    return {str(token): 100 for token in tokens}


def tool(index: int) -> Json:
    path = {"type": "string", "description": prose(f"path {index}", 30)}
    parameters = {"type": "object", "properties": {"path": path}, "required": ["path"]}
    description = prose(f"tool {index}", 400)
    return {
        "type": "function",
        "function": {"name": f"tool_{index}", "description": description, "parameters": parameters},
    }


class Agent:
    """One conversation. All have the same system prompt and tools."""

    def __init__(self, server: Server, bias: dict[str, int], turns: list[Turn], task: str) -> None:
        self.server, self.bias, self.turns = server, bias, turns
        self.messages: list[Json] = [
            {"role": "system", "content": prose("system", 3900)},
            {"role": "user", "content": task},
        ]

    def ask(self, name: str, tokens: int = REPLY_TOKENS) -> str:
        body = {
            "model": "model",
            "messages": self.messages,
            "tools": [tool(index) for index in range(16)],
            "chat_template_kwargs": {"enable_thinking": False},
            "max_tokens": tokens,
            "logit_bias": self.bias,
            # Neither server's own defaults may narrow the choice, or n-gram drafts would begin to match.
            "temperature": 1,
            "top_k": 0,
            "top_p": 1,
            "min_p": 0,
            "presence_penalty": 0,
            "seed": len(self.messages),
        }
        reply, turn = self.server.chat(name, body)
        self.turns.append(turn)
        return reply

    def call_tool(self, name: str, result_tokens: int) -> None:
        """Takes a turn, adds a call to its reply, and answers that call."""
        call_id = f"call_{len(self.messages)}"
        function = {"name": "tool_0", "arguments": json.dumps({"path": f"src/{len(self.messages)}.c"})}
        calls = [{"id": call_id, "type": "function", "function": function}]
        self.messages += [
            {"role": "assistant", "content": self.ask(name), "tool_calls": calls},
            {"role": "tool", "tool_call_id": call_id, "content": prose(name, result_tokens)},
        ]


def replay(command: list[str], bias: dict[str, int]) -> tuple[float, list[Turn]]:
    turns: list[Turn] = []
    start = time.monotonic()
    server = Server(command)

    def sub_agent(letter: str) -> None:
        agent = Agent(server, bias, turns, prose(f"task {letter}", 200))
        for index, tokens in enumerate(SUB_AGENT_RESULT_TOKENS, 1):
            agent.call_tool(f"sub-agent {letter}{index}", tokens)
        agent.ask(f"sub-agent {letter}, report")

    try:
        agent = Agent(server, bias, turns, prose("task", 100))
        for number, tokens in enumerate(RESULT_TOKENS, 1):
            agent.call_tool(f"turn {number}", tokens)
            if number == SUB_AGENTS_AFTER:
                with ThreadPoolExecutor(3) as pool:
                    list(pool.map(sub_agent, "ABC"))
            if number == RESTART_AFTER:
                server.stop()
                server.start()
            if number == COMPACTION_AFTER:
                agent.messages.append({"role": "user", "content": prose("compact", 150)})
                agent = Agent(server, bias, turns, agent.ask("compaction", SUMMARY_TOKENS))
        agent.ask("answer")
        return time.monotonic() - start, turns
    finally:
        server.stop()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("peer", nargs="?", help="llama-server")
    parser.add_argument("--peer-flags", default="-fa on -c 32768 -np 1 -sps 0 --checkpoint-min-step 0")
    parser.add_argument("--sluice", default=str(SLUICE))
    parser.add_argument("--flags", default="", help="more flags for Sluice")
    parser.add_argument("-t", "--threads", default="2")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        bias = reply_bias(args.sluice, args.model)
        own = [args.sluice, "serve", args.model, "--cache-dir", f"{folder}/cache", *shlex.split(args.flags)]
        commands = {"Sluice": own}
        if args.peer:
            commands["llama-server"] = [args.peer, "-m", args.model, *shlex.split(args.peer_flags)]
        seconds = {}
        for name, command in commands.items():
            seconds[name], turns = replay([*command, "-t", args.threads], bias)
            print(f"{name:24}{'prompt':>8}{'cached':>8}{'first token':>13}")
            for turn in turns:
                counts = f"{turn.prompt_tokens:8}{turn.cached_tokens:8}"
                print(f"  {turn.name:22}{counts}{turn.first_token_s:11.2f} s")
            print(f"  {'in all':38}{seconds[name]:11.1f} s", flush=True)
    if args.peer:
        print(f"Sluice is {seconds['llama-server'] / seconds['Sluice']:.2f} times as fast")


if __name__ == "__main__":
    main()
