"""The program with --device cuda. $SLUICE is its path, and sluice-emulated lies beside it."""

import json
import subprocess
import sys
import unittest
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parent.parent / folder) for folder in ("cli", "cluster", "server")]
from cli_test import KIMI, PATIENCE, SLUICE, Case
from placement_test import MPIRUN, NO_LEAK_CHECK
from vision_test import VisionCase

EMULATED = Path(SLUICE).with_name("sluice-emulated")


class WithoutACard(Case):
    def test_the_device_is_refused_and_the_cpu_still_works(self):
        self.environment["CUDA_VISIBLE_DEVICES"] = ""
        for command in (["self-test"], ["run", KIMI, "-p", "Hi"]):
            done = self.call(*command, "--device", "cuda")
            self.assert_fails(done)
            self.assertRegex(done.stderr.decode(), "--device cuda|no CUDA backend")
        self.assertIn("checks have passed", self.output("self-test", "--quick"))

    def test_no_library_of_cuda_is_needed_to_start(self):
        libraries = subprocess.run(["ldd", SLUICE], capture_output=True, text=True, check=True).stdout
        self.assertIn("libc.so", libraries)
        self.assertNotRegex(libraries, "libcuda|libcublas|libnv")

    def test_the_help_says_how_far_the_backend_has_been_checked(self):
        for command in ([], ["run"]):
            self.assertIn("not run on a GPU", " ".join(self.output(*command, "--help").split()))


class EmulatedCase(Case):
    launcher = ()
    device = ("--device", "cuda")

    def call(self, *args, text=""):
        command = [*map(str, (*self.launcher, EMULATED, *args)), *self.device]
        return subprocess.run(
            command, input=text.encode(), capture_output=True, env=self.environment, timeout=PATIENCE
        )

    def logits(self, *flags, model=KIMI):
        (self.folder / "ids.json").write_text("[5, 6, 7]")
        files = ["--tokens", self.folder / "ids.json", "--output", self.folder / "out.npy"]
        done = self.call("logits", model, *files, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return (self.folder / "out.npy").read_bytes(), done.stderr.decode()


class Emulated(EmulatedCase):
    def test_a_faulty_card_stops_everything(self):
        self.environment["SLUICE_EMULATE_A_FAULTY_CARD"] = "1"
        self.assert_fails(self.call("run", KIMI, "-p", "Hi"), "Emulated GPU", "self-test")
        done = self.call("self-test", "--quick")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stdout.decode(), "matrix Q4_K.* WRONG")
        self.assertRegex(done.stdout.decode(), "KDA.* ok")

    def test_auto_takes_a_sound_card_and_says_why_it_takes_no_other(self):
        on_the_card = self.logits()[0]
        self.device = ("--device", "cpu")
        on_the_cpu = self.logits()[0]
        self.assertNotEqual(on_the_card, on_the_cpu)
        self.device = ("--device", "auto")
        self.assertEqual(self.logits(), (on_the_card, ""))
        self.environment["SLUICE_EMULATE_A_FAULTY_CARD"] = "1"
        logits, remarks = self.logits()
        self.assertEqual(logits, on_the_cpu)
        self.assertRegex(remarks, "takes the CPU: .*failed its self-test")

    def test_an_unused_card_gets_one_line_unless_the_cpu_was_chosen(self):
        for self.device, lines in (((), 1), (("--device", "cpu"), 0)):
            done = self.call("run", KIMI, "-p", "Hi", "-n", 1)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertEqual(done.stderr.decode().count("Emulated GPU is not used"), lines)

    def test_bench_reports_the_card_and_its_operations(self):
        report = json.loads(self.output("bench", KIMI, "-p", 2, "-n", 2, "-r", 1, "--profile", "--json"))
        self.assertEqual(report["backend"], "cuda, Emulated GPU")
        self.assertLessEqual(
            {"matmul", "delta rule", "attention", "experts"}, set(report["decode_ms_per_token"])
        )
        self.assertGreater(report["read_gb_per_s"], 0)
        self.assertGreater(report["decode_gpu_per_token"]["kernels"], 20)


class EmulatedImages(VisionCase):
    def test_both_towers_reply_as_the_publishers_code_does(self):
        for name in "qwen3.5", "k3":
            server = self.serve_model(name, "--device", "cuda", "--precision", "exact", program=[EMULATED])
            self.assert_replies_as_published(server, name, chats=1)


class EmulatedPlacement(EmulatedCase):
    def inspect(self, model, *flags):
        return json.loads(self.output("inspect", model, "--json", *flags))

    def too_small(self, model):
        """Returns the flags of a card that would hold the model, but little state."""
        roomy = self.inspect(model, "--device-memory", "1G")
        self.assertEqual(roomy["placement"]["resident_bytes"], 0)
        self.assertEqual(roomy["placement"]["device_bytes"], roomy["memory"]["weights"])
        return ["--device-memory", 2**30 - roomy["state_limit_bytes"] + 2**20]

    def test_experts_move_to_main_memory_when_the_card_is_too_small(self):
        tight = self.too_small(KIMI)
        self.assertIn("the routed experts do not fit on the GPU", self.logits(*tight)[1])
        done = self.call("run", KIMI, "-p", "Hi", "--device-memory", tight[1] - 2**20, "--experts", "gpu")
        self.assert_fails(done, "GPU", "--experts cpu")

    def test_quantized_experts_give_the_same_logits_anywhere(self):
        model = KIMI.with_name("kimi-mlx")
        expected = self.logits("--experts", "gpu", model=model)[0]
        for flags in (["--expert-cache", 0], ["--expert-cache", "20K", "--resident", "10K"]):
            self.assertEqual(self.logits("--experts", "cpu", *flags, model=model)[0], expected)
        text = self.output("inspect", model, "--experts", "cpu", "--expert-cache", "20KB")
        self.assertRegex(text, r"of routed experts in memory(?s:.*)up to 20 kB of that caches")
        self.assertRegex(
            text, r"Predicted speed +[\d.]+ tokens/s in decode\n +at most \d+ tokens/s in prefill"
        )

    def test_a_dense_model_larger_than_the_card_runs(self):
        model = self.folder / "dense.gguf"
        self.device, device = (), self.device
        self.output("quantize", KIMI.with_name("qwen3.5"), model, "--type", "q8_0")
        self.device = device
        logits, remarks = self.logits(*self.too_small(model), model=model)
        self.assertIn("the MLPs do not fit on the GPU", remarks)
        self.assertEqual(logits, self.logits(model=model)[0])

    def test_unified_memory_is_one_budget_that_counts_the_page_cache_as_free(self):
        self.environment["SLUICE_EMULATE_UNIFIED_MEMORY"] = "1"
        facts = self.inspect(KIMI, "--memory", "2G")  # of which a sanitizer takes 300 MB
        self.assertEqual((facts["placement"]["resident_bytes"], facts["swap_bytes"]), (0, 0))
        self.assertTrue(2**30 < facts["state_limit_bytes"] < 2**31, facts["state_limit_bytes"])


class EmulatedRanks(EmulatedCase):
    def test_each_rank_takes_a_card(self):
        alone = self.logits()[0]
        self.launcher = (*MPIRUN, "-np", 2, *NO_LEAK_CHECK)
        self.assertEqual(self.logits()[0], alone)
        self.launcher = (*MPIRUN, "-np", 4, *NO_LEAK_CHECK)
        done = self.call("bench", KIMI)
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("wants GPU 3, and sees 3", done.stderr.decode())


if __name__ == "__main__":
    unittest.main()
