"""Every field that changes the output is obeyed, or refused by its name."""

import array
import json
import math
import subprocess
import unittest

from rig import CHAT, HELLO, SLUICE, WRITE_TOOL, ServerCase, gather_chat, wait_for

from formats import FORMATS, FUNCTION_TAGS, HERMES, KIMI_ELEMENTS

TEXT = "/v1/completions"
ROUTES = {
    TEXT: {"prompt": "Hello", "max_tokens": 40},
    CHAT: {"messages": HELLO, "max_tokens": 40},
    "/v1/messages": {"messages": HELLO, "max_tokens": 40},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 40},
}


def answer(server, path, **fields):
    reply = server.call(path, {**ROUTES[path], **fields})
    if "choices" in reply:
        return reply["choices"][0].get("text") or reply["choices"][0]["message"]["content"]
    return (reply["output"][-1] if "output" in reply else reply)["content"][-1]["text"]


class Fields(ServerCase):
    def test_what_is_not_obeyed_is_refused_unless_its_value_is_neutral(self):
        server = self.serve()
        for name, neutral, other in (
            ("typical_p", 1.0, 0.9),
            ("mirostat", 0, 2),
            ("dry_multiplier", 0.0, 0.8),
            ("min_tokens", 0, 5),
            ("bad_words", [], ["a"]),
            ("use_beam_search", False, True),
            ("truncate_prompt_tokens", None, 5),
            ("modalities", ["text"], ["text", "audio"]),
            ("mcp_servers", [], [{"url": "http://a.test"}]),
        ):
            for path, body in ROUTES.items():
                server.call(path, {**body, name: neutral})
                self.assertIn(f"'{name}'", server.call(path, {**body, name: other}, 400)["error"]["message"])
        for path, name, value in (
            (TEXT, "tools", [WRITE_TOOL]),
            (TEXT, "thinking_budget_tokens", 5),
            (CHAT, "web_search_options", {}),
            (CHAT, "echo", True),
            ("/v1/messages", "n", 2),
            ("/v1/messages", "context_management", {"edits": [{"type": "clear_tool_uses_20250919"}]}),
            ("/v1/responses", "logit_bias", {"1": 5}),
            ("/v1/responses", "top_logprobs", 2),
        ):
            self.assertIn(
                f"'{name}", server.call(path, {**ROUTES[path], name: value}, 400)["error"]["message"]
            )

    def test_an_unknown_field_is_logged_once(self):
        server = self.serve()
        for path, body in ROUTES.items():
            server.call(path, {**body, "flavour\x1b": "secret", "model": "a", "user": "b"})
        wait_for(lambda: server.log().count(" 200 ") == len(ROUTES))
        warnings = [line for line in server.log().splitlines() if "warning" in line]
        self.assertEqual(
            warnings, ['sluice: warning: the unknown field "flavour\\u001b" is ignored in requests']
        )

    def test_other_servers_names_mean_the_same(self):
        server = self.serve()
        for path in ROUTES:
            penalised = answer(server, path, ignore_eos=True, repeat_penalty=5)
            self.assertEqual(penalised, answer(server, path, ignore_eos=True, repetition_penalty=5))
            self.assertNotEqual(penalised, answer(server, path, ignore_eos=True))
        body = {"prompt": "Hello", "ignore_eos": True}
        self.assertEqual(server.call(TEXT, {**body, "n_predict": 3})["usage"]["completion_tokens"], 3)
        stopped = server.call(TEXT, {**body, "logit_bias": {"7": 100}, "stop_token_ids": [7]})
        self.assertEqual(
            (stopped["choices"][0]["finish_reason"], stopped["usage"]["completion_tokens"]), ("stop", 0)
        )

    def test_penalties_look_at_the_last_tokens_that_a_request_names(self):
        server = self.serve()
        body = {"prompt": "abc" * 9, "temperature": 0, "max_tokens": 60, "ignore_eos": True}

        def reply(**fields):
            return server.call(TEXT, {**body, **fields})["choices"][0]["text"]

        none, few, many, every = (reply(repeat_penalty=5, repeat_last_n=n) for n in (0, 2, 999, -1))
        self.assertEqual((none, many, every), (reply(), reply(repeat_penalty=5), many))
        self.assertNotIn(few, (none, many))

    def test_a_final_message_is_continued_unless_the_request_says_not_to(self):
        server = self.scripted()
        messages = [*HELLO, {"role": "assistant", "content": "So"}]
        for fields, ending in (
            ({"continue_final_message": True, "add_generation_prompt": False}, "assistant\nSo"),
            ({"continue_final_message": False}, "So<|im_end|><|im_start|>assistant\n"),
        ):
            server.call(CHAT, {"messages": messages, "max_tokens": 1, **fields})
            self.assertTrue(server.prompt().endswith(ending), server.prompt())

    def test_a_budget_closes_the_reasoning_and_the_answer_follows(self):
        for wire_format in (FUNCTION_TAGS, KIMI_ELEMENTS):
            server = self.serve(wire_format=wire_format)
            # The model is made to say nothing but "a".
            (letter,) = server.call("/tokenize", {"content": "a"})["tokens"]
            body = {"messages": HELLO, "max_tokens": 60, "logit_bias": {letter: 100}}
            for budget, fields in (
                (0, {"thinking_budget_tokens": 0}),
                (7, {"thinking": {"type": "enabled", "budget_tokens": 7}}),
                (9, {"reasoning": {"max_tokens": 9}, "guided_choice": ["aaa"]}),
            ):
                message = server.call(CHAT, {**body, **fields})["choices"][0]["message"]
                self.assertEqual(
                    (message.get("reasoning_content", ""), message["content"][:3]), ("a" * budget, "aaa")
                )
            unbounded = server.call(CHAT, {**body, "thinking_budget_tokens": -1})["choices"][0]["message"]
            self.assertEqual(unbounded["reasoning_content"], "a" * 60)


