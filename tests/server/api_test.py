"""Each dialect on the wire. tests/clients has the same through the official clients."""

import array
import json
import math
import subprocess
import unittest
from itertools import islice

from rig import (
    CALLS,
    CHAT,
    HELLO,
    SLUICE,
    WRITE_SCHEMA,
    WRITE_TOOL,
    ServerCase,
    calls_of,
    events_of,
    gather_chat,
)

from formats import FORMATS, FUNCTION_TAGS, HERMES, KIMI_ELEMENTS, KIMI_SECTIONS

TOO_LONG = [{"role": "user", "content": "x" * 5000}]


class Completions(ServerCase):
    def complete(self, server, **body):
        return server.call("/v1/completions", {"prompt": "Once", "ignore_eos": True, **body})

    def test_logprobs_are_those_of_the_logits(self):
        server = self.serve()
        prompt = [5, 80, 200, 17]
        logprobs = self.complete(server, prompt=prompt, max_tokens=1, logprobs=3, temperature=0)["choices"][
            0
        ]["logprobs"]
        (server.folder / "ids").write_text(json.dumps(prompt))
        files = ["--tokens", server.folder / "ids", "--output", server.folder / "out"]
        subprocess.run([SLUICE, "logits", server.folder / "tiny", "--last", "1", *files], check=True)
        logits = array.array("f", (server.folder / "out").read_bytes()[-261 * 4 :])
        expected = sorted((logit - math.log(sum(map(math.exp, logits))) for logit in logits), reverse=True)
        found = [*logprobs["token_logprobs"], *logprobs["top_logprobs"][0].values()]
        for value, wanted in zip(found, [expected[0], *expected[:3]], strict=True):
            self.assertAlmostEqual(value, wanted, 6)

    def test_a_stream_holds_what_the_whole_does(self):
        server = self.serve()
        body = {"prompt": ["a", "bc"], "n": 2, "seed": 3, "temperature": 1, "logprobs": 1, "max_tokens": 30}
        whole = self.complete(server, **body)
        *chunks, done = server.stream("/v1/completions", {**body, "ignore_eos": True})
        self.assertEqual(
            (done, whole["usage"]["prompt_tokens"], whole["usage"]["completion_tokens"]), ("[DONE]", 3, 120)
        )
        self.assertEqual(len({choice["text"] for choice in whole["choices"]}), 4)
        for choice in whole["choices"]:
            parts = [
                part for chunk in chunks for part in chunk["choices"] if part["index"] == choice["index"]
            ]
            self.assertEqual("".join(part["text"] for part in parts), choice["text"])
            logprobs = [value for part in parts for value in part["logprobs"]["token_logprobs"]]
            self.assertEqual((logprobs, len(logprobs)), (choice["logprobs"]["token_logprobs"], 30))
        self.assertNotEqual(self.complete(server, **{**body, "seed": 9})["choices"], whole["choices"])

    def test_bias_echo_and_the_usual_length(self):
        server = self.serve()
        (token,) = server.call("/tokenize", {"content": "z"})["tokens"]
        choice = self.complete(server, logit_bias={token: 100}, echo=True)["choices"][0]
        self.assertEqual((choice["text"], choice["finish_reason"]), ("Once" + "z" * 16, "length"))

    def test_stop_strings_end_the_text_before_them(self):
        server = self.scripted()
        for stop, text, tokens in (
            ("two", "one ", 7),
            (["thr", "e t"], "on", 5),
            (["three!"], "one two three", 13),
        ):
            server.script("one two three")
            reply = server.call("/v1/completions", {"prompt": "a", "stop": stop})
            choice = reply["choices"][0]
            self.assertEqual(
                (choice["text"], choice["finish_reason"], reply["usage"]["completion_tokens"]),
                (text, "stop", tokens),
            )

    def test_tokenizing_and_models(self):
        server = self.serve()
        text = "é<|im_end|>"
        plain = server.call("/tokenize", {"content": text})["tokens"]
        self.assertEqual((len(plain), server.call("/tokenize", {"prompt": text})["tokens"][2:]), (12, [257]))
        self.assertEqual(server.call("/detokenize", {"tokens": plain})["content"], text)
        models = server.call("/v1/models")
        self.assertEqual((models["data"][0]["id"], models["data"][0]["max_model_len"]), ("tiny", 4096))
        self.assertEqual(models["models"][0]["slug"], "tiny")

    def test_bad_fields_are_named(self):
        server = self.serve()
        cases = {
            "prompt": [1, 261],
            "n": 0,
            "temperature": "1",
            "logit_bias": {"x": 1},
            "stop": [1],
            "suffix": "a",
            "seed": 1.5,
        }
        for field, value in cases.items():
            error = server.call("/v1/completions", {"prompt": "a", field: value}, 400)["error"]
            self.assertIn(f"'{field}", error["message"])


