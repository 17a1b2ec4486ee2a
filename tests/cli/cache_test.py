"""Saved state, speculation and the memory limit, as the user of `run` meets them."""

import json
import os
import pty
import random
import re
import resource
import shutil
import signal
import subprocess
import time
import unittest
import zlib

from cli_test import KIMI, MODELS, PATIENCE, SLUICE, Case

PROMPT = "".join(random.Random(0).choices("abcdefgh ", k=700))


class Cached(Case):
    def setUp(self):
        super().setUp()
        self.cache = self.folder / "caches" / "sluice"

    def start(self, model, *flags, **options):
        command = [SLUICE, "run", model, "--ignore-eos", "-t", 1, *flags]
        command += [] if "-n" in flags else ["-n", 12]
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **options,
        }
        return subprocess.Popen(list(map(str, command)), env=self.environment, **streams)

    def answer(self, model, *flags, **options):
        """The reply, and the report that only a terminal gets."""
        ours, theirs = pty.openpty()
        process = self.start(model, *flags, stderr=theirs, **options)
        said = process.communicate(timeout=PATIENCE)[0]
        os.close(theirs)
        report = os.read(ours, 65536).decode()
        os.close(ours)
        self.assertEqual(process.returncode, 0, report)
        return said, report

    def reused(self, model, *flags):
        said, report = self.answer(model, *flags)
        self.assertEqual(said, self.answer(model, *flags, "--cache-size", 0)[0])
        found = re.search(r"after (\d+) reused from disk", report)
        return int(found[1]) if found else 0