class Constraints(ServerCase):
    def test_a_schema_or_a_grammar_is_followed_under_every_name_on_every_route(self):
        server = self.serve()
        schema = {"const": {"a": 1}, "example": 2}
        grammar = 'root ::= "{" pair "}"\npair ::= "\\"a\\":" [1]'
        for fields in (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}},
            {"response_format": {"type": "json_object", "schema": schema}},
            {"json_schema": schema},
            {"guided_json": json.dumps(schema)},
            {"guided_regex": r'\{"a":1\}'},
            {"guided_choice": ['{"a":1}']},
            {"guided_grammar": 'start: "{\\"a\\":1}"'},
            {"structured_outputs": {"json": schema}},
            {"structured_outputs": {"grammar": grammar, "regex": None}},
            {"grammar": grammar, "json_schema": None},
        ):
            for path in ROUTES:
                self.assertEqual(answer(server, path, **fields), '{"a":1}', (path, fields))
        for fields, words in (
            ({"grammar": grammar, "json_schema": schema}, "together"),
            ({"grammar": "root ::= other"}, "'grammar' uses the rule 'other'"),
            ({"structured_outputs": {"structural_tag": "a"}}, "structured_outputs.structural_tag"),
        ):
            self.assertIn(words, server.call(TEXT, {**ROUTES[TEXT], **fields}, 400)["error"]["message"])

    def test_a_custom_tools_input_follows_its_grammar(self):
        grammar = {"syntax": "lark", "definition": 'start: "\\"go\\"" LF /[0-9]{3}/\n%import common.LF'}
        tool = {
            "type": "custom",
            "custom": {"name": "dial", "format": {"type": "grammar", "grammar": grammar}},
        }
        body = {"messages": HELLO, "tools": [WRITE_TOOL, tool], "reasoning_effort": "none", "max_tokens": 300}
        for wire_format in FORMATS:
            server = self.serve(wire_format=wire_format)
            chosen = {**body, "tool_choice": {"type": "custom", "custom": {"name": "dial"}}}
            (call,) = server.call(CHAT, chosen)["choices"][0]["message"]["tool_calls"]
            self.assertEqual((call["type"], call["custom"]["name"]), ("custom", "dial"))
            self.assertRegex(call["custom"]["input"], r'^"go"\n\d{3}$')
            deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, chosen)[:-1]]
            self.assertEqual(
                [delta["tool_calls"][0]["custom"] for delta in deltas if "tool_calls" in delta],
                [call["custom"]],
            )

    def test_a_grammar_for_one_tool_leaves_the_others_free(self):
        grammar = {"syntax": "regex", "definition": "a"}
        tool = {
            "type": "custom",
            "custom": {"name": "dial", "format": {"type": "grammar", "grammar": grammar}},
        }
        body = {"messages": HELLO, "tools": [WRITE_TOOL, tool]}
        given = {"other": 1, "text": "a\n</parameter>\nb"}
        for wire_format in FORMATS:
            server = self.scripted(wire_format)
            server.script(
                *(
                    wire_format.reply("So.", [call], "Hm.")
                    for call in (("write", given), ("dial", {"input": "b"}))
                )
            )
            message, _, _ = gather_chat(server.stream(CHAT, body))
            self.assertEqual(json.loads(message["tool_calls"][0]["function"]["arguments"]), given)
            self.assertIn("rules out", server.call(CHAT, body, 500)["error"]["message"])

    def test_only_allowed_tools_are_called_and_all_stay_in_the_prompt(self):
        server = self.scripted()
        tools = [{"type": "function", "name": name} for name in ("up", "down")]
        choice = {"type": "allowed_tools", "mode": "auto", "tools": tools[:1]}
        body = {"input": "Go.", "tools": tools, "tool_choice": choice}
        server.script(HERMES.reply("", [("up", {})]), HERMES.reply("", [("down", {})]))
        self.assertEqual(server.call("/v1/responses", body)["output"][0]["name"], "up")
        self.assertIn('"down"', server.prompt())
        self.assertIn("rules out", server.call("/v1/responses", body, 500)["error"]["message"])


