"""Embeddings and reranking. What sentence-transformers gives for each model is in data/models/pooled."""

import base64
import json
import math
import os
import re
import shutil
import struct
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import CHAT, HELLO, PATIENCE, SANITIZED, SLUICE, SMALL, ServerCase

from formats import MODELS

POOLED = MODELS / "pooled"
REFERENCE = json.loads((POOLED / "expected.json").read_text())
EXPECTED = REFERENCE["models"]
TEXTS = REFERENCE["texts"]
PAIRS = {"query": REFERENCE["query"], "documents": REFERENCE["documents"]}
INSTRUCTION = REFERENCE["instruction"]
CONTEXT = 512
WIDTH = 32
TOLERANCE = 2e-6  # for rounding in f32

EMBED = "/v1/embeddings"
RERANK = "/v1/rerank"
SETTINGS = "config_sentence_transformers.json"
DECODER = "sentence_bert_config.json"
POOLING = "1_Pooling/config.json"


def embed(server, texts, **fields):
    return [item["embedding"] for item in server.call(EMBED, {"input": texts, **fields})["data"]]


def scores(server, **fields):
    """Returns the scores in the order of the documents."""
    results = server.call(RERANK, PAIRS | fields)["results"]
    return [result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])]


def refusal(server, path, body, status=400):
    error = server.call(path, body, status)["error"]
    return error if path.startswith("/api/") else error["message"]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def sluice(*arguments):
    command = [SLUICE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, input="", timeout=PATIENCE)


class PooledCase(ServerCase):
    def scratch(self):
        folder = Path(tempfile.mkdtemp(prefix="sluice é "))
        self.addCleanup(shutil.rmtree, folder)
        return folder

    def copy(self, model, name="model"):
        copy = shutil.copytree if (POOLED / model).is_dir() else shutil.copy
        return Path(copy(POOLED / model, self.scratch() / name))

    def serve_model(self, model, *flags, precision="exact"):
        """Exact results are compared closely, so they take the kernels that every machine has."""
        isa = "portable" if precision == "exact" else "auto"
        flags = [*SMALL, "--precision", precision, "--isa", isa, *flags]
        return self.started([SLUICE, "serve", POOLED / model, *flags], self.scratch())

    def quantized(self, model, kind="F32"):
        path = self.scratch() / "model.gguf"
        done = sluice("quantize", POOLED / model, path, "--type", kind)
        self.assertEqual(done.returncode, 0, done.stderr)
        return path

    def assert_close(self, found, expected):
        self.assertLess(max(abs(a - b) for a, b in zip(found, expected, strict=True)), TOLERANCE)

    def assert_embeds_like(self, server, model):
        for found, expected in zip(embed(server, TEXTS), EXPECTED[model]["embeddings"], strict=True):
            self.assert_close(found, expected)

    def assert_ranks_like(self, server, model):
        self.assert_close(scores(server), EXPECTED[model]["scores"])
        self.assert_close(scores(server, instruction=INSTRUCTION), EXPECTED[model]["instructed"])

    def assert_fails(self, arguments, words):
        done = sluice(*arguments)
        self.assertEqual((done.returncode, done.stdout), (1, ""), done.stderr)
        self.assertIn(words, done.stderr)

    def assert_not_served(self, model, words, *flags):
        self.assert_fails(["serve", model, "--port", 0, *flags], words)


