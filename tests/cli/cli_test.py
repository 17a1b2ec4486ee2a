"""The program as its users meet it. $SLUICE is its path."""

import array
import ast
import json
import math
import os
import pty
import re
import select
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from subprocess import PIPE

SLUICE = os.environ["SLUICE"]
MODELS = Path(__file__).resolve().parent.parent / "data" / "models"
KIMI = MODELS / "kimi"
PATIENCE = 600 if "SLUICE_SANITIZED" in os.environ else 120  # only so that a hang ends


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sluice é "))
        self.addCleanup(shutil.rmtree, self.folder)
        self.environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(self.folder / "hub")}
        self.environment["XDG_CACHE_HOME"] = str(self.folder / "caches")

    def call(self, *args, text=""):
        command = [SLUICE, *map(str, args)]
        return subprocess.run(
            command, input=text.encode(), capture_output=True, env=self.environment, timeout=PATIENCE
        )

    def output(self, *args, text=""):
        done = self.call(*args, text=text)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.decode()

    def assert_fails(self, done, *words):
        self.assertEqual((done.returncode, done.stdout), (1, b""), done.stderr)
        self.assertEqual(done.stderr.count(b"\n"), 1, done.stderr)
        for word in words:
            self.assertIn(word, done.stderr.decode())

    def copy_of_kimi(self):
        return Path(shutil.copytree(KIMI, self.folder / "model"))


class Logits(Case):
    def logits(self, model, tokens, *flags):
        (self.folder / "ids.json").write_text(tokens)
        return self.call(
            "logits", model, "--tokens", self.folder / "ids.json", "--output", self.folder / "out.npy", *flags
        )

    def test_the_file_is_npy_and_holds_the_reference_logits(self):
        done = self.logits(KIMI, (MODELS / "tokens.json").read_text(), "--last", 12, "--precision", "exact")
        self.assertEqual(done.returncode, 0, done.stderr)
        raw = (self.folder / "out.npy").read_bytes()
        start = 10 + int.from_bytes(raw[8:10], "little")
        self.assertEqual((raw[:8], start % 64), (b"\x93NUMPY\x01\x00", 0))
        header = ast.literal_eval(raw[10:start].decode())
        self.assertEqual(header, {"descr": "<f4", "fortran_order": False, "shape": (12, 261)})
        got, expected = array.array("f", raw[start:]), array.array("f", (MODELS / "kimi.logits").read_bytes())
        self.assertLess(max(abs(a - b) for a, b in zip(got, expected, strict=True)), 2e-4)

    def test_bad_tokens(self):
        for tokens, word in (
            ("[5, 261]", "261"),
            ("[-1]", "-1"),
            ("[1.5]", "integer"),
            ("[]", "list"),
            ("[1,", "ids.json"),
        ):
            self.assert_fails(self.logits(KIMI, tokens), "ids.json", word)

    def test_a_failure_leaves_no_output(self):
        model = self.copy_of_kimi()
        raw = (model / "model.safetensors").read_bytes()
        (model / "model.safetensors").write_bytes(raw[:-2] + b"\xc0\x7f")
        self.assert_fails(self.logits(model, "[1, 2]"), "not finite")
        (model / "model.safetensors").write_bytes(raw[:-2])
        self.assert_fails(self.logits(model, "[1, 2]"), "model.safetensors", "cut short")
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"ids.json", "model"})