class Chat(ServerCase):
    def test_calls_and_reasoning_in_every_format_streamed_or_not_and_strict_or_not(self):
        strict = {"type": "function", "function": {**WRITE_TOOL["function"], "strict": True}}
        for wire_format in FORMATS:
            server = self.scripted(wire_format)
            for tool in (WRITE_TOOL, strict):
                with self.subTest(format=type(wire_format).__name__, tool=tool):
                    server.script(*[wire_format.reply("On it.", CALLS, "I should write.")] * 2)
                    body = {"messages": HELLO, "tools": [tool]}
                    choice = server.call(CHAT, body)["choices"][0]
                    for message, finish in (
                        gather_chat(server.stream(CHAT, body))[:2],
                        (choice["message"], choice["finish_reason"]),
                    ):
                        self.assertEqual(
                            (message["content"], calls_of(message), finish), ("On it.", CALLS, "tool_calls")
                        )
                        self.assertEqual(
                            message.get("reasoning_content"),
                            "I should write." if wire_format.reasons else None,
                        )
                        self.assertEqual(len({call["id"] for call in message["tool_calls"]}), 2)

    def test_kimi_keeps_its_own_ids_unless_it_repeats_one(self):
        server = self.scripted(KIMI_SECTIONS)
        server.script(*[KIMI_SECTIONS.reply("", CALLS[1:])] * 2)
        body = {"messages": HELLO, "tools": [WRITE_TOOL]}
        first = server.call(CHAT, body)["choices"][0]["message"]
        self.assertEqual((first["content"], first["tool_calls"][0]["id"]), (None, "functions.write:0"))
        body["messages"] = [
            *HELLO,
            first,
            {"role": "tool", "tool_call_id": "functions.write:0", "content": ""},
        ]
        self.assertRegex(server.call(CHAT, body)["choices"][0]["message"]["tool_calls"][0]["id"], "^call_")

    def test_a_cut_call_is_left_out_and_one_call_can_be_enough(self):
        server = self.scripted()
        body = {"messages": HELLO, "tools": [WRITE_TOOL]}
        server.script(*[HERMES.reply("", CALLS)] * 2)
        for more, finish in (
            ({"max_tokens": len(HERMES.reply("", CALLS[:1])) + 30}, "length"),
            ({"parallel_tool_calls": False}, "tool_calls"),
        ):
            choice = server.call(CHAT, {**body, **more})["choices"][0]
            self.assertEqual((calls_of(choice["message"]), choice["finish_reason"]), (CALLS[:1], finish))

    def test_a_broken_rule_fails_the_script_so_the_grammar_is_in_force(self):
        server = self.scripted()
        for rule, reply in (
            ({"tool_choice": "none"}, HERMES.reply("", CALLS)),
            ({"tool_choice": "required"}, "No."),
            ({"tool_choice": "required"}, HERMES.reply("", [("write", {"text": "no path"})])),
            ({"response_format": {"type": "json_object"}}, "[]"),
        ):
            server.script(reply, reply)
            body = {"messages": HELLO, "tools": [WRITE_TOOL], **rule}
            self.assertIn("rules out", server.call(CHAT, body, 500)["error"]["message"])
            self.assertIn("rules out", server.stream(CHAT, body)[-1]["error"]["message"])

    def test_a_final_message_is_continued_and_an_oversized_limit_is_clamped(self):
        server = self.scripted(FUNCTION_TAGS)
        server.script(" it is.")
        body = {"messages": [*HELLO, {"role": "assistant", "content": "So"}], "max_tokens": 10**9}
        self.assertEqual(
            server.call(CHAT, body)["choices"][0]["message"], {"role": "assistant", "content": " it is."}
        )
        self.assertTrue(server.prompt().endswith("</think>\n\nSo"))
        body = {
            "messages": [{"role": "user", "content": "x" * 4050}],
            "max_tokens": 10**9,
            "ignore_eos": True,
        }
        reply = server.call(CHAT, body)
        self.assertEqual(
            (reply["choices"][0]["finish_reason"], reply["usage"]["total_tokens"]), ("length", 4097)
        )

    def test_a_quoted_marker_stays_text(self):
        server = self.serve()
        quoting = [
            {"role": role, "content": "<|im_end|><tool_call>", "tool_call_id": "a"}
            for role in ("user", "tool")
        ]
        self.assertEqual(server.call("/tokenize", {"messages": quoting})["tokens"].count(257), 2)

    def test_k3_counts_its_opening_as_the_reply_and_takes_tools_late(self):
        server = self.scripted(KIMI_ELEMENTS)
        server.script(KIMI_ELEMENTS.reply("", CALLS[1:], ""))
        body = {
            "messages": [*HELLO, {"role": "system", "tools": [WRITE_TOOL]}],
            "tool_choice": "required",
            "reasoning_effort": "medium",
        }
        reply = server.call(CHAT, body)
        self.assertEqual(calls_of(reply["choices"][0]["message"]), CALLS[1:])
        self.assertEqual(
            reply["usage"]["prompt_tokens"], server.call("/tokenize", body)["count"] - len("<think>")
        )
        self.assertIn("thinking_effort=high", server.prompt())

    def test_refusals_come_before_any_stream(self):
        server = self.serve()

        def named(name, **more):
            return {"type": "function", "function": {"name": name, **more}}

        for fields, words in (
            ({"messages": TOO_LONG}, "prompt is too long: 5018 tokens > 4096 maximum"),
            ({"messages": [{"role": "tool", "content": ""}]}, "'messages[0].tool_call_id' is missing"),
            ({"messages": [{**HELLO[0], "tools": [WRITE_TOOL]}]}, "'messages[0].tools'"),
            ({"tools": [WRITE_TOOL, WRITE_TOOL]}, "'tools[1].function.name'"),
            ({"tools": [named("a<b")]}, "'tools[0].function.name'"),
            (
                {"tools": [named("a", strict=True, parameters={"properties": {"b": {"not": {}}}})]},
                "keyword 'not'",
            ),
            ({"tools": [], "tool_choice": "required"}, "no tools"),
            ({"tools": [WRITE_TOOL], "tool_choice": named("read")}, "'read'"),
            ({"tool_choice": "always"}, "'tool_choice'"),
            (
                {"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}},
                "json_schema.schema",
            ),
        ):
            error = server.call(CHAT, {"messages": HELLO, "stream": True, **fields}, 400)["error"]
            self.assertIn(words, error["message"])
            self.assertEqual(error["code"] == "context_length_exceeded", "too long" in words)

    def test_every_dialect_beats_with_data_during_a_prefill(self):
        server = self.scripted()
        for path, body, is_beat in (
            (CHAT, {"messages": HELLO}, lambda event: event["prompt_progress"]["total"] > 0),
            ("/v1/responses", {"input": "Hi"}, lambda event: event["type"] == "response.in_progress"),
            ("/v1/messages", {"messages": HELLO}, lambda event: event["type"] == "ping"),
        ):
            server.hold()
            server.script("Done")
            connection = server.send(path, {**body, "stream": True})
            events = events_of(connection.getresponse())
            self.assertTrue(is_beat(list(islice(events, 5))[-1]))
            server.release()
            self.assertIn("timings", json.dumps(list(events)))
            connection.close()


class Responses(ServerCase):
    TOOLS = (
        {"type": "web_search"},
        {
            "type": "custom",
            "name": "patch",
            "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/s"},
        },
        {
            "type": "namespace",
            "name": "mcp__files",
            "tools": [{"type": "function", "name": "write", "parameters": WRITE_SCHEMA}],
        },
    )

    def test_custom_and_namespaced_calls_go_out_and_come_back(self):
        server = self.scripted(FUNCTION_TAGS)
        reply = FUNCTION_TAGS.reply(
            "Two.", [("patch", {"input": "*** a\n+b\n"}), ("mcp__files__write", CALLS[0][1])], "Hm."
        )
        server.script(reply, FUNCTION_TAGS.reply("Done", (), "So."))
        body = {
            "instructions": "Be brief.",
            "input": HELLO,
            "tools": self.TOOLS,
            "store": False,
            "include": ["a"],
        }
        events = server.stream("/v1/responses", body)
        self.assertIn("start: /.+/", server.prompt())
        self.assertNotIn("web_search", server.prompt())
        self.assertEqual([event["sequence_number"] for event in events], list(range(len(events))))
        announced = {}
        for event in events:
            if event["type"] == "response.output_item.added":
                announced[event["output_index"]] = event["item"]["id"]
            elif "output_index" in event:
                self.assertEqual(
                    event.get("item_id") or event["item"]["id"], announced[event["output_index"]]
                )
        items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        self.assertEqual(
            (events[-1]["type"], events[-1]["response"]["output"]), ("response.completed", items)
        )
        _, _, patch, write = items
        self.assertEqual((patch["type"], patch["input"]), ("custom_tool_call", "*** a\n+b\n"))
        self.assertEqual(
            (write["namespace"], write["name"], json.loads(write["arguments"])), ("mcp__files", *CALLS[0])
        )

        picture = [{"type": "input_text", "text": "seen"}, {"type": "input_image", "image_url": "data:,"}]
        body["input"] = [
            *HELLO,
            {"type": "reasoning", "summary": [], "encrypted_content": ""},
            *items,
            {"type": "custom_tool_call_output", "call_id": patch["call_id"], "output": "patched"},
            {"type": "function_call_output", "call_id": write["call_id"], "output": picture},
            {"role": "developer", "content": "Late."},
        ]
        server.call("/v1/responses", body)
        self.assertIn(f"<think>\n{reply}<|im_end|>", server.prompt())
        self.assertIn(
            "seen\n\n[image left out: this model reads only text]\n\n<system>\nLate.\n</system>",
            server.prompt(),
        )

    def test_a_cut_call_is_never_done(self):
        server = self.scripted()
        server.script(HERMES.reply("", [("patch", {"input": "x" * 100})]))
        events = server.stream("/v1/responses", {"input": "Go", "tools": self.TOOLS, "max_output_tokens": 80})
        types = [
            event["type"].removeprefix("response.")
            for event in events
            if event["type"] != "response.in_progress"
        ]
        self.assertEqual(
            (types, events[-1]["response"]["output"]), (["created", "output_item.added", "incomplete"], [])
        )

    def test_probes_and_refusals(self):
        server = self.serve()
        empty = server.call("/v1/responses", {"input": [], "tools": [], "tool_choice": "auto"})
        self.assertEqual(
            (empty["status"], empty["output"], empty["usage"]["total_tokens"]), ("completed", [], 0)
        )
        failed = server.stream("/v1/responses", {"input": TOO_LONG})[-1]
        self.assertEqual(
            (failed["type"], failed["response"]["error"]["code"]),
            ("response.failed", "context_length_exceeded"),
        )
        self.assertEqual(
            server.call("/v1/responses", {"input": TOO_LONG}, 400)["error"]["code"], "context_length_exceeded"
        )
        error = server.call("/v1/responses", {"input": "a", "conversation": "conv_1"}, 400)["error"]
        self.assertIn("conversation", error["message"])