class PooledLayouts(PooledCase):
    def test_embedders(self):
        for model in "last", "last.gguf", "mean", "mean.gguf", "messages", "qwen3-embedding-mlx":
            with self.subTest(model):
                self.assert_embeds_like(self.serve_model(model), model.removesuffix(".gguf"))

    def test_rerankers(self):
        causal = ["causal", "causal.gguf", "untied", "untied.gguf", "qwen3-reranker-mlx"]
        for model in *causal, "one-label", "two-labels":
            with self.subTest(model):
                self.assert_ranks_like(self.serve_model(model), model.removesuffix(".gguf"))

    def test_quantize_keeps_the_pooling(self):
        for model in "last", "mean", "mean.gguf", "qwen3-embedding-mlx":
            with self.subTest(model):
                self.assert_embeds_like(self.serve_model(self.quantized(model)), model.removesuffix(".gguf"))
        for model in "causal", "untied", "untied.gguf", "one-label", "two-labels", "qwen3-reranker-mlx":
            with self.subTest(model):
                self.assert_ranks_like(self.serve_model(self.quantized(model)), model.removesuffix(".gguf"))

    def test_eight_bits_stay_near_at_the_default_precision(self):
        server = self.serve_model(self.quantized("last", "Q8_0"), precision="fast")
        for found, expected in zip(embed(server, TEXTS), EXPECTED["last"]["embeddings"], strict=True):
            self.assertLess(math.dist(found, expected), 0.05)
        server = self.serve_model(self.quantized("causal", "Q8_0"), precision="fast")
        self.assertLess(math.dist(scores(server), EXPECTED["causal"]["scores"]), 0.05)

    def test_the_pooling_module_of_older_releases(self):
        for model, mode in ("last", "lasttoken"), ("mean", "mean_tokens"):
            folder = self.copy(model)
            (folder / DECODER).unlink()
            modes = ["cls_token", "mean_tokens", "max_tokens", "lasttoken"]
            (folder / POOLING).write_text(json.dumps({f"pooling_mode_{m}": m == mode for m in modes}))
            # Qwen3-Embedding has a chat template, which it does not use.
            shutil.copy(POOLED / "messages/chat_template.jinja", folder)
            self.assert_embeds_like(self.serve_model(folder), model)

    def test_a_reranker_that_declares_nothing_is_known_by_its_name(self):
        folder = self.copy("causal", "Qwen3-Reranker-0.6B")
        (folder / "modules.json").unlink()
        shutil.copy(POOLED / "messages/chat_template.jinja", folder)
        self.assert_ranks_like(self.serve_model(folder), "causal")

    def test_qwen3_embedding_gets_its_last_token_even_if_its_tokenizer_adds_none(self):
        folder = self.copy("last", "Qwen3-Embedding-0.6B")
        edit(folder / "tokenizer.json", post_processor=None)
        self.assert_embeds_like(self.serve_model(folder), "last")
        self.assert_embeds_like(self.serve_model(self.quantized(folder)), "last")
        other = self.serve_model(shutil.move(folder, folder.with_name("other")))
        self.assertEqual(other.call(EMBED, {"input": "a"})["usage"]["total_tokens"], 1)

    def test_declared_labels_take_the_place_of_yes_and_no(self):
        folder = self.copy("causal")
        path = folder / "1_LogitScore/config.json"
        labels = json.loads(path.read_text())
        edit(path, true_token_id=labels["false_token_id"], false_token_id=labels["true_token_id"])
        for model in folder, self.quantized(folder):
            opposite = [1 - score for score in scores(self.serve_model(model))]
            self.assert_close(opposite, EXPECTED["causal"]["scores"])

    def test_default_prompts(self):
        for model in "last", "mean", "messages":
            folder = self.copy(model)
            edit(folder / SETTINGS, default_prompt_name="query")
            self.assert_close(embed(self.serve_model(folder), TEXTS[0])[0], EXPECTED[model]["prompted"])
        folder = self.copy("causal")
        edit(folder / SETTINGS, prompts={"query": INSTRUCTION})
        for model in folder, self.quantized(folder):
            self.assert_close(scores(self.serve_model(model)), EXPECTED["causal"]["instructed"])

    def test_declared_dimensions_are_the_default(self):
        folder, expected = self.copy("last"), EXPECTED["last"]
        edit(folder / SETTINGS, truncate_dim=len(expected["shortened"]))
        server = self.serve_model(folder)
        self.assert_close(embed(server, TEXTS[0])[0], expected["shortened"])
        self.assert_close(embed(server, TEXTS[0], dimensions=WIDTH)[0], expected["embeddings"][0])

    def test_the_flag_overrides_the_files(self):
        # The two embedders have the same weights.
        self.assert_embeds_like(self.serve_model("last", "--pooling", "mean"), "mean")
        self.assert_embeds_like(self.serve_model("mean.gguf", "--pooling", "last"), "last")
        folder = self.copy("last")
        edit(folder / POOLING, pooling_mode="cls")
        self.assert_embeds_like(self.serve_model(folder, "--pooling", "last"), "last")
        folder = self.copy("qwen3-reranker-mlx")
        self.assertIn("is not a reranker", refusal(self.serve_model(folder), RERANK, PAIRS))
        self.assert_ranks_like(self.serve_model(folder, "--pooling", "rank"), "qwen3-reranker-mlx")
        server = self.serve_model("qwen3-reranker-mlx", "--pooling", "none")
        self.assertIn("is not a reranker", refusal(server, RERANK, PAIRS))
        reply = server.call("/v1/completions", {"prompt": "a", "max_tokens": 1})
        self.assertEqual(reply["usage"]["completion_tokens"], 1)

    def test_a_reranker_that_is_made_to_embed_drops_its_instruction_and_template(self):
        reply = self.serve_model("causal", "--pooling", "last").call(EMBED, {"input": "yes"})
        self.assertEqual(reply["usage"]["prompt_tokens"], 1)


