"""Filling in the middle, as editors ask for it."""

import json
import unittest

from rig import SCRIPTED, SMALL, ServerCase

from formats import FILLS_IN, HERMES

TEXT = "/v1/completions"
PROMPT = "<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>"
AROUND = {"input_prefix": "def f(", "input_suffix": "):"}


class Infill(ServerCase):
    def test_each_route_builds_the_same_prompt(self):
        server = self.scripted(FILLS_IN)
        given = {"prompt": "def f(", "suffix": "):", "stream": False}
        for route, body, text_of in (
            (TEXT, given, lambda reply: reply["choices"][0]["text"]),
            ("/api/generate", given, lambda reply: reply["response"]),
            ("/infill", AROUND, lambda reply: reply["content"]),
            ("/infill", {**AROUND, "input_prefix": "def", "prompt": " f("}, lambda reply: reply["content"]),
        ):
            server.script("x, y<|file_sep|>more")
            self.assertEqual((text_of(server.call(route, body)), server.prompt()), ("x, y", PROMPT))
        self.assertIn("insert", server.call("/api/show", {})["capabilities"])

    def test_markers_that_a_tokenizer_does_not_call_special_count_too(self):
        """That is how Qwen's tokenizers have them."""
        folder = self.new_folder(FILLS_IN)
        file = folder / "tiny/tokenizer.json"
        tokenizer = json.loads(file.read_text())
        for token in tokenizer["added_tokens"]:
            token["special"] = token["content"] not in FILLS_IN.markers
        file.write_text(json.dumps(tokenizer))
        server = self.started([SCRIPTED, folder, "serve", folder / "tiny", *SMALL], folder)
        spelled = "<|fim_middle|>"
        reply = server.call("/infill", {"input_prefix": spelled, "input_suffix": "", "n_predict": 1})
        self.assertEqual(reply["tokens_evaluated"], 3 + len(spelled))

    def test_other_files_come_first(self):
        server = self.scripted(FILLS_IN)
        server.call(
            "/infill", {**AROUND, "n_predict": 0, "input_extra": [{"filename": "a.py", "text": "A\n"}]}
        )
        self.assertEqual(
            server.prompt(), "<|repo_name|>project\n<|file_sep|>a.py\nA\n<|file_sep|>current\n" + PROMPT
        )

    def test_typing_reuses_the_lines_above_and_changes_no_reply(self):
        server = self.serve(wire_format=FILLS_IN)
        above = "".join(f"line number {i}\n" for i in range(60))
        for count, typed in enumerate(("r", "re", "ret", "re", "return 1\n", "return 1\nx")):
            body = {"prompt": above + typed, "suffix": "\nend\n" * 40, "temperature": 0, "max_tokens": 4}
            reply = server.call(TEXT, body)
            self.assertEqual(reply["choices"], server.call(TEXT, {**body, "cache_prompt": False})["choices"])
            if count > 0:
                self.assertGreaterEqual(
                    reply["usage"]["prompt_tokens_details"]["cached_tokens"], len(above) - 1
                )

    def test_the_request_of_llama_cpps_editor_plugins(self):
        server = self.scripted(FILLS_IN)
        body = {
            **AROUND,
            **{"id_slot": 0, "input_extra": [], "prompt": "", "n_predict": 128, "stop": [], "n_indent": 4},
            **{"top_k": 40, "top_p": 0.9, "samplers": ["top_k", "top_p", "infill"], "cache_prompt": True},
            **{"t_max_prompt_ms": 500, "t_max_predict_ms": 1000000, "stream": False},
            "response_fields": ["content", "timings/predicted_n", "truncated"],
        }
        server.script("a\n    b\n  c\n")
        reply = server.call("/infill", body)
        self.assertEqual(list(reply), body["response_fields"])
        self.assertEqual(reply["content"].rstrip(), "a\n    b")
        self.assertNotIn("unknown field", server.log())
        server.script("x, y")
        events = server.stream("/infill", AROUND)
        self.assertEqual(("".join(e["content"] for e in events), events[-1]["stop_type"]), ("x, y", "eos"))

    def test_a_model_without_the_tokens_is_refused(self):
        error = self.serve(wire_format=HERMES).call("/infill", AROUND, 400)["error"]
        self.assertIn("no fill-in-the-middle tokens", error["message"])


if __name__ == "__main__":
    unittest.main()
