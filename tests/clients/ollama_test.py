"""Ollama's own Python client."""

import asyncio
import json

import ollama
from official_test import TOO_LONG, Verdict
from rig import CALLS, CHAT, HELLO, WRITE_TOOL, ServerCase

from formats import FILLS_IN, FORMATS, FUNCTION_TAGS, MODELS, WITH_VISION

POOLED = MODELS / "pooled"
PICTURE = MODELS.parent / "images/small.png"


class Ollama(ServerCase):
    def client(self, server, **options):
        client = ollama.Client(server.url, **options)
        self.addCleanup(client.close)
        return client

    def test_a_chat_calls_tools_and_goes_on(self):
        for wire_format in FORMATS:
            server = self.scripted(wire_format)
            client = self.client(server)
            server.script(*2 * [wire_format.reply("On it.", CALLS, "Hm.")])
            whole = client.chat("any", HELLO, tools=[WRITE_TOOL])
            chunks = list(client.chat("any", HELLO, tools=[WRITE_TOOL], stream=True))
            for parts in [whole], chunks:
                calls = [call.function for part in parts for call in part.message.tool_calls or ()]
                self.assertEqual([(call.name, call.arguments) for call in calls], CALLS)
                self.assertEqual("".join(part.message.content for part in parts), "On it.")
                thinking = "".join(part.message.thinking or "" for part in parts)
                self.assertEqual(thinking, "Hm." if wire_format.reasons else "")
                self.assertEqual([part.done for part in parts], [False] * (len(parts) - 1) + [True])
                self.assertEqual(parts[-1].done_reason, "stop")

            results = [
                {"role": "tool", "tool_name": "write", "content": text} for text in ("first", "second")
            ]
            server.script(wire_format.reply("Written.", (), "Ok."))
            last = client.chat("any", [*HELLO, whole.message, *results], tools=[WRITE_TOOL])
            self.assertEqual(last.message.content, "Written.")
            self.assertRegex(server.prompt(), r"(?s)On it\..*007.*first.*second")
            self.assertNotIn("unknown field", server.log())

    def test_think_switches_reasoning_off(self):
        server = self.scripted(FUNCTION_TAGS)
        server.script("Hi.")
        reply = self.client(server).generate("any", "Hello", system="Be brief.", think=False)
        self.assertEqual((reply.response, reply.thinking), ("Hi.", None))
        self.assertRegex(server.prompt(), r"(?s)Be brief\..*Hello.*</think>\n\n$")

    def test_what_open_webui_adds_to_a_chat(self):
        server = self.scripted(FUNCTION_TAGS)
        server.script("Hi.")
        options = {"num_predict": 0, "reasoning_effort": "none"}
        body = {"messages": HELLO, "system": "Be brief.", "options": options, "stream": False}
        self.assertEqual(server.call("/api/chat", body)["message"]["content"], "Hi.")
        self.assertRegex(server.prompt(), r"(?s)Be brief\..*Hello.*</think>\n\n$")

    def test_options_sample_as_the_same_fields_of_chat_completions_do(self):
        server = self.serve()
        client = self.client(server)
        options = {"seed": 5, "temperature": 1.5, "top_k": 20, "top_p": 0.9, "repeat_penalty": 1.3}
        expected = server.call(CHAT, {"messages": HELLO, "max_tokens": 20, **options})
        reply = client.chat("any", HELLO, options={**options, "num_predict": 20, "num_ctx": 2048})
        self.assertEqual(reply.message.content, expected["choices"][0]["message"]["content"])
        self.assertEqual((reply.eval_count, reply.done_reason), (20, "length"))
        self.assertEqual(reply.prompt_eval_count, expected["usage"]["prompt_tokens"])
        with self.assertRaisesRegex(ollama.ResponseError, "options.mirostat"):
            client.chat("any", HELLO, options={"mirostat": 2})

    def test_format_constrains_a_random_model(self):
        client = self.client(self.serve())
        reply = client.chat("any", HELLO, format=Verdict.model_json_schema(), options={"seed": 1})
        Verdict.model_validate_json(reply.message.content)
        start = client.generate("any", "Hello", format="json", options={"num_predict": 5})
        self.assertEqual(start.response.lstrip()[0], "{")

    def test_raw_prompts_and_suffixes(self):
        server = self.scripted(FILLS_IN)
        client = self.client(server)
        server.script("b", "x")
        self.assertEqual((client.generate("any", "a", raw=True).response, server.prompt()), ("b", "a"))
        self.assertEqual(client.generate("any", "f(", suffix=")").response, "x")

    def test_an_image_reaches_the_tower(self):
        server = self.scripted(WITH_VISION)
        client = self.client(server)
        client.chat("any", [{**HELLO[0], "images": [PICTURE]}], options={"num_predict": 1})
        client.generate("any", "What is it?", images=[PICTURE.read_bytes()], options={"num_predict": 1})
        self.assertRegex(server.prompt(), r"<\|image_pad\|><\|vision_end\|>What is it\?")
        self.assertEqual(client.show("tiny").capabilities, ["completion", "tools", "thinking", "vision"])

    def test_several_models_are_listed_loaded_and_embed(self):
        server = self.serve(POOLED / "last.gguf", "--precision", "exact")
        client = self.client(server)
        self.assertEqual({model.model for model in client.list().models}, {"tiny:latest", "last:latest"})
        shown = client.show("last:latest")
        self.assertEqual((shown.capabilities, shown.details.format), (["embedding"], "gguf"))
        self.assertEqual(client.ps().models, [])
        reference = json.loads((POOLED / "expected.json").read_text())
        expected = server.call("/v1/embeddings", {"model": "last", "input": reference["texts"]})["data"]
        embeddings = client.embed("last", reference["texts"]).embeddings
        self.assertEqual(embeddings, [item["embedding"] for item in expected])
        self.assertEqual(client.embeddings("last", reference["texts"][0]).embedding, embeddings[0])
        self.assertEqual([model.model for model in client.ps().models], ["last:latest"])
        self.assertRegex(server.call("/api/version")["version"], r"^\d+\.\d+\.\d+$")

    def test_errors(self):
        server = self.serve(POOLED / "last", "--api-key", "open")
        client = self.client(server, headers={"Authorization": "Bearer open"})
        for call, status, words in (
            (lambda: self.client(server).list(), 401, "API key"),
            (lambda: client.chat("other", HELLO), 404, "no model 'other'"),
            (lambda: list(client.chat("tiny", TOO_LONG, stream=True)), 400, "too long"),
            (lambda: client.embed("tiny", "a"), 400, "not an embedding model"),
            (lambda: client.pull("owner/repo"), 404, "no route /api/pull"),
        ):
            with self.assertRaisesRegex(ollama.ResponseError, words) as caught:
                call()
            self.assertEqual(caught.exception.status_code, status)

    def test_the_asynchronous_client_streams(self):
        server = self.scripted()
        server.script("Good day.")

        async def ask():
            async with ollama.AsyncClient(server.url) as client:
                return [part.message.content async for part in await client.chat("any", HELLO, stream=True)]

        self.assertEqual("".join(asyncio.run(ask())), "Good day.")