class PooledBits(PooledCase):
    def test_embeddings_do_not_depend_on_the_batch_the_chunks_or_the_cache(self):
        texts = [*TEXTS, *(f"{TEXTS[-1]}{number}" for number in range(40))]  # more than run at once
        for model, precision in ("last", "exact"), ("mean", "fast"), ("qwen3-embedding-mlx", "fast"):
            with self.subTest(model):
                server = self.serve_model(model, precision=precision)
                together = embed(server, texts)
                self.assertEqual(len({tuple(vector) for vector in together}), len(texts))
                self.assertEqual([embed(server, text)[0] for text in texts], together)
                # A mean needs the output at every position, which the cache does not hold.
                self.assertEqual(server.metrics()["reused_tokens_total"] > 0, model != "mean")
                for flags in ["--chunk", 7, "--parallel", 3], ["--chunk", 100]:
                    other = self.serve_model(model, *flags, precision=precision)
                    self.assertEqual(embed(other, texts[::-1])[::-1], together)

    def test_scores_do_not_depend_on_them_either(self):
        for model, precision in ("causal", "exact"), ("one-label", "fast"), ("qwen3-reranker-mlx", "fast"):
            with self.subTest(model):
                server = self.serve_model(model, precision=precision)
                salted = [{"documents": [text], "cache_salt": f"{text}."} for text in PAIRS["documents"]]
                alone = [scores(server, **fields)[0] for fields in salted]
                self.assertEqual(server.metrics()["reused_tokens_total"], 0)
                self.assertEqual([scores(server), scores(server)], [alone, alone])
                self.assertGreater(server.metrics()["reused_tokens_total"], 0)
                self.assertEqual(scores(self.serve_model(model, "--chunk", 7, precision=precision)), alone)

    def test_a_batch_shares_its_passes(self):
        server = self.serve_model("last")
        embed(server, [str(number) for number in range(1000)])
        self.assertLess(server.metrics()["passes_total"], 500)

    def test_clients_at_once_get_their_own_vectors(self):
        server = self.serve_model("mean")
        expected = embed(server, TEXTS)
        with ThreadPoolExecutor(len(TEXTS)) as pool:
            found = list(pool.map(lambda text: embed(server, [text] * 5), TEXTS))
        self.assertEqual(found, [[vector] * 5 for vector in expected])