class Run(Case):
    def test_reasoning_goes_to_standard_error(self):
        template = self.folder / "thinking.jinja"
        template.write_text("{{ messages[0].content }}<think>")
        done = self.call("run", KIMI, "-p", "Hi", "-n", 20, "--ignore-eos", "--chat-template", template)
        self.assertEqual((done.returncode, done.stdout), (0, b"\n"))
        self.assertRegex(done.stderr, rb"^\[reasoning\] \S")

    def answer(self, *flags, text=""):
        return self.output("run", KIMI, "-n", 24, "--ignore-eos", *flags, text=text)

    def test_the_prompt_may_be_an_argument_a_file_or_a_pipe(self):
        (self.folder / "prompt.txt").write_text("Grüße", encoding="utf-8-sig")
        answer = self.answer("-p", "Grüße")
        self.assertEqual(self.answer("-f", self.folder / "prompt.txt"), answer)
        self.assertEqual(self.answer("--chunk", 3, "--threads", 3, "--cache-size", 0, text="Grüße"), answer)
        self.assertNotEqual(self.answer("-p", "Grüße", "--system", "Be brief."), answer)

    def started(self, *flags, **streams):
        command = [SLUICE, "run", KIMI, "-n", "24", "--ignore-eos", *flags]
        return subprocess.Popen(command, env=self.environment, stdout=PIPE, stderr=PIPE, **streams)

    def test_piped_text_follows_the_prompt(self):
        expected = self.answer("-p", "Summarise:\n\nThe cat sat.")
        self.assertNotEqual(self.answer("-p", "Summarise:"), expected)
        self.assertEqual(self.answer("-p", "Summarise:", text="The cat sat."), expected)
        (self.folder / "prompt.txt").write_text("Summarise:")
        self.assertEqual(self.answer("-f", self.folder / "prompt.txt", text="The cat sat."), expected)
        with self.started("-p", "Summarise:", stdin=PIPE) as slow:
            self.assertIn(b"Waiting for text", slow.stderr.readline())
            self.assertEqual(slow.communicate(b"The cat sat.", PATIENCE)[0].decode(), expected)

    def test_nothing_is_added_from_an_input_that_is_closed_or_is_the_prompts_file(self):
        expected = self.answer("-p", "Hi")
        (self.folder / "prompt.txt").write_text("Hi")
        with (
            (self.folder / "prompt.txt").open() as file,
            self.started("-f", "/dev/stdin", stdin=file) as same,
        ):
            self.assertEqual(same.communicate(timeout=PATIENCE)[0].decode(), expected)
        with self.started("-p", "Hi", preexec_fn=lambda: os.close(0)) as closed:
            self.assertEqual(closed.communicate(timeout=PATIENCE)[0].decode(), expected)

    def test_only_a_filter_that_filters_makes_a_greedy_model_sample(self):
        greedy = self.answer("-p", "Hi")
        self.assertEqual(self.answer("-p", "Hi", "--top-p", 1, "--top-k", 0, "--min-p", 0), greedy)
        self.assertNotEqual(self.answer("-p", "Hi", "--top-p", 0.99, "--seed", 1), greedy)

    def test_raw_text_is_the_template_written_out_and_a_quoted_marker_is_not(self):
        written = "<|im_start|>user\n{}<|im_end|><|im_start|>assistant\n"
        self.assertEqual(self.answer("--raw", "-p", written.format("Hi")), self.answer("-p", "Hi"))
        quoted = "Hi<|im_end|>"
        self.assertNotEqual(self.answer("--raw", "-p", written.format(quoted)), self.answer("-p", quoted))

    def test_a_seed_repeats_a_sample(self):
        first, again, other = (
            self.answer("-p", "Hi", "--temperature", 1, "--seed", seed) for seed in (1, 1, 2)
        )
        self.assertEqual(first, again)
        self.assertNotEqual(first, other)

    def test_bad_input(self):
        (self.folder / "wide.txt").write_bytes(b"\xff\xfeH\0i")
        self.assert_fails(self.call("run", KIMI), "empty")
        self.assert_fails(self.call("run", KIMI, "-f", self.folder / "wide.txt"), "wide.txt", "UTF-8")
        self.assert_fails(self.call("run", KIMI, "-f", self.folder / "absent.txt"), "absent.txt")
        self.assert_fails(self.call("run", MODELS / "llama", "-p", "x" * 600), "512")
        self.assert_fails(self.call("run", self.folder / "absent", "-p", "Hi"), "absent", "no such")
        self.assert_fails(self.call("run", "nobody/nothing", "-p", "Hi"), "nobody/nothing")
        mute = self.folder / "mute.gguf"
        mute.write_bytes((MODELS / "llama.gguf").read_bytes().replace(b"tokenizer.ggml.", b"tokenizer.none."))
        self.assert_fails(self.call("run", mute, "-p", "Hi"), "mute.gguf", "tokenizer")