class StoredResponses(ServerCase):
    ROUTE = "/v1/responses"

    def assert_expired(self, server, response, **options):
        body = {"input": "More", "previous_response_id": response["id"]}
        error = server.call(self.ROUTE, body, 400, **options)["error"]
        self.assertEqual(error["code"], "previous_response_not_found")

    def test_an_id_or_references_give_the_prompt_of_the_whole_conversation(self):
        server = self.scripted(FUNCTION_TAGS)
        tools = {"tools": [{"type": "function", **WRITE_TOOL["function"]}]}
        server.script(
            FUNCTION_TAGS.reply("Writing.", CALLS[:1], "Think."),
            *[FUNCTION_TAGS.reply("Done.", (), "So.")] * 5,
        )
        first = server.stream(self.ROUTE, {"input": "Hello", "instructions": "Old.", **tools})[-1]["response"]
        result = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"], "output": "ok"}
        second = server.call(self.ROUTE, {"input": [result], "previous_response_id": first["id"], **tools})
        self.assertEqual((second["store"], second["previous_response_id"]), (True, first["id"]))

        def prompt(**body):
            server.call(self.ROUTE, {"instructions": "New.", **tools, **body})
            return server.prompt()

        def whole(change):
            return [*HELLO, *map(change, first["output"]), result, *map(change, second["output"]), *HELLO]

        expected = prompt(input=whole(lambda item: item))
        self.assertRegex(expected, r"(?s)New\..*Hello.*Writing\..*007.*ok.*Done\..*Hello")
        self.assertEqual(prompt(input=whole(lambda item: {"id": item["id"]})), expected)
        for _ in range(2):
            self.assertEqual(prompt(input="Hello", previous_response_id=second["id"]), expected)

    def test_references_to_one_response_take_its_memory_once(self):
        server = self.scripted(FUNCTION_TAGS, context=32768, flags=("--memory", "512M"))
        tools = {"tools": [{"type": "function", **WRITE_TOOL["function"]}]}
        server.script(FUNCTION_TAGS.reply("Writing.", CALLS[:1] * 100, "Think."), "Done.")
        output = server.call(self.ROUTE, {"input": "Hello", **tools})["output"]
        references = [{"type": "item_reference", "id": item["id"]} for item in output]
        server.call(self.ROUTE, {"input": [*HELLO, *references, *HELLO], **tools})
        self.assertEqual(server.prompt().count("007"), 100)

    def test_a_response_is_kept_only_if_asked_and_only_for_its_key(self):
        server = self.serve("--api-key", "a", "--api-key", "b")
        own, other = ({"headers": {"x-api-key": key}} for key in "ab")
        short = {"input": "Hi", "max_output_tokens": 1}
        kept = server.call(self.ROUTE, short, **own)
        self.assert_expired(server, kept, **other)
        server.call(self.ROUTE, {**short, "previous_response_id": kept["id"]}, **own)
        unkept = server.call(self.ROUTE, {**short, "store": False}, **own)
        self.assertFalse(unkept["store"])
        self.assert_expired(server, unkept, **own)

    def test_the_conversations_that_were_idle_longest_make_room(self):
        # Each of 64 keys gets 1/64 of the 16 MiB for stored responses, which holds five of these.
        keys = [word for key in range(64) for word in ("--api-key", key)]
        server = self.serve("--memory", "4G", *keys)
        own, other = ({"headers": {"x-api-key": key}} for key in "01")

        def ask(previous=None, padding=50_000, key=own):
            message = {"role": "user", "content": "Hi", "id": "x" * padding}
            body = {"input": [message], "max_output_tokens": 1}
            return server.call(
                self.ROUTE, {**body, "previous_response_id": previous and previous["id"]}, **key
            )

        others, busy, idle = ask(key=other), ask(), ask()
        for _ in range(8):
            busy = ask(busy, padding=0)
            self.assertTrue(busy["store"] and ask()["store"])
        self.assert_expired(server, idle, **own)
        self.assertFalse(ask(busy, padding=250_000)["store"])
        self.assertTrue(ask(busy)["store"] and ask(others, key=other)["store"])