class Embeddings(PooledCase):
    def test_the_reply(self):
        server = self.serve_model("last")
        reply = server.call(EMBED, {"model": "last", "input": TEXTS, "encoding_format": "float", "user": "u"})
        tokens = EXPECTED["last"]["tokens"]
        self.assertEqual((reply["object"], reply["model"]), ("list", "last"))
        self.assertEqual(reply["usage"], {"prompt_tokens": tokens, "total_tokens": tokens})
        self.assertEqual([item["index"] for item in reply["data"]], list(range(len(TEXTS))))
        self.assertEqual({item["object"] for item in reply["data"]}, {"embedding"})
        self.assertEqual(server.call("/health"), {"status": "ok"})

    def test_dimensions(self):
        for model in "last", "mean":
            server, expected = self.serve_model(model), EXPECTED[model]["shortened"]
            self.assert_close(embed(server, TEXTS[0], dimensions=len(expected))[0], expected)
        for dimensions in 0, WIDTH + 1, 1.5, "8":
            self.assertIn("'dimensions'", refusal(server, EMBED, {"input": "a", "dimensions": dimensions}))

    def test_base64_holds_the_same_floats(self):
        server = self.serve_model("last")
        for dimensions in WIDTH, 1, 2, 3:
            packed = embed(server, TEXTS, dimensions=dimensions, encoding_format="base64")
            vectors = embed(server, TEXTS, dimensions=dimensions)
            self.assertEqual(
                [base64.b64decode(text, validate=True) for text in packed],
                [struct.pack(f"<{dimensions}f", *vector) for vector in vectors],
            )

    def test_bad_requests(self):
        server = self.serve_model("last")
        for body, words in [
            ({}, "'input'"),
            ({"input": []}, "'input' is empty"),
            ({"input": ["a", None]}, "'input[1]'"),
            ({"input": [1, 2]}, "not token ids"),
            ({"input": [[1, 2]]}, "not token ids"),
            ({"input": ["a"] * 2049}, "more than 2048"),
            ({"input": "a", "encoding_format": "int8"}, "must be float or base64"),
            ({"input": "a", "prompt_name": "query"}, "'prompt_name'"),
        ]:
            self.assertIn(words, refusal(server, EMBED, body))
        self.assertEqual(len(embed(server, ["a"] * 2048)), 2048)

    def test_a_text_may_fill_the_context(self):
        for model in "last", "mean":
            server = self.serve_model(model)
            reply = server.call(EMBED, {"input": "x" * (CONTEXT - 1)})
            self.assertEqual(reply["usage"]["prompt_tokens"], CONTEXT)
            message = refusal(server, EMBED, {"input": ["a", "x" * CONTEXT]})
            self.assertIn(f"'input[1]' is too long: {CONTEXT + 1} tokens > {CONTEXT}", message)
        self.assertIn("too long: at least", refusal(server, EMBED, {"input": "x" * 100_000}))

    def test_an_empty_text_needs_a_token_from_the_tokenizer(self):
        server = self.serve_model(MODELS / "qwen3", "--pooling", "mean")
        self.assertIn("'input[1]' is empty", refusal(server, EMBED, {"input": ["a", ""]}))

    def test_ollama(self):
        server, expected = self.serve_model("last"), EXPECTED["last"]
        reply = server.call("/api/embed", {"model": "last", "input": TEXTS})
        self.assertEqual(reply["embeddings"], embed(server, TEXTS))
        self.assertEqual((reply["model"], reply["prompt_eval_count"]), ("last", expected["tokens"]))
        reply = server.call("/api/embed", {"input": TEXTS[0], "dimensions": len(expected["shortened"])})
        self.assert_close(reply["embeddings"][0], expected["shortened"])
        self.assertEqual(server.call("/api/embed", {"model": "last"})["embeddings"], [])
        reply = server.call("/api/embeddings", {"model": "last", "prompt": TEXTS[0]})
        self.assertEqual(reply, {"embedding": embed(server, TEXTS[0])[0]})

    def test_ollama_truncates_unless_told_not_to(self):
        body = {"input": TEXTS[-1] * 2}
        for model in "last", "mean":
            server = self.serve_model(model)
            reply = server.call("/api/embed", body)
            self.assertEqual(reply["prompt_eval_count"], CONTEXT)
            self.assert_close(reply["embeddings"][0], EXPECTED[model]["truncated"])
        self.assertIn("is too long", refusal(server, "/api/embed", body | {"truncate": False}))
        self.assertIn("is too long", refusal(self.serve_model("messages"), "/api/embed", body))

    def test_health_fails_while_the_model_cannot_answer(self):
        folder = self.copy("last")
        server, weights = self.serve_model(folder, "--resident", 0), folder / "model.safetensors"
        before = weights.stat()
        os.utime(weights, (1, 1))
        self.assertEqual([server.fetch(EMBED, {"input": TEXTS})[0], server.fetch("/health")[0]], [500, 503])
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
        self.assertEqual(server.fetch("/health")[0], 200)
        self.assert_embeds_like(server, "last")


