"""The program with its weights on disk, and under mpirun. $SLUICE is its path."""

import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parent.parent / folder) for folder in ("cli", "server")]
from cli_test import KIMI, MODELS, PATIENCE, SLUICE, Case
from rig import Server
from vision_test import VISION, ask, user

# The tests within one process take every family. These have recurrent state, windows and looped layers.
FAMILIES = ["kimi", "inkling", "llama"]
ON_THIS_MACHINE = ["--mca", "btl", "self,vader"]
# Open MPI 5 does not start with loopback alone.
if "(Open MPI) 4." in subprocess.getoutput("mpirun --version"):
    ON_THIS_MACHINE += ["--mca", "oob_tcp_if_include", "lo"]
# With its files on a busy disk, mpirun answers the ranks' MPI_Finalize too late and reports a failure.
ON_THIS_MACHINE += ["--mca", "orte_tmpdir_base", "/dev/shm"]
MPIRUN = ["mpirun", "--oversubscribe", *ON_THIS_MACHINE]
os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
# Open MPI does not free all that it allocates.
NO_LEAK_CHECK = ["-x", "ASAN_OPTIONS=detect_leaks=0"]


def program(ranks):
    return [SLUICE] if ranks == 1 else [*MPIRUN, "-np", ranks, *NO_LEAK_CHECK, SLUICE]


def process_of(server, rank):
    if server.process.args[0] != "mpirun":
        return server.process.pid
    tasks = Path(f"/proc/{server.process.pid}/task")
    for child in " ".join(file.read_text() for file in tasks.glob("*/children")).split():
        if f"OMPI_COMM_WORLD_RANK={rank}" in Path(f"/proc/{child}/environ").read_text().split("\0"):
            return int(child)
    raise LookupError(f"rank {rank} is not running: {server.log()}")


def complete(server, prompt, status=200):
    body = {
        "prompt": prompt,
        "max_tokens": 12,
        "temperature": 0.3,
        "seed": 1,
        "logprobs": 1,
        "ignore_eos": True,
    }
    return server.call("/v1/completions", body, status)


def logprobs(reply):
    return reply["choices"][0]["logprobs"]["token_logprobs"]


class PlacedCase(Case):
    def run_to_end(self, *words):
        return subprocess.run(
            [*map(str, words)], input=b"", capture_output=True, env=self.environment, timeout=PATIENCE
        )

    def logits(self, model, ranks=1, *flags):
        files = ["--tokens", MODELS / "tokens.json", "--output", self.folder / "out.npy"]
        done = self.run_to_end(*program(ranks), "logits", model, "-t", 1, *files, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return (self.folder / "out.npy").read_bytes()

    def serve(self, model, ranks=1, *flags):
        cache = [] if "--cache-dir" in flags else ["--cache-size", 0]
        server = Server([*program(ranks), "serve", model, "--port", 0, "-t", 1, *cache, *flags], self.folder)
        self.addCleanup(server.process.wait, PATIENCE)
        self.addCleanup(server.process.terminate)
        return server

    def stop(self, server):
        os.kill(process_of(server, 0), signal.SIGTERM)
        self.assertEqual(server.process.wait(PATIENCE), 0, server.log())

    def check_state(self, family, ranks, *flags):
        """Batched, resumed, forked, restarted and speculated, each reply is that of a plain process."""
        chance = random.Random(0)

        def ids(count):
            return [chance.randrange(256) for _ in range(count)]

        model, stem = MODELS / family, ids(330)
        crowd = [ids(count) for count in (1, 3, 40, 65, 130, 300)]
        longer, forks = stem + ids(50), [stem[:200] + ids(70) for _ in range(2)]
        server = self.serve(model, 1, "--speculate", "off")
        plain = {
            tuple(prompt): logprobs(complete(server, prompt)) for prompt in (longer, stem, *forks, *crowd)
        }
        self.stop(server)

        def check(prompt, least_reused=0):
            reply = complete(server, prompt)
            self.assertEqual(logprobs(reply), plain[tuple(prompt)])
            self.assertGreaterEqual(reply["usage"]["prompt_tokens_details"]["cached_tokens"], least_reused)
            return reply["usage"]["completion_tokens_details"]

        cache = ("--cache-dir", self.folder / f"cache of {family} on {ranks}")
        server = self.serve(model, ranks, *flags, *cache)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(check, (stem, *crowd)))
        check(stem, 329)
        check(forks[0])
        check(forks[1], 192)
        self.stop(server)

        server = self.serve(model, ranks, *flags, *cache)
        check(longer, 329)
        self.stop(server)

        # It drafts for itself, so that only sampling refuses a draft.
        server = self.serve(model, ranks, *flags, "--speculate", model, "--draft-tokens", 3)
        with ThreadPoolExecutor(8) as pool:
            drafts = list(pool.map(check, crowd))
        for kind in ("accepted", "rejected"):
            self.assertGreater(sum(each[f"{kind}_prediction_tokens"] for each in drafts), 0, kind)
        self.stop(server)