class Saving(Cached):
    def test_a_second_run_reads_the_prompt_or_the_system_text(self):
        self.assertEqual(self.reused(KIMI, "-s", PROMPT, "-p", PROMPT), 0)
        system = len("<system\n>") + len(PROMPT)
        self.assertEqual(
            self.reused(KIMI, "-s", PROMPT, "-p", PROMPT), system + len("<user\n>") + len(PROMPT)
        )
        self.assertEqual(self.reused(KIMI, "-s", PROMPT, "-p", "Something else"), system // 64 * 64)

    def test_the_folder_can_be_chosen_and_size_zero_stores_nothing(self):
        self.answer(KIMI, "-p", PROMPT, "--cache-size", 0)
        self.answer(KIMI, "-p", PROMPT, "--cache-dir", self.folder / "other")
        self.assertFalse(self.cache.exists())
        self.assertGreater(self.reused(KIMI, "-p", PROMPT, "--cache-dir", self.folder / "other"), 700)

    def test_what_is_stored_is_encrypted_tagged_shown_and_cleared(self):
        self.answer(KIMI, "-p", PROMPT)
        stored = [path.read_bytes() for path in self.cache.glob("*/*.[ps]*")]
        self.assertGreater(len(zlib.compress(b"".join(stored))), sum(map(len, stored)))
        signature = "Signature: 8a477f597d28d172789f06886806bc55"
        self.assertTrue((self.cache / "CACHEDIR.TAG").read_text().startswith(signature))
        self.assertRegex(self.output("cache"), r"holds [\d.]+ kB in \d+ snapshots and 11 pages")
        self.assertIn("removed", self.output("cache", "clear"))
        self.assertIn("in 0 snapshots and 0 pages", self.output("cache", "show"))
        self.assertEqual(self.reused(KIMI, "-p", PROMPT), 0)

    def test_a_folder_with_other_files_keeps_them_and_stays_in_backups(self):
        (self.folder / "notes.txt").write_text("mine")
        self.answer(KIMI, "-p", PROMPT, "--cache-dir", self.folder)
        self.output("cache", "clear", "--cache-dir", self.folder)
        left = {str(path.relative_to(self.folder)) for path in self.folder.rglob("*")}
        self.assertEqual(left, {"notes.txt", "v2", "v2/CACHEDIR.TAG"})

    def test_changed_weights_settings_or_recipe_start_afresh(self):
        model = self.copy_of_kimi()
        self.answer(model, "-p", PROMPT)
        self.assertEqual(self.reused(model, "-p", PROMPT, "--quantize", "q8_0"), 0)
        config = model / "config.json"
        config.write_text(config.read_text().replace("2.446", "2.447"))
        self.assertEqual(self.reused(model, "-p", PROMPT), 0)

        weights = model / "model.safetensors"
        before, raw = weights.stat(), bytearray(weights.read_bytes())
        raw[len(raw) // 2 & ~1] ^= 1
        weights.write_bytes(raw)
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
        self.assertEqual(self.reused(model, "-p", PROMPT), 0)
        self.assertGreater(self.reused(model, "-p", PROMPT), 700)


class Accidents(Cached):
    def await_files(self, process, count):
        deadline = time.monotonic() + PATIENCE
        while len(list(self.cache.glob("*/*.[ps]*"))) < count and process.poll() is None:
            self.assertLess(time.monotonic(), deadline)

    def test_processes_that_are_killed_while_writing_one_folder_harm_nothing(self):
        flags = ["-s", PROMPT, "-p", PROMPT * 2]
        expected = self.answer(KIMI, *flags, "--cache-size", 0)[0]
        for files in 1, 5, 11, 14, 25, 35:
            shutil.rmtree(self.cache, ignore_errors=True)
            victim, survivor = self.start(KIMI, *flags), self.start(KIMI, *flags)
            self.await_files(victim, files)
            victim.kill()
            victim.communicate()
            said, report = survivor.communicate(timeout=PATIENCE)
            # Only a slow machine reports progress.
            self.assertEqual((said, re.sub(rb"Reading the prompt: .*\n", b"", report)), (expected, b""))
        self.assertGreater(self.reused(KIMI, *flags), 2100)

    def test_a_lone_process_that_is_killed_costs_a_recomputation(self):
        for files in 1, 6, 12:
            shutil.rmtree(self.cache, ignore_errors=True)
            victim = self.start(KIMI, "-p", PROMPT)
            self.await_files(victim, files)
            victim.kill()
            victim.communicate()
            self.reused(KIMI, "-p", PROMPT)
            self.assertEqual(list(self.cache.glob("*/*.partial")), [])

    def test_ctrl_c_saves_the_progress(self):
        process = self.start(KIMI, "-p", PROMPT, "-n", 3000, "--chunk", 1)
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, -signal.SIGINT)
        self.assertGreater(self.reused(KIMI, "-p", PROMPT), 700)

    def test_a_disk_that_takes_nothing_or_a_file_for_a_folder_costs_a_warning(self):
        expected = self.answer(KIMI, "-p", PROMPT, "--cache-size", 0)[0]
        full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
        for flags, options in ([], full), (["--cache-dir", KIMI / "config.json"], {}):
            said, report = self.answer(KIMI, "-p", PROMPT, *flags, **options)
            self.assertEqual(said, expected)
            self.assertIn("warning: the disk cache", report)


class Speculating(Cached):
    def test_no_source_changes_a_reply(self):
        model = MODELS / "qwen3.5-moe"
        for sampling in ["--temperature", 0], ["--temperature", 0.4, "--seed", 3]:
            flags = ["-p", PROMPT, *sampling]
            expected, report = self.answer(model, *flags, "--speculate", "off")
            self.assertNotIn("drafts", report)
            for source in "auto", "mtp", MODELS / "qwen3.5", model:
                said, report = self.answer(model, *flags, "--speculate", source, "--draft-tokens", 3)
                self.assertEqual(said, expected)
                self.assertIn("drafts accepted", report)

    def test_a_head_in_its_own_file_is_named_or_found_beside_the_model(self):
        # The tiny model's padding token is no text.
        model = self.folder / "qwen3.5-fused.gguf"
        model.write_bytes(
            (MODELS / "narrow" / model.name).read_bytes().replace(b"padding_token", b"nothing_token")
        )
        shutil.copy(MODELS / "narrow/mtp-qwen3.5-fused.gguf", self.folder)
        flags = ["-p", PROMPT, "--temperature", 0, "--draft-tokens", 3, "--speculate"]
        expected = self.answer(model, *flags, "off")[0]
        renamed = shutil.copy(MODELS / "narrow/mtp-qwen3.5-fused.gguf", self.folder / "head.gguf")
        for source in "mtp", renamed:
            said, report = self.answer(model, *flags, source)
            self.assertEqual(said, expected)
            self.assertIn("drafts accepted", report)

    def loads_the_head_by_default(self, model, *flags):
        """Saved state is reused only if both runs have the head, or neither has."""
        flags = ["-p", PROMPT, "--temperature", 0, *flags]
        self.answer(model, *flags, "--speculate", "ngram")
        return self.reused(model, *flags) == 0

    def test_the_default_takes_a_head_that_works_and_leaves_room_for_the_context(self):
        self.assertTrue(self.loads_the_head_by_default(MODELS / "qwen3.5-moe"))

        vast = shutil.copytree(MODELS / "qwen3.5-moe", self.folder / "vast")
        config = json.loads((vast / "config.json").read_text())
        config["text_config"]["max_position_embeddings"] = 2**24
        (vast / "config.json").write_text(json.dumps(config))
        self.assertFalse(self.loads_the_head_by_default(vast, "--memory", "1G"))

        broken = shutil.copytree(MODELS / "qwen3.5-moe", self.folder / "broken")
        for path in broken.glob("model*"):
            path.write_bytes(path.read_bytes().replace(b"mtp.norm.", b"mtp.nrom."))
        self.assertFalse(self.loads_the_head_by_default(broken))
        self.assertRegex(self.answer(broken, "-p", "Hi")[1], "the MTP head is not used: .*mtp.norm")

    def test_a_source_that_cannot_work_is_refused(self):
        self.assert_fails(self.call("run", KIMI, "-p", "Hi", "--speculate", "mtp"), "no MTP head")
        self.assert_fails(self.call("run", KIMI, "-p", "Hi", "--speculate", "ngrams"), "ngrams", "off, ngram")
        stranger = self.copy_of_kimi()
        tokenizer = json.loads((stranger / "tokenizer.json").read_text())
        tokenizer["model"]["vocab"] = {text: 255 - id for text, id in tokenizer["model"]["vocab"].items()}
        (stranger / "tokenizer.json").write_text(json.dumps(tokenizer))
        self.assert_fails(self.call("run", KIMI, "-p", "Hi", "--speculate", stranger), "tokens differ")


class Limits(Cached):
    def test_a_limit_that_is_too_low_is_refused_with_the_numbers(self):
        for command in ["run", KIMI, "-p", "Hi"], ["bench", KIMI]:
            self.assert_fails(
                self.call(*command, "--memory", "10MB"), "the weights need", "--memory is 10 MB"
            )
        for flags in ["--memory", "much"], ["--cache-size", "-1"], ["--draft-tokens", 17]:
            self.assertEqual(self.call("run", KIMI, "-p", "Hi", *flags).returncode, 2)


if __name__ == "__main__":
    unittest.main()