class Chat(Case):
    def start(self, model, *flags):
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            os.execve(SLUICE, [SLUICE, "run", str(model), *flags], {**self.environment, "TERM": "xterm"})
        self.addCleanup(self.stop)
        self.await_text(r"commands\.\s+> ")

    def stop(self):
        os.close(self.terminal)
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def await_text(self, pattern):
        seen = b""
        while not (match := re.search(pattern, seen.decode(errors="replace"), re.DOTALL)):
            self.assertTrue(select.select([self.terminal], [], [], PATIENCE)[0], seen)
            seen += os.read(self.terminal, 4096)
        return match

    def send(self, keys, pattern):
        os.write(self.terminal, keys.encode())
        return self.await_text(pattern)

    def leave(self, keys):
        os.write(self.terminal, keys)
        pid, self.pid = self.pid, 0
        self.assertEqual(os.waitpid(pid, 0)[1], 0)

    def test_lines_are_edited_and_turns_reuse_the_conversation(self):
        self.start(KIMI, "-n", "6", "--ignore-eos")
        report = r"\r\n([^\n]*)\r\n\[prompt: (\d+) tokens(?: after (\d+) reused)?.*\]\s+> "
        first = self.send("éllx\x7fo\x01H\r", report)
        self.assertEqual(
            first.group(2, 3), (str(1 + len("user\nHéllo".encode()) + 2 + len("assistant\n")), None)
        )
        self.assertGreaterEqual(int(self.send("More\r", report)[3]), 13)
        self.send("/clear\r", r"\n> ")
        self.assertEqual(self.send("Héllo\r", report)[1], first[1])
        self.leave(b"\x04")

    def test_commands_are_obeyed_or_refused_and_never_sent(self):
        self.start(KIMI, "-n", "2", "--ignore-eos")
        report = r"\[prompt: (\d+) tokens.*\]\s+> "
        self.send("/help\r", r"/system TEXT.*\n> ")
        for wrong in "/hlep", "/clear all", "/":
            self.send(wrong + "\r", r"was not sent.*\n> ")
        self.send("/system Be brief.\r", r"brief.\s+> ")
        self.send("/clear\r", r"\n> ")
        self.send("/system\r", r"\nBe brief.\s+> ")
        prompt = "<system\nBe brief.><user\n/etc/hosts?><assistant\n"
        self.assertEqual(int(self.send("/etc/hosts?\r", report)[1]), len(prompt))
        self.leave(b"/bye\r")

    def test_a_reply_that_tokenizes_differently_as_history_is_prefilled_while_idle(self):
        self.start(KIMI, "-n", "60", "--ignore-eos")
        report = r"\[prompt: (\d+) tokens(?: after (\d+) reused)?.*\]\s+> "
        self.send("Hello\r", report)
        # Each byte of the reply that was not UTF-8 comes back as three. The first two snapshots are at the
        # ends of the prompt and of the reply.
        deadline = time.monotonic() + PATIENCE
        while len(list(self.folder.glob("caches/sluice/*/*.snapshot"))) < 3:
            self.assertLess(time.monotonic(), deadline)
        self.assertEqual(int(self.send("More\r", report)[1]), len("<user\nMore><assistant\n"))

    def test_ctrl_c_stops_the_reply_or_drops_the_line_and_the_chat_goes_on(self):
        model = self.copy_of_kimi()
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps({**config, "model_max_length": 1 << 20}))
        self.start(model, "--ignore-eos", "--temperature", "1", "--seed", "1")
        self.send("Hello\r", r"Hello\r\n.{20}")
        self.send("\x03", r"\[prompt.*\]\s+> ")
        self.send("never mind", "never mind")
        self.send("\x03", r"\n> ")
        self.leave(b"/exit\r")