class Scores(ServerCase):
    def test_an_echo_has_the_prompts_log_probabilities_and_the_next_tokens(self):
        server = self.serve("--chunk", 5)
        prompt = list(range(40, 60))
        (server.folder / "ids.json").write_text(json.dumps(prompt))
        files = ["--tokens", server.folder / "ids.json", "--output", server.folder / "out.npy"]
        subprocess.run([SLUICE, "logits", server.folder / "tiny", *files], check=True)
        logits = array.array("f", (server.folder / "out.npy").read_bytes()[-20 * 261 * 4 :])
        rows = [logits[261 * i : 261 * (i + 1)] for i in range(20)]
        expected = [
            row[token] - math.log(sum(map(math.exp, row)))
            for row, token in zip(rows, prompt[1:], strict=False)
        ]

        body = {"prompt": prompt, "echo": True, "logprobs": 1}
        server.call(TEXT, {"prompt": prompt})  # whose state must not stand in for the logits
        for fields, more in (
            ({"max_tokens": 0}, 0),
            ({"max_tokens": 1}, 1),
            ({"max_tokens": 1, "logit_bias": {257: 100}}, 1),
        ):
            scores = server.call(TEXT, {**body, **fields})["choices"][0]["logprobs"]
            values = scores["token_logprobs"]
            self.assertEqual((len(values), values[0], scores["top_logprobs"][0]), (20 + more, None, None))
            for value, right in zip(values[1:20], expected, strict=True):
                self.assertAlmostEqual(value, right, places=5)
            chunks = server.stream(TEXT, {**body, **fields})[:-1]
            self.assertEqual(
                [value for chunk in chunks for value in chunk["choices"][0]["logprobs"]["token_logprobs"]],
                values,
            )


if __name__ == "__main__":
    unittest.main()