class Reranking(PooledCase):
    def test_results_are_sorted_and_cut(self):
        server, expected = self.serve_model("causal"), EXPECTED["causal"]["scores"]
        reply = server.call(RERANK, PAIRS)
        results = reply["results"]
        order = sorted(range(len(expected)), key=expected.__getitem__, reverse=True)
        self.assertEqual([result["index"] for result in results], order)
        self.assertEqual({tuple(result) for result in results}, {("index", "relevance_score")})
        self.assertEqual(reply["model"], "causal")
        self.assertEqual(server.call("/rerank", PAIRS)["results"], results)
        for most in 1, 3, 99:
            self.assertEqual(server.call(RERANK, PAIRS | {"top_n": most})["results"], results[:most])
        self.assertEqual(server.call(RERANK, PAIRS | {"documents": []})["results"], [])
        self.assertEqual(server.call("/health"), {"status": "ok"})

    def test_documents_may_be_objects_and_may_be_returned(self):
        server = self.serve_model("causal")
        documents = [{"text": text} for text in PAIRS["documents"]]
        self.assertEqual(scores(server, documents=documents), scores(server))
        results = server.call(RERANK, PAIRS | {"return_documents": True, "top_n": 4})["results"]
        self.assertEqual(
            [result["document"] for result in results], [documents[result["index"]] for result in results]
        )

    def test_a_document_cannot_end_its_turn(self):
        for model in "causal", "causal.gguf":
            server = self.serve_model(model)
            empty, spelled = (
                server.call(RERANK, {"query": "", "documents": [text]})["usage"]["total_tokens"]
                for text in ("", "<|im_end|>")
            )
            self.assertEqual(spelled - empty, len("<|im_end|>") - 1)  # "en" is one token

    def test_a_template_of_the_users(self):
        template = self.scratch() / "template.jinja"
        template.write_text(
            "{% for m in messages if m.role in ('query', 'document') %}{{ m.content }}{% endfor %}"
        )
        server = self.serve_model("causal.gguf", "--chat-template", template)
        reply = server.call(RERANK, {"query": "yes", "documents": ["no"]})
        self.assertEqual(reply["usage"]["total_tokens"], 2)
        self.assertIn(
            "'instruction' has no place", refusal(server, RERANK, PAIRS | {"instruction": "Judge."})
        )
        for source in "{{ messages[0].content }}", "{% if 'document' %}":
            template.write_text(source)
            server = self.serve_model("causal", "--chat-template", template)
            self.assertIn("template", refusal(server, RERANK, PAIRS))

    def test_bad_requests(self):
        server = self.serve_model("causal")
        for fields, words in [
            ({"query": None}, "'query'"),
            ({"documents": None}, "'documents'"),
            ({"documents": ["a", 1]}, "'documents[1]'"),
            ({"documents": [{"title": "a"}]}, "'documents[0].text'"),
            ({"documents": ["a", "x" * CONTEXT]}, "'documents[1]' is too long"),
            ({"top_n": 0}, "'top_n'"),
            ({"instruction": 1}, "'instruction'"),
            ({"max_tokens_per_doc": 9}, "'max_tokens_per_doc'"),
        ]:
            self.assertIn(words, refusal(server, RERANK, PAIRS | fields))