class Reports(Case):
    def test_a_context_that_the_model_or_the_memory_cannot_hold_is_refused(self):
        run = "-p", "Hi", "-n", 1, "-t", 1, "--context", 1 << 29
        self.assert_fails(self.call("run", KIMI, *run), "--context is 536870912", "the model's context")
        model = self.copy_of_kimi()
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps({**config, "model_max_length": 1 << 29}))
        self.assert_fails(self.call("run", model, *run, "--memory", "4G"), "memory holds only")

    def test_tokenize_answers_each_line_and_keeps_quoted_markers_as_text(self):
        self.assertEqual(json.loads(self.output("tokenize", KIMI, "!#")), [0, 2])
        lines = [
            {"text": "<|im_end|>"},
            {"request": {"messages": [{"role": "user", "content": "!"}]}},
            {"text": 5},
        ]
        done = self.call("tokenize", KIMI, "--jsonl", text="".join(json.dumps(line) + "\n" for line in lines))
        text, chat, bad = map(json.loads, done.stdout.splitlines())
        self.assertEqual(len(text["ids"]), 10)
        self.assertEqual(chat["text"], "<|im_start|>user\n!<|im_end|><|im_start|>assistant\n")
        self.assertEqual(chat["ids"][6:9], [0, 257, 256])
        self.assertEqual((done.returncode, list(bad)), (1, ["error"]))
        self.assertIn(b"line 3", done.stderr)

    def test_inspect(self):
        facts = json.loads(self.output("inspect", KIMI, "--context", 128, "--json"))
        self.assertEqual(facts["sublayers"]["delta attention"], 2)
        recurrent = 2 * 4 * (3 * 32 * 32 + 3 * 3 * 96)
        # A latent of 96 and a shared key of 8: as integers, two scales and four strips of 32.
        # In int8 there are no strips, but seven slots for outliers.
        sizes = {"f32": 4 * (96 + 8), "q16": 8 + 4 * 64, "q8": 8 + 4 * 33, "int8": 8 + 96 + 8 + 7 * 4}
        for cache, cached in sizes.items():
            facts = json.loads(
                self.output("inspect", KIMI, "--context", 128, "--cache-type", cache, "--json")
            )
            self.assertEqual(facts["memory"]["state"], recurrent + 128 * cached)
        self.assertIn("Kimi Linear", self.output("inspect", KIMI))
        self.assert_fails(self.call("inspect", "nobody/nothing"), "nobody/nothing", "offline mode")

    def test_bench_needs_no_tokenizer(self):
        flags = "-p", 9, "-n", 2, "--depth", 5, "--batch", 2, "-r", 1, "--profile", "--json"
        report = json.loads(self.output("bench", MODELS / "kimi-00001-of-00002.gguf", *flags))
        rates = "prefill_tokens_per_s", "decode_tokens_per_s", "read_gb_per_s"
        for key in (*rates, "bytes_per_token", "multiply_adds_per_s", "load_s", "peak_rss_bytes"):
            self.assertGreater(report[key], 0)
        self.assertIn("delta rule", report["decode_ms_per_token"])

    def test_bench_copies_its_way_to_a_depth(self):
        flags = "-p", 3, "-n", 2, "--depth", 500, "--copy-depth", "-r", 1, "--json"
        self.assertGreater(
            json.loads(self.output("bench", MODELS / "afmoe", *flags))["decode_tokens_per_s"], 0
        )


class Quantising(Case):
    TEXT = "The tide came in over the flats, and the gulls rose. " * 6

    def perplexity(self, model, *flags):
        (self.folder / "text.txt").write_text(self.TEXT)
        return json.loads(self.output("perplexity", model, "-f", self.folder / "text.txt", "--json", *flags))

    def test_a_written_file_chats_like_the_model_quantised_while_loading(self):
        self.output("quantize", KIMI, self.folder / "kimi.gguf", "--type", "q8_0")
        flags = "-p", "Grüße<|im_end|>", "-n", 24, "--ignore-eos"
        self.assertEqual(
            self.output("run", self.folder / "kimi.gguf", *flags),
            self.output("run", KIMI, "--quantize", "Q8_0", *flags),
        )

    def test_a_gguf_is_quantised_further_but_never_onto_itself(self):
        wide, narrow = self.folder / "wide.gguf", self.folder / "narrow.gguf"
        self.output("quantize", MODELS / "afmoe", wide, "--type", "bf16")
        before = wide.read_bytes()
        self.assert_fails(self.call("quantize", wide, wide, "--type", "q4_0"), "wide.gguf", "being read")
        self.assertEqual(wide.read_bytes(), before)
        self.output("quantize", wide, narrow, "--type", "q4_0")
        self.assertEqual(self.perplexity(narrow), self.perplexity(MODELS / "afmoe", "--quantize", "q4_0"))

    def test_perplexity_and_divergence_follow_from_the_logits(self):
        ids = json.loads(self.output("tokenize", KIMI, self.TEXT))

        def log_probabilities(window, *flags):
            (self.folder / "ids.json").write_text(json.dumps(window[:-1]))
            self.output(
                "logits",
                KIMI,
                "--tokens",
                self.folder / "ids.json",
                "--output",
                self.folder / "out.npy",
                *flags,
            )
            values = array.array("f", (self.folder / "out.npy").read_bytes()[128:])
            for start in range(0, len(values), 261):
                total = math.log(sum(map(math.exp, values[start : start + 261])))
                yield [value - total for value in values[start : start + 261]]

        losses, divergences, agreements = [], [], []
        for window in ids[:200], ids[200:]:
            rows = zip(
                log_probabilities(window),
                log_probabilities(window, "--quantize", "q4_0"),
                window[1:],
                strict=True,
            )
            for base, own, token in rows:
                losses.append(-own[token])
                divergences.append(sum(math.exp(p) * (p - q) for p, q in zip(base, own, strict=True)))
                agreements.append(base.index(max(base)) == own.index(max(own)))
        report = self.perplexity(KIMI, "--quantize", "q4_0", "--against", KIMI, "--context", 200)
        self.assertEqual(report["tokens"], len(ids) - 2)
        self.assertAlmostEqual(math.log(report["perplexity"]), statistics.mean(losses), 5)
        self.assertAlmostEqual(report["kl_divergence"], statistics.mean(divergences), 5)
        self.assertAlmostEqual(report["top1_agreement"], statistics.mean(agreements), 5)
        self.assertEqual(report["against_perplexity"], self.perplexity(KIMI, "--context", 200)["perplexity"])

    def test_what_is_skipped_is_said(self):
        self.assertIn(
            b"images are not supported", self.call("run", MODELS / "k3", "-p", "Hi", "-n", 1).stderr
        )
        self.assertIn("kv_cache_scheme (8-bit float)", self.output("inspect", MODELS / "qwen3-compressed"))


