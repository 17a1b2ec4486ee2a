"""Images, through the server and `sluice run`. The expected replies are in data/models/vision."""

import base64
import json
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from rig import CHAT, SANITIZED, SLUICE, ServerCase

from formats import MODELS

VISION = MODELS / "vision"
PICTURES = MODELS.parent / "images"
NO_THINKING = {"thinking": {"type": "disabled"}}


def encoded(picture):
    return base64.b64encode(
        picture if isinstance(picture, bytes) else (PICTURES / picture).read_bytes()
    ).decode()


def data_url(picture):
    return "data:image/png;base64," + encoded(picture)


def image_part(picture, **more):
    return {"type": "image_url", "image_url": {"url": data_url(picture), **more}}


def user(*parts):
    """A part with a dot in it names a picture."""
    is_picture = [isinstance(part, bytes) or "." in part for part in parts]
    content = [
        image_part(part) if pictured else {"type": "text", "text": part}
        for part, pictured in zip(parts, is_picture, strict=True)
    ]
    return {"role": "user", "content": content}


def png_header(width, height):
    """The start of a PNG, whose pixels are missing."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT")
    )


def ask(server, *messages, steps=6, **more):
    """Returns the response, and each step's highest log-probabilities."""
    settings = {"temperature": 0, "ignore_eos": True, "logprobs": True, "top_logprobs": 5, **NO_THINKING}
    response = server.call(CHAT, {"messages": messages, "max_tokens": steps, **settings, **more})
    scores = response["choices"][0]["logprobs"]["content"]
    return response, [[each["logprob"] for each in score["top_logprobs"]] for score in scores]


def cached(response):
    return response["usage"]["prompt_tokens_details"]["cached_tokens"]


class VisionCase(ServerCase):
    def scratch(self):
        folder = Path(tempfile.mkdtemp(prefix="sluice é "))
        self.addCleanup(shutil.rmtree, folder)
        return folder

    def serve_model(self, name, *flags, program=(SLUICE,)):
        defaults = {"--cache-size": 0, "--image-tokens": 96, "--threads": 1, "--port": 0}
        rest = [word for pair in defaults.items() if pair[0] not in flags for word in pair]
        return self.started([*program, "serve", VISION / name, *rest, *flags], self.scratch())

    def assert_replies_as_published(self, server, family, chats=None):
        for chat in json.loads((VISION / f"{family}.json").read_text())[:chats]:
            response, top = ask(server, user(*chat["parts"]))
            self.assertEqual(response["usage"]["prompt_tokens"], chat["prompt_tokens"])
            pairs = zip(chain(*top), chain(*chat["top"]), strict=True)
            error = max(abs(found - wanted) for found, wanted in pairs)
            print(f"{family}: log-probabilities within {error:.1e}", file=sys.stderr)
            self.assertLess(error, 3e-3)


class Towers(VisionCase):
    def test_each_layout_replies_as_the_publishers_code_does(self):
        for name in "qwen3.5", "qwen3.5-gguf", "qwen3.5-mlx", "qwen4", "k3", "k3-gguf", "k3-mlx":
            with self.subTest(name):
                server = self.serve_model(name, "--precision", "exact")
                self.assert_replies_as_published(server, name.split("-")[0])

    def test_a_quantized_export_keeps_its_sections_and_takes_the_converters_mmproj(self):
        model = self.scratch() / "exported.gguf"
        subprocess.run(
            [SLUICE, "quantize", VISION / "qwen3.5", model, "--type", "F32"], check=True, capture_output=True
        )
        flags = ["--precision", "exact", "--mmproj", VISION / "qwen3.5-gguf/mmproj-BF16.gguf"]
        self.assert_replies_as_published(self.serve_model(model, *flags), "qwen3.5")