class Streaming(PlacedCase):
    def test_logits(self):
        for family in FAMILIES:
            with self.subTest(family):
                self.assertEqual(
                    self.logits(MODELS / family, 1, "--resident", 0), self.logits(MODELS / family)
                )

    def test_state(self):
        for family in FAMILIES:
            with self.subTest(family):
                self.check_state(family, 1, "--resident", self.room_for_few_experts(MODELS / family))

    def placement(self, model, *flags):
        return json.loads(self.output("inspect", model, "--json", *flags))["placement"]

    def room_for_few_experts(self, model):
        """Or, for a dense model, for half of its weights."""
        whole = self.placement(model)["resident_bytes"]
        for room in range(0, whole, whole // 20):
            placement = self.placement(model, "--resident", room)
            if placement["cached_experts"] > 0 and placement["streamed_sublayers"] == 0:
                return room
        return whole // 2

    def test_inspect_predicts_what_bench_reads(self):
        predicted = self.placement(KIMI, "--resident", 0)
        measured = json.loads(self.output("bench", KIMI, "--resident", 0, "-p", 0, "-n", 50, "--json"))
        self.assertEqual(measured["placement"], predicted)
        self.assertAlmostEqual(
            measured["decode_disk_bytes_per_token"] / predicted["expected_disk_bytes_per_token"],
            1,
            delta=0.02,
        )
        self.assertIn("a token from disk", self.output("inspect", KIMI, "--resident", 0))

    def test_a_file_that_is_cut_fails_requests_and_not_the_server(self):
        model = self.copy_of_kimi()
        server = self.serve(model, 1, "--resident", 0)
        complete(server, [1, 2, 3])
        self.assertGreater(server.metrics()["weights_read_bytes_total"], 0)
        os.truncate(model / "model.safetensors", 1000)
        self.assertNotIn("safetensors", complete(server, [4, 5], 500)["error"]["message"])
        self.assertRegex(server.log(), "model.safetensors: .*(cut short|has changed)")
        self.stop(server)


class RankLogits(PlacedCase):
    def test_logits(self):
        for family in FAMILIES:
            expected = self.logits(MODELS / family)
            for ranks, split in ((2, "layers"), (3, "layers"), (2, "experts"), (3, "experts")):
                with self.subTest(family, ranks=ranks, split=split):
                    self.assertEqual(self.logits(MODELS / family, ranks, "--split", split), expected)

    def test_run_answers_once(self):
        words = ("run", KIMI, "-p", "Hi", "-n", 20, "--ignore-eos", "-t", 1)
        done = self.run_to_end(*program(2), *words, "--resident", 0)
        # mpirun gives its ranks a terminal, to which control characters are not sent.
        answer = re.sub(r"[\0-\x08\x0b-\x1f\x7f]", "", self.output(*words))
        self.assertEqual((done.returncode, done.stdout.decode()), (0, answer), done.stderr)

    def test_run_joins_piped_text_and_does_not_wait_for_a_silent_input(self):
        words = [*map(str, ("run", KIMI, "-n", 20, "--ignore-eos", "-t", 1, "-p", "Hi"))]
        command = [*map(str, program(2)), *words]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": self.environment}
        with subprocess.Popen(command, **streams) as silent:
            self.assertEqual(silent.wait(PATIENCE), 0)
        with subprocess.Popen(command, **streams) as piped:
            answer = piped.communicate(b"there", PATIENCE)[0]
        self.assertEqual(answer, self.run_to_end(*command[:-1], "Hi\n\nthere").stdout)

    def test_bench_counts_the_messages(self):
        done = self.run_to_end(*program(3), "bench", KIMI, "-t", 1, "-p", 0, "-n", 500, "-r", 1, "--json")
        report = json.loads(done.stdout)
        # A command to each worker, and the rows from each worker to the next rank.
        self.assertEqual((len(report["ranks"]), round(report["decode_messages_per_token"])), (3, 4))


def cores_of(cpus):
    return {
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in cpus
    }


@unittest.skipIf(len(cores_of(os.sched_getaffinity(0))) < 2, "mpirun binds only if each rank can have a core")
class RankCores(PlacedCase):
    def allowed_cpus(self, *flags):
        launcher = ["mpirun", *ON_THIS_MACHINE, *flags, "-np", 2, *NO_LEAK_CHECK]
        server = Server([*launcher, SLUICE, "serve", KIMI, "--port", 0, "--cache-size", 0], self.folder)
        self.addCleanup(server.process.wait, PATIENCE)
        self.addCleanup(server.process.terminate)
        cpus = [os.sched_getaffinity(process_of(server, rank)) for rank in range(2)]
        self.stop(server)
        return cpus

    def test_a_binding_that_nobody_asked_for_is_undone(self):
        for flags in ([], ["--map-by", "node"], ["--bind-to", "none"]):
            with self.subTest(flags):
                for cpus in self.allowed_cpus(*flags):
                    self.assertGreaterEqual(cpus, os.sched_getaffinity(0))

    def test_a_chosen_binding_stays(self):
        ranks = self.folder / "ranks"
        ranks.write_text("rank 0=localhost slot=1\nrank 1=localhost slot=0\n")
        for flags in (["--bind-to", "core"], ["--rankfile", ranks]):
            with self.subTest(flags):
                first, second = map(cores_of, self.allowed_cpus(*flags))
                self.assertEqual((len(first), len(second), len(first | second)), (1, 1, 2))


class StateByLayers(PlacedCase):
    SPLIT = "layers"

    def test_state(self):
        for family in FAMILIES:
            for ranks in (2, 3):
                with self.subTest(family, ranks=ranks):
                    self.check_state(family, ranks, "--split", self.SPLIT)


class StateByExperts(StateByLayers):
    SPLIT = "experts"


class RankImages(PlacedCase):
    def test_images_give_the_bits_of_one_process(self):
        chats = [user("Look at ", "small.png", "tall.jpg", " and tell"), user("large.webp", "What?")]

        def replies(ranks, *flags):
            server = self.serve(VISION / "qwen4", ranks, "--image-tokens", 96, *flags)
            with ThreadPoolExecutor(len(chats)) as pool:
                found = list(pool.map(lambda chat: ask(server, chat, steps=10)[1], chats))
            self.assertEqual(server.metrics()["encoded_images_total"], 3)
            self.stop(server)
            return found

        wanted = replies(1, "--speculate", "off")
        self.assertEqual(replies(3, "--chunk", 50, "--speculate", "mtp", "--draft-tokens", 2), wanted)
        self.assertEqual(replies(2, "--split", "experts"), wanted)


class RankAccidents(PlacedCase):
    def test_ranks_must_agree(self):
        def start(*second):
            # A shell chooses each rank's command, since the mpirun of Open MPI 5.0.7 crashes on two.
            own, other = (shlex.join(map(str, words)) for words in ([KIMI], second))
            choose = f'if [ $OMPI_COMM_WORLD_RANK = 0 ]; then exec "$@" {own}; else exec "$@" {other}; fi'
            command = ["sh", "-c", choose, "sh", SLUICE, "run", "-p", "Hi", "-n", 1]
            done = self.run_to_end(*MPIRUN, *NO_LEAK_CHECK, "-np", 2, *command)
            self.assertEqual((done.returncode != 0, done.stdout), (True, b""))
            return done.stderr.decode()

        self.assertIn("rank 1 holds a different model", start(MODELS / "kimi-mlx"))
        self.assertIn("rank 1 would compute other bits", start(KIMI, "--precision", "exact"))
        self.assertRegex(start(self.folder / "absent.gguf"), "rank 1: .*absent.gguf")

    def test_a_command_that_divides_nothing_ends_cleanly(self):
        done = self.run_to_end(*program(2), "inspect", KIMI)
        self.assertEqual((done.returncode, done.stdout.count(b"Kimi Linear")), (0, 2), done.stderr)

    def test_a_killed_rank_ends_the_job(self):
        server = self.serve(KIMI, 3)
        os.kill(process_of(server, 2), signal.SIGKILL)
        self.assertNotEqual(server.process.wait(PATIENCE), 0)
        self.assertIn("rank 2", server.log())

    def test_a_silent_rank_ends_the_job(self):
        for split in ("layers", "experts"):
            server = self.serve(KIMI, 2, "--rank-timeout", 3, "--split", split)
            complete(server, [1, 2, 3])
            os.kill(process_of(server, 1), signal.SIGSTOP)
            with self.assertRaises(ConnectionError):
                complete(server, list(range(100)))
            self.assertNotEqual(server.process.wait(PATIENCE), 0)
            self.assertIn("rank 1 is lost", server.log())


if __name__ == "__main__":
    unittest.main()