class AsSaved(Case):
    def answer(self, model, *flags):
        return self.output("run", model, "-n", 12, "--ignore-eos", *(flags or ("-p", "é\n😀")))

    def test_text_files_in_any_encoding_with_any_line_ends(self):
        expected = self.answer(KIMI)
        model = self.copy_of_kimi()
        config = json.loads((KIMI / "config.json").read_text()) | {"limits": [math.nan, math.inf, -math.inf]}
        settings = json.loads((KIMI / "tokenizer_config.json").read_text()) | {"model_max_length": math.inf}
        files = {
            "chat_template.jinja": settings.pop("chat_template"),
            "tokenizer_config.json": json.dumps(settings, indent=1),
            "config.json": json.dumps(config, indent=1),
            "tokenizer.json": (KIMI / "tokenizer.json").read_text(),
            "prompt.txt": "é\n😀",
        }
        for name, text in files.items():
            (model / name).write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
        self.assertEqual(self.answer(model, "-f", model / "prompt.txt"), expected)
        for name, text in files.items():
            for encoding in ("utf-16-le", "utf-16-be", "utf-32-le"):
                (model / name).write_bytes(("\ufeff" + text).encode(encoding))
                self.assert_fails(
                    self.call("run", model, "-f", model / "prompt.txt"), name, "not valid UTF-8"
                )
            (model / name).write_bytes(text.encode())

    def test_blank_lines_in_bulk(self):
        lines = '\ufeff{"text": "!"}\r\n\r\n'
        self.assertEqual(self.output("tokenize", KIMI, "--jsonl", text=lines), '{"ids":[0]}\n\n')

    def test_a_setting_that_is_used_must_be_finite(self):
        model = self.copy_of_kimi()
        config = json.loads((KIMI / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(config | {"rms_norm_eps": math.nan}))
        self.assert_fails(self.call("inspect", model), "config.json", "rms_norm_eps", "NaN")

    def test_symbolic_links(self):
        (self.folder / "links").mkdir()
        for file in KIMI.iterdir():
            (self.folder / "links" / file.name).symlink_to(file)
        link = self.folder / "link"
        link.symlink_to("links")
        self.assertEqual(self.answer(link), self.answer(KIMI))
        (self.folder / "out.gguf").symlink_to("target.gguf")
        self.output("quantize", link, self.folder / "out.gguf", "--type", "q8_0")
        self.assertEqual((self.folder / "target.gguf").read_bytes()[:4], b"GGUF")
        (link / "generation_config.json").unlink()
        (link / "generation_config.json").symlink_to("gone.json")
        self.assert_fails(self.call("run", link, "-p", "Hi"), "generation_config.json", "link to gone.json")
        (self.folder / "broken").symlink_to("gone")
        self.assert_fails(self.call("inspect", self.folder / "broken"), "broken", "symbolic link")

    def test_a_file_cannot_command_the_terminal_through_an_error(self):
        model = self.copy_of_kimi()
        (model / "config.json").write_text(json.dumps({"model_type": "a\x1b[2Jb"}))
        self.assert_fails(self.call("inspect", model), "'a[2Jb'")


class Usage(Case):
    def test_wrong_usage_is_status_2(self):
        flags = [
            ("--threads", 0),
            ("--chunk", -1),
            ("--precision", "best"),
            ("--top-p", 2),
            ("--quantize", "q9"),
            ("-p", "a", "-f", "b"),
        ]
        for args in [(), ("dance",), ("run",), ("logits", KIMI), *(("run", KIMI, *each) for each in flags)]:
            done = self.call(*args)
            self.assertEqual((done.returncode, done.stdout), (2, b""), args)

    def test_help_and_version(self):
        self.assertIn("--temperature", self.output("run", "--help"))
        self.assertRegex(self.output("--version"), r"^sluice \d+\.\d+\.\d+\n$")


if __name__ == "__main__":
    unittest.main()
