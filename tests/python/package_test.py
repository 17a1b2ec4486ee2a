"""The Python package on the built library, which $SLUICE_LIBRARY names.

Expected replies come from the server, and expected vectors and scores from sentence-transformers.
"""

import asyncio
import copy
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import tomllib
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import sluice

sys.path.append(str(Path(__file__).resolve().parent.parent / "server"))
from rig import CHAT, HELLO, PATIENCE, SLUICE, ServerCase, wait_for

from formats import FUNCTION_TAGS, HERMES, MODELS

SOURCES = Path(__file__).resolve().parents[2]
POOLED = MODELS / "pooled"
EXPECTED = json.loads((POOLED / "expected.json").read_text())

# In a context of this size, a reply that ignores stop tokens would outlast the tests' patience.
LONG_CONTEXT = 1 << 20
ENDLESS = {"extra": {"ignore_eos": True}}
# A random model may start to reason, and never come to its answer.
DIRECT = {"reasoning_effort": "none"}
SAMPLED = {"temperature": 1, "max_tokens": 16}
# The engine runs this many replies at once.
BATCH = 8

ARGUMENTS = {"path": 'é😀 "a"', "mode": 420}
ONLY_ARGUMENTS = {
    "type": "object",
    "properties": {key: {"const": value} for key, value in ARGUMENTS.items()},
    "required": list(ARGUMENTS),
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "write", "parameters": ONLY_ARGUMENTS, "strict": True}}]
ONE_CALL = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False, **DIRECT}


def threads_named(name):
    return sum(thread.name == name for thread in threading.enumerate())


def await_submitted(count):
    """A request has a reader from when the engine has taken it until it ends."""
    wait_for(lambda: threads_named("sluice request reader") == count)


def await_released():
    """A request's thread ends only once the engine has released the request."""
    wait_for(lambda: threads_named("sluice request") == 0)


def read_all(stream):
    return list(stream), stream.reply


class Case(ServerCase):
    def load(self, folder, **options):
        return self.enterContext(sluice.Model(folder, threads=1, **options))

    def tiny(self, context=4096):
        return self.load(self.new_folder(context=context) / "tiny")

    def model_and_server(self, wire_format=HERMES):
        folder = self.new_folder(wire_format)
        return self.load(folder / "tiny"), self.serve(folder=folder)

    def assert_usable(self, model):
        await_released()
        reply = model.chat("Hello", schema={"const": [1, "é"]}, **DIRECT)
        self.assertEqual(reply.json(), [1, "é"])

    def assert_close(self, found, expected):
        self.assertEqual(len(found), len(expected))
        self.assertLess(max(abs(a - b) for a, b in zip(found, expected, strict=True)), 1e-4)

    def output(self, *command, **options):
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout


def served_text(server, seed):
    body = {"messages": HELLO, "seed": seed, **SAMPLED}
    return server.call(CHAT, body)["choices"][0]["message"]["content"]