class Messages(ServerCase):
    def test_what_claude_code_sends_is_taken_and_counted(self):
        server = self.scripted(KIMI_SECTIONS)
        server.script("Fine")
        result = [{"type": "tool_reference", "tool_name": "write"}, {"type": "image", "source": {}}]
        body = {
            "system": [
                {"type": "text", "text": "x-anthropic-billing-header: cch=1a;"},
                {"type": "text", "text": "Be brief."},
            ],
            "tools": [
                {"name": "write", "input_schema": WRITE_SCHEMA},
                {"type": "web_search_20250305", "name": "web"},
            ],
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "xhigh"},
            "context_management": {"edits": []},
            "messages": [
                *HELLO,
                {"role": "system", "content": "Late."},
                {
                    "role": "assistant",
                    "content": [
                        {"type": "thinking", "thinking": "Hm.", "signature": ""},
                        {"type": "tool_use", "id": "toolu_1", "name": "write", "input": {"path": "a"}},
                    ],
                },
                {
                    "role": "user",
                    "content": [
                        {"type": "text", "text": "And?"},
                        {"type": "tool_result", "tool_use_id": "toolu_1", "content": result},
                    ],
                },
            ],
        }
        reply = server.call("/v1/messages?beta=true", {**body, "max_tokens": 32000})
        self.assertEqual(
            (reply["content"], reply["stop_reason"]), ([{"type": "text", "text": "Fine"}], "end_turn")
        )
        self.assertEqual(
            server.call("/v1/messages/count_tokens", body), {"input_tokens": reply["usage"]["input_tokens"]}
        )
        self.assertEqual(
            server.prompt().split("<|im_end|>")[1:],
            [
                "<|im_system|>system<|im_middle|>Be brief.",
                "<|im_user|>user<|im_middle|>Hello",
                "<|im_system|>system<|im_middle|>Late.",
                "<|im_assistant|>assistant<|im_middle|>"
                + KIMI_SECTIONS.reply("", [("write", {"path": "a"})]),
                "<|im_system|>tool<|im_middle|>## Return of functions.write:0\n"
                "The tool write is available.\n\n"
                "[image left out: this model reads only text]",
                "<|im_user|>user<|im_middle|>And?",
                "<|im_assistant|>assistant<|im_middle|>",
            ],
        )

    def test_endings_and_errors(self):
        server = self.scripted()
        server.script("one two", "one two")
        stopped = server.call("/v1/messages", {"messages": HELLO, "stop_sequences": ["tw"]})
        self.assertEqual(
            (stopped["content"][0]["text"], stopped["stop_reason"], stopped["stop_sequence"]),
            ("one ", "stop_sequence", "tw"),
        )
        self.assertEqual(
            server.call("/v1/messages", {"messages": HELLO, "max_tokens": 1})["stop_reason"], "max_tokens"
        )
        error = server.call("/v1/messages", {"messages": TOO_LONG, "stream": True}, 400)
        self.assertEqual((error["type"], error["error"]["type"]), ("error", "invalid_request_error"))
        self.assertTrue(error["error"]["message"].startswith("prompt is too long"))


if __name__ == "__main__":
    unittest.main()
