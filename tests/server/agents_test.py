"""Sessions shaped like two agents', after reports of their traffic, against the reuse that they are owed."""

import json
import random
import sys
import unittest
from itertools import takewhile

from rig import CALLS, CHAT, HELLO, SANITIZED, WRITE_SCHEMA, WRITE_TOOL, ServerCase, gather_chat

from formats import FORMATS, FUNCTION_TAGS, KIMI_SECTIONS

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


FIND = {"name": "find", "input_schema": {"type": "object"}}


class Shapes(ServerCase):
    def test_a_deferred_tool_is_declared_where_it_is_referred_to(self):
        for wire_format in FORMATS:
            server = self.scripted(wire_format)
            server.script(
                wire_format.reply("", [("find", {})], "Hm."), wire_format.reply("", CALLS[:1], "So.", 1)
            )
            body = {"messages": [*HELLO], "tools": [FIND], "thinking": {"type": "adaptive"}}
            first = server.call("/v1/messages", body)
            before = server.prompt()
            found = [{"type": "tool_reference", "tool_name": "write"}]
            result = {"type": "tool_result", "tool_use_id": first["content"][-1]["id"], "content": found}
            reminder = {"type": "text", "text": "<system-reminder>Go on.</system-reminder>"}
            body["messages"] += [
                {"role": "assistant", "content": first["content"]},
                {"role": "user", "content": [result, reminder]},
            ]
            body["tools"].append({"name": "write", "input_schema": WRITE_SCHEMA, "defer_loading": True})
            self.assertEqual(server.call("/v1/messages", body)["content"][-1]["input"], CALLS[0][1])
            self.assertTrue(server.prompt().startswith(before), server.prompt())
            self.assertEqual(server.prompt().count(json.dumps(WRITE_SCHEMA)), 1)

    def test_a_call_that_comes_back_in_another_order_keeps_the_reasoning_before_it(self):
        server = self.scripted(FUNCTION_TAGS)
        server.script(FUNCTION_TAGS.reply("", [("write", {"path": "a", "force": True})], "b" * 400), "")
        body = {
            "messages": [*HELLO],
            "tools": [{"name": "write", "input_schema": WRITE_SCHEMA}],
            "thinking": {"type": "adaptive"},
        }
        first = server.call("/v1/messages", body)
        call = first["content"][-1]
        call["input"] = {"mode": 1, **call["input"]}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "ok"}
        body["messages"] += [
            {"role": "assistant", "content": first["content"]},
            {"role": "user", "content": [result]},
        ]
        self.assertGreater(
            server.call("/v1/messages", body)["usage"]["cache_read_input_tokens"],
            first["usage"]["input_tokens"] + 400,
        )

    def test_a_stream_of_messages_joins_to_the_whole_input_whatever_the_model_writes(self):
        server = self.scripted(KIMI_SECTIONS)
        for written, right in (("{'a': [1,", {"a": [1]}), ('{"a": "b"c"}', {"arguments": '{"a": "b"c"}'})):
            server.script(*[KIMI_SECTIONS.reply("", [("find", {})]).replace("{}", written)] * 2)
            body = {"messages": HELLO, "tools": [FIND]}
            pieces = [
                event.get("delta", {}).get("partial_json", "")
                for event in server.stream("/v1/messages", body)
            ]
            self.assertEqual(
                [json.loads("".join(pieces)), server.call("/v1/messages", body)["content"][0]["input"]],
                [right] * 2,
            )

    def test_a_request_with_only_hosted_tools_is_refused(self):
        server = self.serve()
        for path, body in (
            (
                "/v1/messages",
                {"messages": HELLO, "tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            ),
            ("/v1/responses", {"input": "Look.", "tools": [{"type": "web_search"}]}),
        ):
            self.assertIn("hosted tool 'web_search", server.call(path, body, 400)["error"]["message"])

    def test_codexs_items_reach_the_prompt(self):
        search = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}
        late = {
            "type": "namespace",
            "name": "mcp/db",
            "tools": [{"type": "function", "name": "a:b", "description": "Late."}],
        }
        items = [
            {"type": "additional_tools", "role": "developer", "tools": [search]},
            {
                "type": "agent_message",
                "author": "/root",
                "content": [{"type": "input_text", "text": "Count."}],
            },
            {"type": "item_reference", "id": "fc_1"},
            {"type": "function_call_output", "call_id": "lost", "output": "Orphan."},
        ]
        for wire_format in FORMATS:
            server = self.scripted(wire_format)
            server.script(
                *(
                    wire_format.reply("", [call], "Hm.")
                    for call in (("tool_search", {"query": "db"}), ("mcp/db__a:b", {}))
                )
            )
            made = server.call("/v1/responses", {"input": items})["output"]
            self.assertEqual((made[-1]["type"], made[-1]["arguments"]), ("tool_search_call", {"query": "db"}))
            before = server.prompt()
            self.assertRegex(before, r"(?s)Count\..*left out.*Orphan\.")
            found = {"type": "tool_search_output", "call_id": made[-1]["call_id"], "tools": [late]}
            call = server.call("/v1/responses", {"input": [*items, *made, found]})["output"][-1]
            self.assertEqual((call["namespace"], call["name"]), ("mcp/db", "a:b"))
            self.assertIn("Late.", server.prompt().removeprefix(before))
            self.assertTrue(server.prompt().startswith(before))

    def test_a_compaction_gives_one_item_that_stands_for_the_history(self):
        server = self.scripted()
        server.script("We said hello.", "We said hello.", "Yes.")
        body = {
            "input": [*HELLO, {"type": "compaction_trigger"}],
            "tools": [{"type": "function", "name": "up"}],
        }
        events = server.stream("/v1/responses", body)
        (item,) = (event["item"] for event in events if event["type"] == "response.output_item.done")
        self.assertEqual((item["type"], events[-1]["response"]["output"]), ("compaction", [item]))
        self.assertIn('"up"', server.prompt())
        cut = server.call("/v1/responses", {**body, "max_output_tokens": 5})
        self.assertEqual((cut["status"], cut["output"]), ("incomplete", []))
        server.call("/v1/responses", {"input": [item]})
        self.assertIn("which you wrote:\n\nWe said hello.", server.prompt())

    def test_a_chat_may_have_thinking_parts_and_media_that_is_left_out(self):
        server = self.scripted(FUNCTION_TAGS)
        seen = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
        thought = {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "No."}],
        }
        server.call(CHAT, {"messages": [seen, thought], "max_tokens": 1})
        self.assertRegex(server.prompt(), r"(?s)\[image left out.*<think>\nHm.\n</think>\n\nNo\.$")
        server.call(CHAT, {"messages": [seen], "max_tokens": 1})
        self.assertIn("[image left out", server.prompt())
        heard = {"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}
        self.assertIn("only text", server.call(CHAT, {"messages": [heard]}, 400)["error"]["message"])


if __name__ == "__main__":
    unittest.main()