class Chat(Case):
    def test_replies_and_streams_are_the_servers(self):
        model, server = self.model_and_server()
        sampling = {"temperature": 1.5, "top_k": 50, "top_p": 0.9, "min_p": 0.001, "seed": 2**63 + 5}
        penalties = {"repetition_penalty": 1.2, "presence_penalty": 0.5, "frequency_penalty": 0.25}
        for fields in (
            {"temperature": 0},
            sampling | penalties,
            {"seed": 3, "temperature": 1, "stop": list("abcdefghijklm")},
        ):
            with self.subTest(fields):
                fields = {**fields, "max_tokens": 40, "logprobs": True, "top_logprobs": 2}
                expected = server.call(CHAT, {"messages": HELLO, **fields})
                (choice,) = expected["choices"]
                deltas, streamed = read_all(model.stream(HELLO, **fields))
                self.assertEqual("".join(delta.text for delta in deltas), choice["message"]["content"])
                for reply in (streamed, model.chat("Hello", **fields)):
                    self.assertEqual(reply.message, choice["message"])
                    self.assertEqual(reply.finish_reason, choice["finish_reason"])
                    self.assertEqual(list(reply.logprobs), choice["logprobs"]["content"])
                    self.assertEqual(reply.usage.prompt_tokens, expected["usage"]["prompt_tokens"])
                    self.assertEqual(reply.usage.completion_tokens, expected["usage"]["completion_tokens"])
                self.assertEqual(reply.usage.cached_tokens, reply.usage.prompt_tokens - 1)

    def test_reasoning_is_apart_from_the_text(self):
        model, server = self.model_and_server(FUNCTION_TAGS)
        fields = {"seed": 1, "grammar": 'root ::= "Yes."'}
        budget = {"thinking_budget_tokens": 6}
        expected = server.call(CHAT, {"messages": HELLO, **fields, **budget})
        message = expected["choices"][0]["message"]
        deltas, streamed = read_all(model.stream(HELLO, **fields, extra=budget))
        self.assertEqual("".join(delta.reasoning for delta in deltas), message["reasoning_content"])
        for reply in (streamed, model.chat(HELLO, **fields, extra=budget)):
            self.assertEqual((reply.text, reply.message), ("Yes.", message))
            counts = expected["usage"]["completion_tokens_details"]
            self.assertEqual(reply.usage.reasoning_tokens, counts["reasoning_tokens"])
        self.assertEqual(model.chat(HELLO, **fields, reasoning_effort="none").reasoning, "")

    def test_a_call_is_read_and_answered(self):
        model, server = self.model_and_server()
        deltas, streamed = read_all(model.stream(HELLO, **ONE_CALL))
        pieces = [piece for delta in deltas for piece in delta.tool_calls]
        self.assertEqual(json.loads("".join(piece.arguments_json for piece in pieces)), ARGUMENTS)
        self.assertEqual(
            {(piece.index, piece.id, piece.name) for piece in pieces},
            {(0, streamed.tool_calls[0].id, "write")},
        )
        function = {"name": "write", "arguments": "".join(piece.arguments_json for piece in pieces)}
        history = [
            *HELLO,
            {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": "a", "content": "Done."},
        ]
        fields = {"tools": TOOLS, "tool_choice": "none", "seed": 1, "max_tokens": 16}
        expected = server.call(CHAT, {"messages": history, **fields})
        for reply in (streamed, model.chat(HELLO, **ONE_CALL)):
            (call,) = reply.tool_calls
            self.assertEqual((call.name, call.arguments), ("write", ARGUMENTS))
            self.assertEqual(reply.finish_reason, "tool_calls")
            answer = model.chat([*HELLO, reply.message, call.result("Done.")], **fields)
            self.assertEqual(answer.text, expected["choices"][0]["message"]["content"])
            self.assertEqual(answer.usage.prompt_tokens, expected["usage"]["prompt_tokens"])

    def test_several_calls_stay_apart(self):
        model, server = self.model_and_server()
        fields = {"tools": TOOLS, "tool_choice": "required", "max_tokens": 250, **DIRECT}
        expected = server.call(CHAT, {"messages": HELLO, **fields, "logit_bias": {"257": -100}})
        count = len(expected["choices"][0]["message"]["tool_calls"])
        self.assertGreater(count, 1)
        fields["extra"] = {"logit_bias": {257: -100}}
        for reply in (model.chat(HELLO, **fields), read_all(model.stream(HELLO, **fields))[1]):
            self.assertEqual([call.arguments for call in reply.tool_calls], [ARGUMENTS] * count)
            self.assertEqual(len({call.id for call in reply.tool_calls}), count)

    def test_a_call_that_is_cut_off_is_left_out(self):
        model = self.tiny()
        limit = model.chat(HELLO, **ONE_CALL).usage.completion_tokens - 10
        deltas, reply = read_all(model.stream(HELLO, **ONE_CALL, max_tokens=limit))
        self.assertEqual(deltas[-1].tool_calls[0].name, "write")
        self.assertEqual((reply.finish_reason, reply.tool_calls), ("length", ()))

    def test_a_schema_is_obeyed_or_refused(self):
        model = self.tiny()
        self.assertEqual(
            model.chat("Hello", schema=MappingProxyType(ONLY_ARGUMENTS), **DIRECT).json(), ARGUMENTS
        )
        cut = model.chat("Hello", schema={"const": 12345}, max_tokens=3, **DIRECT)
        self.assertEqual(cut.text, "123")
        self.assertRaisesRegex(sluice.Error, "cut off", cut.json)
        self.assertRaisesRegex(
            sluice.Error, "not JSON", model.chat("Hello", grammar='root ::= "a"', **DIRECT).json
        )
        with self.assertRaisesRegex(sluice.Error, "uniqueItems"):
            model.chat("Hello", schema={"type": "array", "uniqueItems": True})

    def test_bad_requests_are_refused_by_name(self):
        model = self.tiny()
        for kind, words, options in (
            (TypeError, "temprature", {"temprature": 0}),
            (TypeError, "bytes", {"stop": b"a"}),
            (ValueError, "float", {"temperature": float("nan")}),
            (ValueError, "surrogate", {"stop": "\ud800"}),
            (ValueError, "'n'", {"extra": {"n": 2}}),
            (ValueError, "'stream'", {"extra": {"stream": True}}),
            (ValueError, "'seed'", {"seed": 1, "extra": {"seed": 2}}),
            (ValueError, "custom", {"tools": [{"type": "custom", "custom": {"name": "a"}}]}),
            (sluice.Error, "top_p", {"top_p": 2}),
            (sluice.Error, "mirostat", {"extra": {"mirostat": 2}}),
        ):
            with self.subTest(options):
                self.assertRaisesRegex(kind, words, model.chat, "Hello", **options)
                with self.assertRaisesRegex(kind, words):
                    list(model.stream("Hello", **options))
        self.assertRaisesRegex(sluice.Error, "context holds 4096", model.chat, "a" * 5000)
        self.assertRaisesRegex(sluice.Error, "not an embedding model", model.embed, "a")
        self.assertRaisesRegex(sluice.Error, "not a reranker", model.rerank, "a", ["b"])
        with self.assertLogs("sluice", "WARNING") as logs:
            model.chat("Hello", max_tokens=1, extra={"colour": "red"})
        self.assertIn("colour", logs.output[0])

    def test_threads_share_a_model(self):
        model, server = self.model_and_server()

        def text(seed):
            if seed % 2:
                return model.chat(HELLO, seed=seed, **SAMPLED).text
            return "".join(delta.text for delta in model.stream(HELLO, seed=seed, **SAMPLED))

        seeds = range(2 * BATCH)
        with ThreadPoolExecutor(len(seeds)) as pool:
            texts = list(pool.map(text, seeds))
        self.assertEqual(texts, [served_text(server, seed) for seed in seeds])
        self.assertGreater(len(set(texts)), BATCH)

    def test_the_example(self):
        model = self.new_folder() / "tiny"
        text = self.output(sys.executable, "-B", SOURCES / "examples/python/tour.py", model)
        self.assertRegex(
            text, r"\nJSON: \{'city': '(Paris|Rome)'\}\nCall: weather \{'city': '(Paris|Rome)'\}\n"
        )
        self.assertIn("\nWhat is fog? ", text)


class Pooling(Case):
    def test_embeddings(self):
        model = self.load(POOLED / "last", exact=True)
        texts, expected = EXPECTED["texts"], EXPECTED["models"]["last"]
        for vectors in (model.embed(texts), asyncio.run(model.aembed(tuple(texts)))):
            for found, wanted in zip(vectors, expected["embeddings"], strict=True):
                self.assert_close(found, wanted)
        self.assert_close(model.embed(texts[0]), expected["embeddings"][0])
        self.assert_close(model.embed(texts[0], dimensions=12), expected["shortened"])
        self.assert_close(asyncio.run(model.aembed(texts[0], dimensions=12)), expected["shortened"])
        self.assertRaisesRegex(sluice.Error, "empty", model.embed, [])
        self.assertRaisesRegex(sluice.Error, "dimensions", model.embed, "a", dimensions=0)
        self.assertRaisesRegex(sluice.Error, "cannot generate", model.chat, "a")

    def test_the_pooling_can_be_chosen(self):
        bare = shutil.copytree(POOLED / "mean", self.new_folder() / "bare")
        (bare / "modules.json").unlink()
        vector = self.load(bare, exact=True, pooling="mean").embed(EXPECTED["texts"][0])
        self.assert_close(vector, EXPECTED["models"]["mean"]["embeddings"][0])

    def test_rankings(self):
        model = self.load(POOLED / "causal", exact=True)
        inputs = EXPECTED["query"], EXPECTED["documents"]
        options = {"top_n": 2, "instruction": EXPECTED["instruction"]}
        for ranking, key, count in (
            (model.rerank(*inputs), "scores", 5),
            (model.rerank(*inputs, **options), "instructed", 2),
            (asyncio.run(model.arerank(*inputs, **options)), "instructed", 2),
        ):
            best = sorted(enumerate(EXPECTED["models"]["causal"][key]), key=lambda each: -each[1])[:count]
            self.assertEqual([each.index for each in ranking], [index for index, _ in best])
            self.assert_close([each.score for each in ranking], [score for _, score in best])


class Loading(Case):
    def test_options_reach_the_engine(self):
        folder = self.new_folder(context=777)
        (folder / "short.jinja").write_text("abc")
        reports = []
        model = self.load(
            folder / "tiny",
            chat_template=folder / "short.jinja",
            on_progress=lambda done, total: reports.append((done, total, threading.current_thread())),
        )
        self.assertEqual(model.context_length, 777)
        self.assertEqual(model.chat("Hello", max_tokens=1).usage.prompt_tokens, 3)
        done, total, thread = reports[-1]
        self.assertGreater(total, 0)
        self.assertEqual((done, thread), (total, threading.current_thread()))

    def test_bad_options_are_refused_by_name(self):
        for kind, words, options in (
            (TypeError, "thread'", {"thread": 1}),
            (TypeError, "memory", {"memory": "2G"}),
            (TypeError, "exact", {"exact": "no"}),
            (ValueError, "threads", {"threads": -1}),
            (ValueError, "memory", {"memory": 2**64}),
            (ValueError, "NUL", {"quantize": "Q8_0\0"}),
            (sluice.Error, "threads", {"threads": 10**6}),
            (sluice.Error, "memory", {"memory": 1}),
            (sluice.Error, "Q9", {"quantize": "Q9"}),
            (sluice.Error, "pooling", {"pooling": "first"}),
        ):
            with self.subTest(options):
                self.assertRaisesRegex(kind, words, sluice.Model, MODELS / "kimi", **options)
        self.assertRaisesRegex(sluice.Error, "absent", sluice.Model, MODELS / "absent")

    def test_an_interrupted_load_leaves_nothing(self):
        def interrupt(done, total):
            raise KeyboardInterrupt

        self.assertRaises(KeyboardInterrupt, sluice.Model, MODELS / "kimi", on_progress=interrupt)
        wait_for(lambda: threads_named("sluice model") == 0)

    def test_a_model_lives_as_long_as_its_stream(self):
        stream = sluice.Model(MODELS / "kimi", threads=1).stream("Hello", schema={"const": "whole"}, **DIRECT)
        self.assertEqual(read_all(stream)[1].json(), "whole")
        del stream
        wait_for(lambda: threads_named("sluice model") == 0)

    def test_a_model_stays_in_its_process(self):
        self.assertRaisesRegex(TypeError, "copied", copy.copy, self.tiny())
        script = """if True:
            import os, sys, sluice
            model = sluice.Model(sys.argv[1], threads=1)
            if os.fork() == 0:
                try:
                    model.chat("Hello")
                except sluice.Error as error:
                    print(error, flush=True)
                model.close()
                os._exit(0)
            print(os.wait()[1], model.chat("Hello", schema={"const": 7}, reasoning_effort="none").text)
        """
        self.assertRegex(
            self.output(sys.executable, "-Bc", script, MODELS / "kimi"), "before a fork.*\n0 7\n"
        )


class Cancelling(Case):
    def setUp(self):
        # A shell ignores SIGINT in a job that it starts in the background.
        self.addCleanup(
            signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        self.model = self.tiny(LONG_CONTEXT)

    def assert_interrupted(self, wait):
        def interrupt():
            await_submitted(1)
            os.kill(os.getpid(), signal.SIGINT)

        await_released()
        with self.assertRaises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            wait()

    def test_ctrl_c_cancels_each_kind_of_wait(self):
        async def read_stream():
            async for _ in self.model.astream("Hello", **ENDLESS):
                pass

        for name, wait in {
            "chat": lambda: self.model.chat("Hello", **ENDLESS),
            "prefill": lambda: self.model.chat("a" * (LONG_CONTEXT - 100)),
            "stream": lambda: list(self.model.stream("Hello", **ENDLESS)),
            "achat": lambda: asyncio.run(self.model.achat("Hello", **ENDLESS)),
            "astream": lambda: asyncio.run(read_stream()),
        }.items():
            with self.subTest(name):
                self.assert_interrupted(wait)
                self.assert_usable(self.model)

    def test_ctrl_c_cancels_embeddings(self):
        model = self.load(self.new_folder(context=LONG_CONTEXT) / "tiny", pooling="mean")
        self.assert_interrupted(lambda: model.embed("a" * (LONG_CONTEXT - 100)))
        await_released()
        self.assertAlmostEqual(sum(value**2 for value in model.embed("a")), 1, places=5)

    def test_dropped_streams_give_up_their_places(self):
        streams = [self.model.stream("Hello", **ENDLESS) for _ in range(BATCH + 2)]
        await_submitted(len(streams))
        streams.clear()
        self.assert_usable(self.model)

    def test_leaving_a_loop_or_a_block_cancels(self):
        stream = self.model.stream("Hello", **ENDLESS)
        for _ in stream:
            break
        self.assert_usable(self.model)
        self.assertRaisesRegex(sluice.Error, "only once", list, stream)
        self.assertRaisesRegex(sluice.Error, "its end", lambda: stream.reply)

        with self.model.stream("Hello", **ENDLESS) as stream:
            deltas = iter(stream)
            next(deltas)
        self.assert_usable(self.model)
        self.assertRaisesRegex(sluice.Cancelled, "stream was closed", next, deltas)

    def test_closing_a_model_ends_its_requests(self):
        with ThreadPoolExecutor(BATCH + 2) as pool:
            waits = [pool.submit(self.model.chat, "Hello", **ENDLESS) for _ in range(BATCH + 1)]
            waits.append(pool.submit(list, self.model.stream("Hello", **ENDLESS)))
            await_submitted(len(waits))
            self.model.close()
        for wait in waits:
            self.assertRaisesRegex(sluice.Cancelled, "model was closed", wait.result)
        self.assertRaisesRegex(sluice.Error, "is closed", self.model.chat, "Hello")
        self.assertRaisesRegex(sluice.Error, "is closed", self.model.stream, "Hello")

    def test_closing_a_model_races_with_new_requests(self):
        for _ in range(10):
            with sluice.Model(MODELS / "kimi", threads=1) as model:
                streams = [model.stream("Hello", **ENDLESS) for _ in range(4)]
            for stream in streams:
                self.assertRaises(sluice.Cancelled, list, stream)

    def test_a_program_may_exit_with_requests_in_flight(self):
        script = """if True:
            import sys, sluice
            deltas = iter(sluice.Model(sys.argv[1], threads=1).stream("Hello", extra={"ignore_eos": True}))
            next(deltas)
        """
        command = [sys.executable, "-Bc", script, self.new_folder(context=LONG_CONTEXT) / "tiny"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual((done.returncode, done.stderr), (0, ""))


class Tasks(Case, unittest.IsolatedAsyncioTestCase):
    async def aload(self, folder):
        return await self.enterAsyncContext(await sluice.Model.aload(folder / "tiny", threads=1))

    async def test_tasks_share_a_model(self):
        folder = self.new_folder()
        model, server = await self.aload(folder), self.serve(folder=folder)

        async def text(seed):
            if seed % 2:
                return (await model.achat(HELLO, seed=seed, **SAMPLED)).text
            async with model.astream(HELLO, seed=seed, **SAMPLED) as stream:
                joined = "".join([delta.text async for delta in stream])
            self.assertEqual(stream.reply.text, joined)
            return joined

        # These are more than asyncio's own pool has threads.
        seeds = range(5 * BATCH)
        self.assertEqual(
            await asyncio.gather(*map(text, seeds)), [served_text(server, seed) for seed in seeds]
        )
        with self.assertRaisesRegex(sluice.Error, "top_p"):
            await model.achat("Hello", top_p=2)

    async def test_cancelling_a_task_cancels_only_its_request(self):
        model = await self.aload(self.new_folder(context=LONG_CONTEXT))

        async def read(stream):
            async for _ in stream:
                pass

        stream = model.astream("Hello", **ENDLESS)
        tasks = [asyncio.create_task(each) for each in (model.achat("Hello", **ENDLESS), read(stream))]
        await asyncio.to_thread(await_submitted, 2)
        self.assertEqual((await model.achat("Hello", schema={"const": 7}, **DIRECT)).json(), 7)
        for left in (1, 0):
            self.assertFalse(tasks[left].done())
            tasks[left].cancel()
            with self.assertRaises(asyncio.CancelledError):
                await tasks[left]
            await asyncio.to_thread(await_submitted, left)
        self.assert_usable(model)

    async def test_leaving_a_loop_cancels(self):
        model = await self.aload(self.new_folder(context=LONG_CONTEXT))
        stream = model.astream("Hello", **ENDLESS)
        async for _ in stream:
            break
        await asyncio.to_thread(self.assert_usable, model)

    async def test_closing_a_model_ends_its_requests(self):
        model = await self.aload(self.new_folder(context=LONG_CONTEXT))
        task = asyncio.create_task(model.achat("Hello", **ENDLESS))
        await asyncio.to_thread(await_submitted, 1)
        await model.aclose()
        with self.assertRaisesRegex(sluice.Cancelled, "model was closed"):
            await task

    async def test_a_cancelled_load_leaves_nothing(self):
        task = asyncio.create_task(sluice.Model.aload(MODELS / "kimi", on_progress=lambda *_: task.cancel()))
        with self.assertRaises(asyncio.CancelledError):
            await task
        wait_for(lambda: threads_named("sluice model") == 0)


class Wheel(Case):
    def test_what_a_wheel_takes_works_on_its_own(self):
        """This lays out the files as scikit-build-core does, from the settings in pyproject.toml."""
        tools = tomllib.loads((SOURCES / "pyproject.toml").read_text())["tool"]
        folder = self.new_folder()
        site = folder / "site"
        (component,) = tools["scikit-build"]["install"]["components"]
        self.output("cmake", "--install", SLUICE.parent, "--component", component, "--prefix", site)
        installed = {str(path.relative_to(site)) for path in site.rglob("*") if path.is_file()}
        self.assertEqual(
            {name for name in installed if not name.startswith("sluice/licenses/")},
            {"bin/sluice", "sluice/libsluice.so"},
        )
        self.assertFalse((site / "sluice/libsluice.so").is_symlink())
        (package,) = tools["scikit-build"]["wheel"]["packages"]
        shutil.copytree(SOURCES / package, site / "sluice", dirs_exist_ok=True)
        self.assertTrue((site / "sluice/py.typed").exists())

        (metadata,) = tools["dynamic-metadata"]
        version = re.search(metadata["regex"], (SOURCES / metadata["input"]).read_text())["value"]
        self.assertEqual(self.output(site / "bin/sluice", "--version"), f"sluice {version}\n")
        script = """if True:
            import sluice
            reply = sluice.Model("tiny").chat("Hello", schema={"const": 7}, reasoning_effort="none")
            print(sluice.__version__, reply.text)
        """
        environment = {**os.environ, "PYTHONPATH": str(site), "SLUICE_LIBRARY": ""}
        self.assertEqual(
            self.output(sys.executable, "-BSc", script, cwd=folder, env=environment), f"{version} 7\n"
        )


if __name__ == "__main__":
    unittest.main()
