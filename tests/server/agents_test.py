"""Sessions shaped like two agents', after reports of their traffic, against the reuse that they are owed."""

import json
import random
import sys
import unittest
from itertools import takewhile

from formats import FORMATS
from rig import CHAT, SANITIZED, WRITE_SCHEMA, WRITE_TOOL, ServerCase, gather_chat

TURNS = 3 if SANITIZED else 6


def shared_length(first, second):
    return sum(takewhile(bool, map(int.__eq__, first, second)))


class Agent:
    def __init__(self, server):
        self.server = server
        self.random = random.Random(1)
        self.system = self.prose(500)
        self.messages = []

    def prose(self, length):
        return "".join(self.random.choices("abcdefg h", k=length - 1)) + "."


class OpenCode(Agent):
    """Has two system messages, moves a reminder to the newest question, and writes arguments anew."""

    def ask(self):
        self.messages.append({"role": "user", "content": [{"type": "text", "text": self.prose(300)}]})

    def step(self):
        messages = json.loads(json.dumps(self.messages))
        newest = [message for message in messages if message["role"] == "user"][-1]
        newest["content"].append({"type": "text", "text": "<system-reminder>Plan first.</system-reminder>"})
        system = [{"role": "system", "content": text} for text in ("You are opencode.", self.system)]
        body = {
            "messages": [*system, *messages, {"role": "assistant", "content": ""}],
            "tools": [WRITE_TOOL],
            "max_tokens": 32000,
        }
        message, _, usage = gather_chat(
            self.server.stream(CHAT, {**body, "stream_options": {"include_usage": True}})
        )
        self.messages.append(message)
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps(
                json.loads(call["function"]["arguments"]), separators=(",", ":")
            )
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": self.prose(200)})
        return usage["prompt_tokens_details"]["cached_tokens"]


class ClaudeCode(Agent):
    """Starts with a nonce, ends with a counter that it replaces, and probes between turns."""

    def ask(self):
        self.messages.append({"role": "user", "content": [{"type": "text", "text": self.prose(300)}]})

    def step(self):
        nonce = f"x-anthropic-billing-header: cc_version=2; cch={self.random.getrandbits(20):05x};"
        counter = {"role": "system", "content": f"{self.random.randrange(10**5)} tokens are left."}
        body = {
            "system": [
                {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
                for text in (nonce, self.system)
            ],
            "messages": [*self.messages, counter],
            "tools": [{"name": "write", "input_schema": WRITE_SCHEMA}],
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high"},
            "metadata": {"user_id": "a"},
            "max_tokens": 32000,
        }
        reply = self.server.call("/v1/messages?beta=true", body)
        self.messages.append({"role": "assistant", "content": reply["content"]})
        calls = [block for block in reply["content"] if block["type"] == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": self.prose(200)} for call in calls
        ]
        if results:
            self.messages.append({"role": "user", "content": results})
        return reply["usage"]["cache_read_input_tokens"]


class Replays(ServerCase):
    def replay(self, kind, wire_format):
        """The least share of the unchanged prefix that any turn reused."""
        server = self.scripted(wire_format, context=16384)
        agent = kind(server)
        earlier, shares, calls = [], [], 0
        for turn in range(TURNS):
            if turn % 3 == 0:
                agent.ask()
            made = [("write", {"path": agent.prose(20), "force": True}) for _ in range(2 - turn % 3)]
            server.script(wire_format.reply(agent.prose(40), made, agent.prose(60), calls))
            calls += len(made)
            reused = agent.step()
            prompt = server.call("/tokenize", {"prompt": server.prompt()})["tokens"]
            if earlier:
                unchanged = max(shared_length(prompt, each) for each in earlier)
                self.assertGreater(unchanged, len(agent.system) + 300)
                shares.append(reused / unchanged)
            earlier.append(prompt)
            server.call("/v1/messages", {"messages": [{"role": "user", "content": "quota"}], "max_tokens": 1})
        return min(shares)

    def test_every_turn_reuses_the_unchanged_prefix(self):
        for kind in (OpenCode, ClaudeCode):
            for wire_format in FORMATS:
                with self.subTest(agent=kind.__name__, format=type(wire_format).__name__):
                    share = self.replay(kind, wire_format)
                    print(f"{kind.__name__} {type(wire_format).__name__}: {share:.1%}", file=sys.stderr)
                    self.assertGreaterEqual(share, 0.95)

    def test_reuse_reaches_the_end_of_a_reply_that_is_sent_back(self):
        for wire_format in FORMATS:
            server = self.scripted(wire_format)
            server.script(wire_format.reply("a" * 200, (), "b" * 200), "")
            messages = [{"role": "user", "content": "Go on."}]
            messages.append(server.call(CHAT, {"messages": messages})["choices"][0]["message"])
            turn = {"messages": [*messages, {"role": "user", "content": "Thanks."}], "max_tokens": 0}
            server.await_idle()
            cached = server.call(CHAT, turn)["usage"]["prompt_tokens_details"]["cached_tokens"]
            reused = server.call("/detokenize", {"tokens": server.call("/tokenize", turn)["tokens"][:cached]})
            self.assertIn("a" * 200, reused["content"])


if __name__ == "__main__":
    unittest.main()