class ImageBits(VisionCase):
    CHATS = (
        [user("small.png", "abc abc abc abc")],
        [user("Compare ", "tall.jpg", "large.webp", " and say")],
        [user("small.png", "abc abc abc abd")],
    )

    def test_chunks_threads_batches_and_drafts_change_no_bit(self):
        for name in "qwen3.5", "qwen4", "k3":
            alone = self.serve_model(name, "--speculate", "off")
            wanted = [ask(alone, *chat, steps=20, cache_prompt=False)[1] for chat in self.CHATS]
            drafters = [VISION / "k3-gguf"] if name == "k3" else ["mtp", "ngram"]
            for drafter, chunk in zip(drafters, (23, 512), strict=False):
                with self.subTest(name=name, drafter=drafter), ThreadPoolExecutor(3) as pool:
                    flags = ["--chunk", chunk, "--threads", 2, "--speculate", drafter, "--draft-tokens", 3]
                    server = self.serve_model(name, *flags)
                    found = pool.map(lambda chat, server=server: ask(server, *chat, steps=20)[1], self.CHATS)
                    self.assertEqual(list(found), wanted)
                    metrics = server.metrics()
                    self.assertEqual(metrics["encoded_images_total"], 3)
                    if drafter != "ngram":
                        self.assertGreater(
                            metrics["accepted_drafts_total"] + metrics["rejected_drafts_total"], 20
                        )

    def test_a_draft_model_that_sees_only_placeholders_goes_on_drafting(self):
        server = self.serve_model("qwen3.5", "--speculate", VISION / "qwen3.5-gguf", "--draft-tokens", 2)
        ask(server, *self.CHATS[0], steps=20)
        metrics = server.metrics()
        self.assertGreater(metrics["accepted_drafts_total"] + metrics["rejected_drafts_total"], 10)


class ImageReuse(VisionCase):
    FIRST = user("Look at this", "tall.jpg", "and this", "small.png")
    LATER = ({"role": "assistant", "content": "Two pictures"}, user("Go on"))

    def work(self, server):
        server.await_idle()
        metrics = server.metrics()
        return metrics["decoded_images_total"], metrics["encoded_images_total"]

    def test_turn_two_reuses_all_of_turn_one_also_after_a_restart(self):
        for name in "qwen3.5", "qwen4", "k3":
            with self.subTest(name):
                flags = ["--cache-dir", self.scratch(), "--cache-size", "1G"]
                server = self.serve_model(name, *flags)
                first, _ = ask(server, self.FIRST)
                done = self.work(server)
                self.assertEqual(done[1], 2)
                second, top = ask(server, self.FIRST, *self.LATER)
                self.assertEqual(self.work(server), done)
                history = server.call(
                    "/tokenize", {"messages": [self.FIRST], "add_generation_prompt": False, **NO_THINKING}
                )
                self.assertGreaterEqual(cached(second), history["count"])
                self.assertGreater(history["count"], first["usage"]["prompt_tokens"] - 40)
                server.stop()

                server = self.serve_model(name, *flags)
                third = [self.FIRST, self.LATER[0], user("Go back")]
                response, after_restart = ask(server, *third)
                self.assertGreaterEqual(cached(response), history["count"])
                self.assertEqual(self.work(server)[1], 0)
                self.assertEqual(ask(server, *third, cache_prompt=False)[1], after_restart)
                self.assertEqual(ask(server, self.FIRST, *self.LATER, cache_prompt=False)[1], top)

    def test_two_pictures_of_one_size_share_no_state_in_memory_or_on_disk(self):
        flags = ["--cache-dir", self.scratch(), "--cache-size", "1G"]
        wanted = ask(self.serve_model("qwen3.5"), user("small-other.png", "What?"))[1]
        server = self.serve_model("qwen3.5", *flags)
        self.assertNotEqual(ask(server, user("small.png", "What?"))[1], wanted)
        server.stop()
        # In a new process, the first picture has the same key in memory as that one had.
        server = self.serve_model("qwen3.5", *flags)
        response, top = ask(server, user("small-other.png", "What?"))
        self.assertEqual((cached(response), top), (0, wanted))
        response, top = ask(server, user("small.png", "Why?"))
        self.assertNotEqual(top, wanted)
        self.assertEqual(top, ask(server, user("small.png", "Why?"), cache_prompt=False)[1])

    def test_another_tower_shares_no_state_on_disk(self):
        folder = self.scratch()
        flags = ["--cache-dir", folder / "cache", "--cache-size", "1G", "--mmproj"]
        reused = []
        for tower in "a.gguf", "a.gguf", "b.gguf":
            if not (folder / tower).exists():
                shutil.copy(VISION / "qwen3.5-gguf/mmproj-BF16.gguf", folder / tower)
            server = self.serve_model("qwen3.5-gguf", *flags, folder / tower)
            reused.append(cached(ask(server, user("small.png", "What?"))[0]) > 0)
            server.stop()
        self.assertEqual(reused, [False, True, False])

    def test_an_edit_before_a_picture_does_not_encode_it_again_but_another_client_does(self):
        server = self.serve_model("qwen3.5")
        ask(server, user("One", "small.png"))
        ask(server, user("Two", "small.png"))
        self.assertEqual(self.work(server), (1, 1))
        ask(server, user("One", "small.png"), cache_salt="other")
        self.assertEqual(self.work(server), (2, 2))

    def test_more_pictures_than_the_cache_of_embeddings_holds(self):
        names = sorted(path.name for path in PICTURES.glob("*.png"))
        chats = [[user(*names[start::4], "Well?")] for start in range(4)] + [
            [user(name)] for name in names[:6]
        ]
        server = self.serve_model("qwen3.5", "--image-tokens", 8, "--chunk", 5)
        with ThreadPoolExecutor(len(chats)) as pool:
            together = list(pool.map(lambda chat: ask(server, *chat)[1], chats))
        self.assertEqual(together, [ask(server, *chat, cache_prompt=False)[1] for chat in chats])


