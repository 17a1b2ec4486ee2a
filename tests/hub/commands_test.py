"""What the commands ask of the hub. $SLUICE is the program's path."""

import fcntl
import json
import os
import re
import shutil
import sys
import unittest
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import ProxyHandler, build_opener

from llama_gguf import gguf, llama, split
from repository import Repository, Weights

TESTS = Path(__file__).resolve().parent.parent
sys.path += [str(TESTS / "cli"), str(TESTS / "data" / "models")]
from cli_test import KIMI, MODELS, SLUICE, Case  # noqa: E402
from sparse import KIMI_LINEAR, write_sparse  # noqa: E402

NAME = "owner/model"
READ_AHEAD = 32 << 10  # of a file with a short header
HUGE = 17 * 10**12
RUN = ["run", NAME, "-p", "Hi", "-n", 4]


class HubCase(Case):
    def setUp(self):
        super().setUp()
        self.hub = Repository()
        self.addCleanup(self.hub.close)
        self.environment.update(HF_HUB_OFFLINE="0", HF_ENDPOINT=self.hub.url, no_proxy="127.0.0.1")
        self.environment["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"

    def offer(self, folder, keep_data=True):
        self.hub.files = {
            str(path.relative_to(folder)): Weights.of_safetensors(path, keep_data)
            if path.suffix == ".safetensors"
            else path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }

    def edit(self, name, **changes):
        self.hub.files[name] = json.dumps({**json.loads(self.hub.files[name]), **changes}).encode()

    def weights(self):
        return {name: file for name, file in self.hub.files.items() if isinstance(file, Weights)}

    def assert_no_weights_fetched(self, most=None):
        self.assertLessEqual(self.hub.weight_bytes, most or READ_AHEAD * len(self.weights()))
        names = [Path(name).name for name in self.weights()] + [f.sha256() for f in self.weights().values()]
        for path in (self.folder / "hub").rglob("*"):
            self.assertFalse(path.name.startswith(tuple(names)), path)
        self.assertEqual(list((self.folder / "hub").glob("*/refs")), [])
        self.hub.reset_counts()

    def assert_refused(self, command, *words):
        self.assert_fails(self.call(*command), *words)
        self.assert_no_weights_fetched()

    def inspect(self, name, *flags, memory="400M"):
        return json.loads(self.output("inspect", name, "--json", "--memory", memory, "-t", 1, *flags))


class Refusing(HubCase):
    def test_every_command_refuses_a_type_in_the_last_part(self):
        keys, tensors = llama("Q8_0")
        tensors["blk.1.ffn_down.weight"] = ("IQ4_K", [256, 256])
        self.hub.files = split("m-Q8_0", keys, tensors)
        for command in [
            RUN,
            ["serve", NAME, "--port", 0],
            ["pull", NAME],
            ["inspect", NAME + ":Q8_0"],
            ["bench", NAME],
            ["logits", NAME, "--tokens", MODELS / "tokens.json", "--output", self.folder / "out.npy"],
            ["perplexity", NAME, "-f", __file__],
            ["quantize", NAME, self.folder / "out.gguf", "--type", "Q4_0"],
            ["run", KIMI, "-p", "Hi", "--speculate", NAME],
        ]:
            with self.subTest(command):
                self.assert_refused(
                    command, "00002-of-00002.gguf", "blk.1.ffn_down.weight", "unsupported type"
                )

    def test_a_tensor_without_a_place(self):
        keys, tensors = llama("Q8_0")
        self.hub.files = {"m.gguf": gguf(keys, {**tensors, "blk.0.novel.weight": ("F32", [256])})}
        self.assert_refused(["pull", NAME], "blk.0.novel.weight", "no place")

    def test_a_config_that_loading_would_refuse(self):
        for changes, word in [
            ({"model_type": "mamba"}, "mamba"),
            ({"hidden_size": 8}, "shape"),
            ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ]:
            self.offer(KIMI)
            self.edit("config.json", **changes)
            self.assert_refused(["pull", NAME], word)

    def test_a_file_that_was_uploaded_cut_short(self):
        self.offer(KIMI)
        self.hub.files["model.safetensors"].size -= 1
        self.assert_refused(RUN, "model.safetensors", "cut short")

    def test_a_tokenizer_only_where_it_is_needed(self):
        keys, tensors = llama("Q8_0")
        self.hub.files = {"m.gguf": gguf({**keys, "tokenizer.ggml.model": "rwkv"}, tensors)}
        for command in [RUN, ["serve", NAME, "--port", 0], ["pull", NAME]]:
            self.assert_refused(command, "rwkv")
        self.output("logits", NAME, "--tokens", self.tokens(), "--output", self.folder / "out.npy")

    def tokens(self):
        (self.folder / "ids.json").write_text("[1, 2]")
        return self.folder / "ids.json"

    def test_a_template_only_where_it_is_needed(self):
        self.offer(KIMI)
        self.edit("tokenizer_config.json", chat_template="{% novel %}")
        self.assert_refused(RUN, "novel")
        self.edit("tokenizer_config.json", chat_template=None)
        self.assert_refused(RUN, "no chat template")
        self.output(*RUN, "--raw")

    def test_a_head_that_is_not_there(self):
        self.offer(KIMI)
        self.assert_refused([*RUN, "--speculate", "mtp"], "MTP head")

    def test_too_little_memory(self):
        self.offer(KIMI)
        self.assert_refused([*RUN, "--memory", "1M"], "--memory")

    def test_too_little_disk(self):
        if shutil.disk_usage(self.folder).free >= HUGE:
            self.skipTest("this disk is too large to fill")
        self.hub.files = {"m.gguf": Weights(gguf(*llama("Q8_0")).header, HUGE)}
        for command in [RUN, ["serve", NAME, "--port", 0], ["pull", NAME]]:
            self.assert_refused(command, "needs 17 TB", "free")
        self.assertFalse(self.inspect(NAME + ":m.gguf")["download"]["fits_disk"])
        self.assertIsNone(self.inspect(NAME)["recommended"])


class Downloading(HubCase):
    def test_run_answers_as_from_a_folder_and_then_needs_no_request(self):
        self.offer(KIMI)
        expected = self.output("run", KIMI, *RUN[2:])
        self.assertEqual(self.output(*RUN), expected)
        file = self.hub.files["model.safetensors"]
        self.assertIn(self.hub.weight_bytes - len(file.data), range(READ_AHEAD))

        self.hub.reset_counts()
        self.assertEqual(self.output(*RUN), expected)
        self.assertNotIn("download", self.inspect(NAME))
        self.assertEqual(self.hub.requests, [])
        folder = self.output("pull", NAME)
        self.assertEqual(len(self.hub.requests), 2)  # the commit and its listing

        self.environment["HF_HUB_OFFLINE"] = "1"
        self.assertEqual((self.output(*RUN), self.output("pull", NAME)), (expected, folder))
        self.assertEqual(len(self.hub.requests), 2)

    def test_the_files_that_declare_a_pooling_come_with_the_model(self):
        for model in "mean", "messages", "causal":
            with self.subTest(model):
                shutil.rmtree(self.folder / "hub", ignore_errors=True)
                self.offer(MODELS / "pooled" / model)
                snapshot = Path(self.output("pull", NAME).strip())
                unneeded = [name for name in self.hub.files if not (snapshot / name).exists()]
                self.assertEqual(unneeded, [] if model == "causal" else ["2_Normalize/config.json"])
                self.assert_fails(self.call(*RUN), "cannot generate text")
                # A cache that lacks one of them would give another kind of model, so it is repaired.
                (snapshot / "modules.json").unlink()
                self.assertIn("cannot generate text", self.call(*RUN).stderr.decode())

    def test_an_unsupported_pooling_is_refused_before_the_weights_come(self):
        self.offer(MODELS / "pooled/mean")
        self.edit("1_Pooling/config.json", pooling_mode="cls")
        self.assert_refused(["pull", NAME], "must be either lasttoken or mean")

    def test_the_mmproj_file_comes_with_a_gguf_when_images_may(self):
        pair = MODELS / "vision/qwen3.5-gguf"
        image = ["--image", MODELS.parent / "images/small.png", "--temp", 0]
        names = {
            "Q8_0/m-Q8_0.gguf": "model.gguf",
            "mmproj-F16.gguf": "mmproj-BF16.gguf",
            "mmproj-F32.gguf": "mmproj-BF16.gguf",
        }
        self.hub.files = {
            name: Weights(data := (pair / file).read_bytes(), len(data)) for name, file in names.items()
        }
        self.output(*RUN)
        self.assertEqual([path.name for path in self.folder.rglob("*.gguf")], ["m-Q8_0.gguf"])
        self.assert_fails(self.call(*RUN, *image), "has no vision tower", "sluice pull")
        self.output("pull", NAME)
        self.assertEqual(
            {path.name for path in self.folder.rglob("*.gguf")}, {"m-Q8_0.gguf", "mmproj-F16.gguf"}
        )
        expected = self.output("run", pair, *RUN[2:], *image)
        self.assertEqual(self.output(*RUN, *image), expected)
        shutil.rmtree(self.folder / "hub")
        self.assertEqual(self.output(*RUN, *image), expected)

    def test_a_file_name_is_a_tag_but_a_mistyped_path_is_not_a_name(self):
        self.hub.files = {"a/m-Q8_0.gguf": gguf(*llama("Q8_0")), "b/m-Q8_0.gguf": gguf(*llama("Q4_0"))}
        self.assert_fails(self.call("run", "owner/model.gguf", "-p", "Hi"), "no such file")
        self.assertEqual(self.hub.requests, [])
        self.output("run", NAME + ":b/m-Q8_0.gguf", *RUN[2:])
        self.assertEqual([path.parent.name for path in self.folder.rglob("*.gguf")], ["b"])

    def test_only_the_missing_part_is_asked_for(self):
        self.hub.files = split("m", *llama("Q8_0"))
        first, second = self.hub.files
        self.hub.broken = {second}
        self.assert_refused(["pull", NAME], second, "not found")
        self.hub.broken = set()
        (Path(self.output("pull", NAME).strip()).parent / second).resolve().unlink()
        self.hub.reset_counts()
        self.output(*RUN)
        self.assertEqual([path for path in self.hub.requests if first in path], [])

    def test_quantize_writes_what_it_would_from_a_folder(self):
        self.offer(KIMI)
        for model, name in [(KIMI, "local.gguf"), (NAME, "remote.gguf")]:
            self.output("quantize", model, self.folder / name, "--type", "Q8_0")
        self.assertEqual(
            (self.folder / "remote.gguf").read_bytes(), (self.folder / "local.gguf").read_bytes()
        )

    def test_tokenize_reads_only_the_header_of_a_gguf(self):
        self.hub.files = {"m.gguf": gguf(*llama("Q8_0"))}
        self.assertEqual(self.output("tokenize", NAME, "abab"), "[256, 256]\n")
        self.assert_no_weights_fetched()


class Removing(HubCase):
    def pull_two(self):
        """Returns the sizes of the two models, of which the first has several parts."""
        first, second = split("Q8_0/m-Q8_0", *llama("Q8_0")), {"m-F16.gguf": gguf(*llama("F16"))}
        self.hub.files = {**first, **second, "m-Q4_0.gguf": gguf(*llama("Q4_0"))}
        for tag in "Q8_0", "F16":
            self.output("pull", f"{NAME}:{tag}")
        self.root = self.folder / "hub/models--owner--model"
        return [sum(file.size for file in files.values()) for files in (first, second)]

    def listed(self):
        return {
            model["name"]: (model["bytes"], model["complete"])
            for repository in json.loads(self.output("list", "--json"))
            for model in repository["models"]
        }

    def test_models_are_listed_with_their_sizes_and_removed_one_by_one(self):
        self.assertEqual(self.output("list"), "")
        q8, f16 = self.pull_two()
        (self.folder / "hub/datasets--owner--model").mkdir()
        self.assertEqual(self.listed(), {NAME + ":Q8_0": (q8, True), NAME + ":F16": (f16, True)})
        self.assertRegex(self.output("list"), r"B  owner/model\n.*B    owner/model:F16\n.*:Q8_0\n$")
        for name, cause in (
            (NAME, "--all"),
            (NAME + ":Q4_0", "not been downloaded"),
            ("../x", "not a hub name"),
        ):
            self.assert_fails(self.call("rm", name), cause)

        next(self.root.glob("snapshots/*/Q8_0/*2-of-*")).resolve().unlink()
        self.assertFalse(self.listed()[NAME + ":Q8_0"][1])
        self.output("rm", NAME + ":q8_0")
        self.assertEqual([path.stat().st_size for path in self.root.glob("blobs/*")], [f16])
        self.assertEqual([path.name for path in self.root.glob("snapshots/**/*.gguf")], ["m-F16.gguf"])
        self.output("rm", NAME + ":F16")
        self.assertFalse(self.root.exists())
        self.assertTrue((self.folder / "hub/datasets--owner--model").exists())

    def test_what_another_model_or_folder_holds_stays(self):
        self.pull_two()
        snapshot = next(self.root.glob("snapshots/*"))
        outside = self.folder / "mine.gguf"
        outside.write_text("mine")
        (snapshot / "m-Q4_0.gguf").symlink_to(outside)
        (snapshot / "copy-BF16.gguf").symlink_to((snapshot / "m-F16.gguf").readlink())
        (snapshot / "mmproj-F16.gguf").write_text("a tower")
        self.output("rm", NAME + ":F16", NAME + ":Q4_0")
        self.assertTrue((snapshot / "copy-BF16.gguf").exists() and (snapshot / "mmproj-F16.gguf").exists())
        self.output("rm", NAME, "--all")
        self.assertEqual((self.listed(), self.root.exists(), outside.read_text()), ({}, False, "mine"))

    def test_a_download_in_progress_is_waited_for(self):
        self.offer(KIMI)
        self.output("pull", NAME)
        self.assertEqual(self.listed()[NAME][1], True)
        partial = self.folder / "hub/models--owner--model/blobs/abc.incomplete"
        partial.write_text("half")
        with open(self.folder / "hub/.locks/models--owner--model/abc.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with Popen([SLUICE, "rm", NAME], env=self.environment, stderr=PIPE) as remover:
                self.assertIn(b"waiting", remover.stderr.readline())
                self.assertTrue(partial.exists())
                lock.close()
        self.assertEqual((remover.returncode, partial.exists()), (0, False))

    def test_a_server_that_reads_its_weights_as_needed_goes_on(self):
        self.offer(KIMI)
        flags = "--port", "0", "-t", "1", "--resident", "0", "--cache-size", "0"
        with Popen([SLUICE, "serve", NAME, *flags], env=self.environment, stderr=PIPE, text=True) as server:
            try:
                url = next(found[1] for line in server.stderr if (found := re.search(r"at (http\S+),", line)))
                self.output("rm", NAME)
                body = json.dumps({"prompt": "Hi", "max_tokens": 4, "ignore_eos": True}).encode()
                with build_opener(ProxyHandler({})).open(url + "/v1/completions", body) as response:
                    self.assertEqual(json.load(response)["usage"]["completion_tokens"], 4)
            finally:
                server.terminate()


class Inspecting(HubCase):
    def offer_sizes(self, width, layers):
        kinds = ["Q2_K", "Q4_0", "Q8_0", "F16", "IQ4_K"]
        self.hub.files = {f"m-{kind}.gguf": gguf(*llama(kind, width, layers)) for kind in kinds}

    def fits(self, *flags):
        report = self.inspect(NAME, *flags)
        self.assert_no_weights_fetched()
        return {size["tag"]: size["fit"] for size in report["sizes"]}, report["recommended"]

    def test_a_folder_is_described_as_it_is_on_disk(self):
        self.offer(KIMI)
        remote, local = self.inspect(NAME), self.inspect(KIMI)
        for key in ["architecture", "parameters", "tensors", "formats", "memory", "remarks"]:
            self.assertEqual(remote[key], local[key])
        self.assertEqual(remote["download"]["missing_bytes"], (KIMI / "model.safetensors").stat().st_size)
        self.assertGreater(remote["predicted_decode_tokens_per_s"], 0)
        self.assert_no_weights_fetched()
        del self.hub.files["tokenizer.json"]
        shutil.rmtree(self.folder / "hub")
        text = self.output("inspect", NAME, "--memory", "400M")
        self.assertRegex(text, r"(?s)Download +567 kB of 567 kB.*Predicted speed.*has no tokenizer")

    @unittest.skipIf("SLUICE_SANITIZED" in os.environ, "the sanitizer's own memory counts against the limit")
    def test_sizes_follow_the_memory_and_the_context(self):
        # The model has 470 million weights, and 131 kB of state a token.
        self.offer_sizes(2048, 16)
        fits, best = self.fits("--context", 64, "--chunk", 16)
        expected = {
            "Q2_K": "memory",
            "IQ4_K": "none",
            "Q4_0": "memory",
            "Q8_0": "streamed",
            "F16": "streamed",
        }
        self.assertEqual((list(fits.items()), best), (list(expected.items()), "Q4_0"))
        fits, best = self.fits("--context", 1024, "--chunk", 16)
        self.assertEqual((fits["Q2_K"], fits["Q4_0"], best), ("memory", "shorter_context", "Q2_K"))

    def test_the_table(self):
        self.offer_sizes(256, 2)
        self.hub.files["m-Q6_K-00001-of-00002.gguf"] = self.hub.files["m-F16.gguf"]
        table = self.output("inspect", NAME, "--memory", "400M", "--context", 64, "-t", 1)
        self.assertIn("Predicted tokens/s", table)
        megabytes = self.hub.files["m-Q8_0.gguf"].size / 1e6
        self.assertRegex(table, rf"\n[ *] Q8_0 +{megabytes:.2f} MB +8.5 .* yes, with 64 tokens\n")
        self.assertRegex(table, r"\n  IQ4_K .* cannot run: m-IQ4_K.gguf: tensor 'token_embd.weight'")
        self.assertRegex(table, r"\n  Q6_K .* cannot run: .* lacks m-Q6_K-00002-of-00002.gguf\n")
        self.assertRegex(table, r"(?s)\n\* (\w+) .*sluice run owner/model:\1\n$")

    def test_sizes_of_a_repository_that_is_in_the_cache(self):
        self.hub.files = {"m-Q4_K_M.gguf": gguf(*llama("Q4_0")), "m-Q8_0.gguf": gguf(*llama("Q8_0"))}
        self.output("pull", NAME)
        self.hub.reset_counts()
        self.assertEqual((self.inspect(NAME)["architecture"], self.hub.requests), ("Llama", []))
        missing = [size["download"]["missing_bytes"] for size in self.inspect(NAME, "--sizes")["sizes"]]
        self.assertEqual((missing, self.hub.weight_requests), ([0, self.hub.files["m-Q8_0.gguf"].size], 1))
        self.assert_fails(self.call("inspect", NAME + ":Q8_0", "--sizes"), "without a tag")

    def test_a_failed_request_is_not_a_verdict_on_a_file(self):
        self.offer_sizes(256, 2)
        self.hub.broken = {"m-F16.gguf"}
        self.assert_refused(["inspect", NAME], "m-F16.gguf", "404")


class LargeModels(HubCase):
    def test_a_shard_costs_about_one_request(self):
        model = self.folder / "model"
        model.mkdir()
        write_sparse(model, KIMI_LINEAR, lambda index, _: f"model-{index % 96 + 1:05}-of-00096.safetensors")
        self.offer(model, keep_data=False)
        self.assertEqual(self.inspect(NAME)["parameters"], 49122681728)
        self.assertIn(self.hub.weight_requests, range(96, 100))
        self.assert_no_weights_fetched()

    def test_a_long_header_costs_few_requests_and_the_next_size_only_one(self):
        for kind in ["Q4_0", "Q8_0"]:
            keys, tensors = llama(kind, 2048, 16)
            self.hub.files[f"m-{kind}.gguf"] = gguf({"general.tags": ["x" * 992] * 10000, **keys}, tensors)
        self.assertEqual([size["refusal"] for size in self.inspect(NAME, memory="2G")["sizes"]], ["", ""])
        self.assertEqual(self.hub.weight_requests, 5 + 1)
        self.assert_no_weights_fetched(most=5 << 20)


if __name__ == "__main__":
    unittest.main()