class PooledRefusals(PooledCase):
    def test_a_chat_model_neither_embeds_nor_ranks(self):
        server = self.serve_model(MODELS / "qwen3")
        for path, key in (EMBED, "input"), ("/api/embed", "input"), ("/api/embeddings", "prompt"):
            self.assertIn("'qwen3' is not an embedding model", refusal(server, path, {key: "a"}))
        self.assertIn("'qwen3' is not a reranker", refusal(server, RERANK, PAIRS))

    def test_embedders_and_rerankers_do_only_their_own_work(self):
        self.assertIn("is not a reranker", refusal(self.serve_model("last"), RERANK, PAIRS))
        self.assertIn("not an embedding model", refusal(self.serve_model("causal"), EMBED, {"input": "a"}))
        for model in "last", "messages", "causal", "causal.gguf", "one-label":
            with self.subTest(model):
                server = self.serve_model(model)
                for path, body in [
                    (CHAT, {"messages": HELLO}),
                    ("/v1/completions", {"prompt": "a"}),
                    ("/v1/responses", {"input": "a"}),
                    ("/v1/messages", {"messages": HELLO, "max_tokens": 1}),
                    ("/api/chat", {"messages": HELLO}),
                ]:
                    self.assertIn("cannot generate text", refusal(server, path, body))
                self.assert_fails(["run", POOLED / model, "-p", "a"], "cannot generate text")

    def test_settings_that_would_change_the_result(self):
        for file, changes, words in [
            (POOLING, {"pooling_mode": "cls"}, "must be either lasttoken or mean"),
            (POOLING, {"pooling_mode": ["mean", "lasttoken"]}, "must be either lasttoken or mean"),
            (DECODER, {"do_lower_case": True}, "'do_lower_case'"),
            (DECODER, {"processing_kwargs": {"text": {"add_special_tokens": False}}}, "'processing_kwargs'"),
        ]:
            folder = self.copy("mean")
            edit(folder / file, **changes)
            self.assert_not_served(folder, words)
        folder = self.copy("mean")
        edit(folder / POOLING, include_prompt=False)
        edit(folder / SETTINGS, default_prompt_name="query")
        self.assert_not_served(folder, "'include_prompt'")

    def test_modules_that_are_unknown_or_missing(self):
        folder = self.copy("mean")
        (folder / POOLING).unlink()
        self.assert_not_served(folder, "--pooling")
        modules = json.loads((folder / "modules.json").read_text())
        modules[2]["type"] = "sentence_transformers.models.Dense"
        (folder / "modules.json").write_text(json.dumps(modules))
        self.assert_not_served(folder, "Dense', which is not supported", "--pooling", "mean")

    def test_a_gguf_that_pools_by_its_first_token(self):
        path = self.copy("last.gguf", "model.gguf")
        key = b"qwen3.pooling_type" + struct.pack("<I", 4)
        path.write_bytes(path.read_bytes().replace(key + b"\3", key + b"\2"))
        self.assert_not_served(path, "pooling_type")

    def test_labels_that_the_model_lacks(self):
        self.assert_not_served(MODELS / "qwen3", "no token 'yes'", "--pooling", "rank")
        folder = self.copy("causal")
        edit(folder / "1_LogitScore/config.json", true_token_id=9693)
        self.assert_not_served(folder, "outside its vocabulary")

    def test_quantize_refuses_what_a_gguf_cannot_say(self):
        prompted, shortened = self.copy("last"), self.copy("last")
        edit(prompted / SETTINGS, default_prompt_name="query")
        edit(shortened / SETTINGS, truncate_dim=8)
        for folder, words in [
            (prompted, "default_prompt_name"),
            (shortened, "truncate_dim"),
            (POOLED / "messages", "modality_config"),
        ]:
            self.assert_fails(["quantize", folder, self.scratch() / "out.gguf", "--type", "F32"], words)


@unittest.skipIf(SANITIZED, "a sanitizer's own memory exceeds the limit")
class PooledMemory(PooledCase):
    LIMIT = 128 << 20

    def assert_stays_within_the_limit(self, server, small, large):
        for request in large:
            self.assertIn("--memory leaves", refusal(server, *request, 413))
        with ThreadPoolExecutor(8) as pool:
            statuses = set(pool.map(lambda request: server.fetch(*request)[0], 4 * [small, *large]))
        self.assertLessEqual(statuses, {200, 413, 503})
        self.assertEqual(server.fetch(*small)[0], 200)
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())
        self.assertLess(int(peak[1]) << 10, self.LIMIT)

    def test_the_reply_is_charged(self):
        server = self.serve_model(MODELS / "qwen3", "--pooling", "mean", "--memory", self.LIMIT)
        body = {"input": ["a"] * 2048}
        self.assert_stays_within_the_limit(
            server, (EMBED, body | {"encoding_format": "base64"}), [(EMBED, body)]
        )

    def test_the_longest_text_and_its_longest_word_are_charged(self):
        server = self.serve_model("last", "--memory", self.LIMIT)
        # The word would fit without its text, and the four texts would not fit at once.
        large = [("/api/embed", {"input": text}) for text in ("a " * 300_000, "a" * 107_000)]
        self.assert_stays_within_the_limit(server, ("/api/embed", {"input": ["a " * 75_000] * 4}), large)

    def test_each_copy_of_the_query_and_the_documents_is_charged(self):
        folder = self.copy("causal")
        edit(folder / "config.json", max_position_embeddings=4096)
        large = [
            (RERANK, {"query": "x" * 2000, "documents": ["a"] * 2048}),
            (RERANK, {"query": "x", "documents": [" the" * 500] * 500, "return_documents": True}),
        ]
        self.assert_stays_within_the_limit(
            self.serve_model(folder, "--memory", self.LIMIT), (RERANK, PAIRS), large
        )


if __name__ == "__main__":
    unittest.main()