class ImageApis(VisionCase):
    def setUp(self):
        self.server = self.serve_model("qwen3.5")

    def refusal(self, *parts, server=None):
        body = {"messages": [{"role": "user", "content": parts}], "stream": True}
        return (server or self.server).call(CHAT, body, 400)["error"]["message"]

    def test_all_three_apis_make_the_same_prompt(self):
        tokens = ask(self.server, user("small.png", "What?"))[0]["usage"]["prompt_tokens"]
        parts = [
            {"type": "input_image", "image_url": data_url("small.png")},
            {"type": "input_text", "text": "What?"},
        ]
        usage = self.server.call(
            "/v1/responses", {"input": [{"role": "user", "content": parts}], "max_output_tokens": 1}
        )["usage"]
        self.assertEqual(
            (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]), (tokens, tokens - 1)
        )
        source = {"type": "base64", "media_type": "image/png", "data": encoded("small.png")}
        blocks = [{"type": "image", "source": source}, {"type": "text", "text": "What?"}]
        body = {"messages": [{"role": "user", "content": blocks}], "max_tokens": 1}
        self.assertEqual(self.server.call("/v1/messages/count_tokens", body), {"input_tokens": tokens})
        self.assertEqual(
            self.server.call("/v1/messages", body)["usage"]["cache_read_input_tokens"], tokens - 1
        )
        self.assertEqual(self.server.call("/v1/models")["models"][0]["input_modalities"], ["text", "image"])

    def test_pictures_in_tool_results_reach_the_tower(self):
        schema = {"type": "object"}
        image = {"type": "image", "source": {"type": "base64", "data": encoded("small.png")}}
        turns = [
            {"role": "user", "content": "Read it"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [image]}]},
        ]
        items = [
            {"role": "user", "content": "Read it"},
            {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
            {
                "type": "function_call_output",
                "call_id": "a",
                "output": [{"type": "input_image", "image_url": data_url("tall.jpg")}],
            },
            {
                "type": "function_call_output",
                "call_id": "lost",
                "output": [{"type": "input_image", "image_url": data_url("large.webp")}],
            },
        ]
        for server in self.server, self.serve_model("k3"):
            server.call(
                "/v1/messages",
                {"messages": turns, "tools": [{"name": "read", "input_schema": schema}], "max_tokens": 1},
            )
            tools = [{"type": "function", "name": "read", "parameters": schema}]
            server.call("/v1/responses", {"input": items, "tools": tools, "max_output_tokens": 1})
            self.assertEqual(server.metrics()["encoded_images_total"], 3)

    def test_k3_keeps_each_picture_with_its_result_when_it_sorts_them(self):
        server = self.serve_model("k3")
        calls = [{"id": id, "function": {"name": "read", "arguments": "{}"}} for id in "ab"]
        start = [user("Read both"), {"role": "assistant", "tool_calls": calls}]
        results = [
            {"role": "tool", "tool_call_id": id, "content": [image_part(name)]}
            for id, name in (("a", "small.png"), ("b", "small-other.png"))
        ]
        self.assertEqual(
            ask(server, *start, *results)[1], ask(server, *start, *results[::-1], cache_prompt=False)[1]
        )

    def test_text_that_spells_the_markers_stays_text(self):
        def count(text):
            return ask(self.server, user("small.png", text))[0]["usage"]["prompt_tokens"]

        self.assertEqual(count("<|image_pad|>"), count("x" * len("<|image_pad|>")))

    def test_tokens_are_bounded_by_the_flag_and_by_low_detail(self):
        server = self.serve_model("qwen3.5", "--image-tokens", 2048)

        def tokens(*parts):
            return server.call("/tokenize", {"messages": [{"role": "user", "content": parts}]})["count"]

        screenshot = png_header(3840, 2160)
        self.assertEqual(tokens(image_part(screenshot)) - tokens(), 60 * 33 + 2)
        self.assertEqual(tokens(image_part(screenshot, detail="low")) - tokens(), 21 * 12 + 2)

    def test_no_url_is_fetched_and_no_path_is_opened(self):
        for url in (
            self.server.url + "/health",
            f"file://{PICTURES}/small.png",
            str(PICTURES / "small.png"),
            "data:,",
        ):
            message = self.refusal({"type": "image_url", "image_url": {"url": url}})
            self.assertRegex(
                message, r"'messages\[0\].content\[0\]' must be base64.*fetches no URL and opens no path"
            )
        block = {"type": "image", "source": {"type": "url", "url": self.server.url}}
        body = {"messages": [{"role": "user", "content": [block]}], "max_tokens": 1}
        self.assertIn("fetches no URL", self.server.call("/v1/messages", body, 400)["error"]["message"])

    def test_a_damaged_picture_is_named_before_a_stream_starts(self):
        cut = (PICTURES / "small.png").read_bytes()[:-200]
        message = self.refusal(image_part("small.png"), image_part(cut))
        self.assertEqual(message, "'messages[0].content[1]' is a damaged PNG: it ends early")
        self.assertIn("is not a PNG, JPEG, WebP or GIF", self.refusal(image_part(b"<svg/>")))
        image = {"type": "image", "source": {"type": "base64", "data": encoded(cut)}}
        blocks = [{"type": "tool_result", "tool_use_id": "a", "content": [image]}]
        error = self.server.call(
            "/v1/messages", {"messages": [{"role": "user", "content": blocks}], "max_tokens": 1}, 400
        )
        self.assertIn("'messages[0].content[0].content[0]' is a damaged PNG", error["error"]["message"])

    def test_limits_are_enforced_before_any_decoding(self):
        self.assertIn(
            "has 20000x20000 pixels, but the most", self.refusal(image_part(png_header(20000, 20000)))
        )
        self.assertIn("has 70000x1 pixels, but the most", self.refusal(image_part(png_header(70000, 1))))
        self.assertIn("[1024]' is one image too many", self.refusal(*[image_part("1.png")] * 1025))
        self.assertEqual(self.server.metrics()["decoded_images_total"], 0)
        small = self.serve_model("qwen3.5", "--memory", "2G")
        self.assertRegex(
            self.refusal(image_part(png_header(8000, 6000)), server=small),
            "8000x6000 .* to decode, but --memory",
        )

    def test_a_tower_that_does_not_fit_is_left_out_with_a_warning(self):
        if SANITIZED:
            self.skipTest("a sanitizer takes memory of its own")
        self.assertRegex(
            self.serve_model("qwen3.5", "--memory", "250M", "--image-tokens", 16384).log(),
            "images are left out: they need .* MB",
        )
        self.assertNotIn("left out", self.serve_model("qwen3.5", "--memory", "250M").log())

    def test_without_a_tower_the_model_is_told(self):
        server = self.serve_model("qwen3.5", "--vision", "off")
        tokens = server.call("/tokenize", {"messages": [user("small.png")]})["tokens"]
        self.assertIn("[image left out", server.call("/detokenize", {"tokens": tokens})["content"])
        self.assertEqual(ask(server, user("small.png"))[0]["usage"]["prompt_tokens"], len(tokens))


class ImageCommands(VisionCase):
    def run_model(self, model, *flags, status=0):
        command = [SLUICE, "run", model, "-p", "What?", "-n", 12, "--temp", 0, "--cache-size", 0, *flags]
        done = subprocess.run(
            [*map(str, command)], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return (done.stderr if status else done.stdout).decode()

    def pair(self, model, tower):
        folder = self.scratch()
        for source, name in ("model.gguf", model), ("mmproj-BF16.gguf", tower):
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copy(VISION / "qwen3.5-gguf" / source, folder / name)
        return folder / model

    def test_run_gives_the_servers_reply(self):
        response, _ = ask(self.serve_model("qwen3.5"), user("small.png", "tall.jpg", "What?"), steps=12)
        images = ["--image", PICTURES / "small.png", "--image", PICTURES / "tall.jpg"]
        printed = self.run_model(VISION / "qwen3.5", *images, "--image-tokens", 96, "--ignore-eos")
        self.assertEqual(printed.strip(), response["choices"][0]["message"]["content"].strip())

    def test_the_mmproj_file_is_found_as_publishers_lay_it_out(self):
        image = ["--image", PICTURES / "small.png"]
        wanted = self.run_model(VISION / "qwen3.5-gguf", *image)
        for names in (
            ("M-9B-Q4_K_M.gguf", "M-9B.mmproj-f16.gguf"),
            ("Q4_K_M/M-9B-Q4_K_M.gguf", "mmproj-F16.gguf"),
        ):
            self.assertEqual(self.run_model(self.pair(*names), *image), wanted)

    def test_an_mmproj_file_that_may_be_another_models_is_not_taken(self):
        model = self.pair("M-9B-Q4_K_M.gguf", "mmproj-F16.gguf")
        shutil.copy(model, model.with_name("Other-Q4_K_M.gguf"))
        self.assertIn(
            "holds several models", self.run_model(model, "--image", PICTURES / "small.png", status=1)
        )

    def test_mistakes_are_named(self):
        image = ["--image", PICTURES / "small.png"]
        huge = self.scratch() / "huge.png"
        with huge.open("wb") as file:
            file.truncate(1 << 32)
        for model, flags, complaint in (
            (VISION / "qwen3.5", ["--image", huge], "huge.png' is larger than 32 MiB"),
            (VISION / "qwen3.5", ["--image", VISION / "k3.json"], "k3.json' is not a PNG"),
            (VISION / "qwen3.5", [*image, "--vision", "off"], "contradicts"),
            (
                VISION / "qwen3.5",
                ["--mmproj", VISION / "k3-gguf/mmproj-BF16.gguf"],
                "this model needs 'qwen3vl_merger'",
            ),
            (
                MODELS / "qwen3.5-moe.gguf",
                ["--mmproj", VISION / "qwen3.5-gguf/mmproj-BF16.gguf"],
                "is not for this model",
            ),
            (MODELS / "qwen3.5-moe.gguf", image, "has no vision tower"),
            (MODELS / "llama", image, "no vision tower for Llama"),
        ):
            with self.subTest(complaint):
                self.assertIn(complaint, self.run_model(model, *flags, status=1))


if __name__ == "__main__":
    unittest.main()
