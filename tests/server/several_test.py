"""Several models behind one port."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
import unittest
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from rig import CHAT, HELLO, PATIENCE, SCRIPTED, SLUICE, SMALL, Server, ServerCase, events_of, wait_for

from formats import FUNCTION_TAGS, HERMES, KIMI_SECTIONS

GREEDY = {"messages": HELLO, "temperature": 0, "max_tokens": 8}
LONG = [{"role": "user", "content": "a long story " * 100}]
ENDLESS = {"messages": HELLO, "max_tokens": 3000, "ignore_eos": True, "stream": True}


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    stat = Path(f"/proc/{pid}/stat")
    return not stat.exists() or ") Z " not in stat.read_text()


class SeveralCase(ServerCase):
    def setUp(self):
        self.folder = self.new_folder()
        for name, wire_format in ("a", HERMES), ("b", KIMI_SECTIONS), ("c", FUNCTION_TAGS):
            wire_format.write_model(self.folder / name, 4096)
        homes = {"XDG_CONFIG_HOME": str(self.folder / "config"), "HF_HUB_CACHE": str(self.folder / "hub")}
        patch = mock.patch.dict(os.environ, homes)
        patch.start()
        self.addCleanup(patch.stop)

    def several(self, names, *flags, common=SMALL):
        models = [self.folder / name for name in names]
        return self.started([SCRIPTED, self.folder, "serve", *models, *common, *flags], self.folder)

    def refusal(self, *words):
        command = [*map(str, (SLUICE, "serve", *words, *SMALL))]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual(done.returncode, 1, done.stderr)
        return done.stderr

    def memory_for(self, count):
        """Returns flags with which exactly this many of the models fit."""
        self.configure({name: {"model": f"../../{name}", "memory": "1G"} for name in "abc"})
        return "--memory", f"{count}.8G"

    def configure(self, models, **more):
        file = self.folder / "config/sluice/models.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"version": 1, "models": models, **more}))
        return file

    @staticmethod
    def loaded(server):
        return {model["name"].removesuffix(":latest") for model in server.call("/api/ps")["models"]}

    @staticmethod
    def pid_of(server, name):
        return int(re.findall(rf"Process (\d+) loaded .* tokens: {name} on", server.log())[-1])


class Routing(SeveralCase):
    def test_each_model_answers_as_it_does_alone_and_loads_on_first_use(self):
        expected = {}
        for name in "ab":
            alone = self.several(name)
            expected[name] = alone.call(CHAT, GREEDY)["choices"]
            alone.stop()
        self.assertNotEqual(expected["a"], expected["b"])
        server = self.several("ab")
        self.assertEqual([model["id"] for model in server.call("/v1/models")["data"]], ["a", "b"])
        promised = server.call("/v1/models/a")["max_model_len"]
        self.assertEqual(self.loaded(server), set())
        for name, loaded in ("a", {"a"}), ("b", {"a", "b"}):
            reply = server.call(CHAT, {**GREEDY, "model": name})
            self.assertEqual((reply["model"], reply["choices"]), (name, expected[name]))
            self.assertEqual(self.loaded(server), loaded)
        self.assertEqual(server.call("/v1/models/a")["max_model_len"], promised)
        self.assertEqual(server.call("/health"), {"status": "ok"})

    def test_an_unknown_name_lists_the_models_and_opens_nothing(self):
        server = self.several("ab")
        for name in str(self.folder / "c"), "c", "owner/repo":
            error = server.call(CHAT, {**GREEDY, "model": name}, 404)["error"]
            self.assertEqual(error["message"], f"there is no model '{name}'; this server has 'a', 'b'")
        self.assertIn("'model' is missing", server.call(CHAT, GREEDY, 404)["error"]["message"])
        self.assertIn("'a', 'b'", server.call("/api/show", {"model": "c"}, 404)["error"])
        self.assertEqual(self.loaded(server), set())

    def test_a_default_answers_to_any_name(self):
        server = self.several("ab", "--default", "b")
        for asked, answered in ("gpt", "b"), (None, "b"), ("a", "a"), ("a:latest", "a"):
            self.assertEqual(server.call(CHAT, {**GREEDY, "model": asked})["model"], answered)
        server.call("/v1/models/gpt", status=404)
        server.call("/api/chat", {"model": "gpt", "keep_alive": 0}, 404)

    def test_streams_and_errors_pass_through(self):
        server = self.several("ab")
        server.script("Good day.")
        events = server.stream("/v1/messages", {**GREEDY, "model": "a", "max_tokens": 99})
        self.assertEqual("".join(e.get("delta", {}).get("text", "") for e in events), "Good day.")
        too_long = {"model": "a", "messages": [{"role": "user", "content": "x" * 5000}]}
        self.assertEqual(server.call(CHAT, too_long, 400)["error"]["code"], "context_length_exceeded")
        self.assertIn("the body", server.call(CHAT, b"{", 400)["error"]["message"])
        wait_for(lambda: re.search(r"/v1/messages 200 \S+ model=a load=\S+ prompt=", server.log()))

    def test_a_client_that_leaves_cancels_its_request(self):
        server = self.several("ab")
        server.hold()
        connection = server.send(CHAT, {**ENDLESS, "model": "a", "messages": LONG})
        connection.getresponse().close()
        connection.close()
        wait_for(lambda: " 499 " in server.log())
        server.release()
        wait_for(lambda: server.metrics()['requests_running{model="a"}'] == 0)
        self.assertLess(server.metrics()['generated_tokens_total{model="a"}'], 2000)

    def test_keys_keep_their_own_caches_and_stored_responses(self):
        server = self.several("ab", "--api-key", "one", "--api-key", "two")

        def ask(key, status=200, **fields):
            body = {"model": "a", "input": LONG, "max_output_tokens": 1, **fields}
            return server.call("/v1/responses", body, status, headers={"x-api-key": key})

        ask("none", 401)
        replies = [ask(key) for key in ("one", "two", "one")]
        cached = [reply["usage"]["input_tokens_details"]["cached_tokens"] > 0 for reply in replies]
        self.assertEqual(cached, [False, False, True])
        ask("two", 400, previous_response_id=replies[0]["id"])
        ask("one", model="b", input="And then?", previous_response_id=replies[0]["id"])
        self.assertRegex(server.prompt(), r"(?s)a long story.*And then\?")

    def test_metrics_name_their_model_under_one_heading(self):
        server = self.several("abc")
        for name in "ab":
            server.call(CHAT, {**GREEDY, "model": name, "ignore_eos": True})
        text = server.fetch("/metrics")[1].decode()
        headings = re.findall(r"# TYPE (\S+)", text)
        self.assertEqual(len(headings), len(set(headings)))
        metrics = server.metrics()
        self.assertEqual([metrics[f'model_loaded{{model="{name}"}}'] for name in "abc"], [1, 1, 0])
        self.assertEqual(metrics['first_token_seconds_bucket{model="b",le="+Inf"}'], 1)


class Swapping(SeveralCase):
    def test_the_model_that_has_been_idle_longest_makes_room(self):
        server = self.several("abc", *self.memory_for(2))
        for name, loaded in ("a", "a"), ("b", "ab"), ("a", "ab"), ("c", "ac"), ("b", "bc"):
            server.call(CHAT, {**GREEDY, "model": name})
            self.assertEqual(self.loaded(server), set(loaded))
        wait_for(lambda: not is_running(self.pid_of(server, "a")))

    def test_a_conversation_comes_back_from_the_disk(self):
        flags = "--port", 0, "--threads", 1, "--cache-dir", self.folder / "cache"
        server = self.several("ab", *self.memory_for(1), common=flags)
        body = {**GREEDY, "model": "a", "messages": LONG}
        first = server.call(CHAT, body)
        server.call(CHAT, {**GREEDY, "model": "b"})
        again = server.call(CHAT, body)
        self.assertEqual((again["choices"], again["timings"]["cache_tier"]), (first["choices"], "disk"))
        self.assertGreater(again["usage"]["prompt_tokens_details"]["cached_tokens"], 1300)

    def test_a_busy_model_finishes_first_and_cannot_starve_another(self):
        server = self.several("ab", *self.memory_for(1))
        server.hold()
        busy = server.send(CHAT, {**GREEDY, "model": "a", "messages": LONG, "stream": True})
        running = busy.getresponse()
        waiting = server.send(CHAT, {**GREEDY, "model": "b"})
        self.addCleanup(busy.close)
        self.addCleanup(waiting.close)

        def is_draining():
            probe = server.send("/tokenize", {"model": "a", "content": "x"})
            self.addCleanup(probe.close)
            probe.sock.settimeout(1)
            try:
                probe.getresponse().read()
            except OSError:
                return True
            return probe.close()

        wait_for(is_draining)
        self.assertEqual(self.loaded(server), {"a"})
        server.release()
        self.assertEqual(list(events_of(running))[-1], "[DONE]")
        self.assertEqual(waiting.getresponse().status, 200)

    def test_two_busy_models_cannot_starve_a_third(self):
        server = self.several("abc", *self.memory_for(2))
        body = {**GREEDY, "max_tokens": 40, "ignore_eos": True}
        answered, is_done = [], threading.Event()

        def keep_busy(name):
            while not is_done.is_set():
                answered.append(server.call(CHAT, {**body, "model": name})["model"])

        with ThreadPoolExecutor(8) as pool:
            clients = [pool.submit(keep_busy, name) for name in "ab" * 4]
            try:
                wait_for(lambda: len(answered) > 16 and len(set(answered)) == 2)
                before = len(answered)
                server.call(CHAT, {**GREEDY, "model": "c"})
                meanwhile = answered[before:]
            finally:
                is_done.set()
            for client in clients:
                client.result()
        self.assertLess(min(map(meanwhile.count, "ab")), 30)

    def test_a_model_that_is_slow_to_unload_holds_up_only_its_own_queue(self):
        server = self.several("ab", "--max-queue", 1)
        server.call(CHAT, {**GREEDY, "model": "a"})
        # The model is in use until the request is logged, which is after the client has the reply.
        wait_for(lambda: re.search(r" 200 \S+ model=a ", server.log()))
        worker = self.pid_of(server, "a")
        os.kill(worker, signal.SIGSTOP)
        try:
            server.call("/api/chat", {"model": "a", "keep_alive": 0})
            wait_for(lambda: not self.loaded(server))
            waiting = [server.send(CHAT, {**GREEDY, "model": "a"}) for _ in range(2)]
            wait_for(lambda: re.search(r" 503 \S+ model=a ", server.log()))
            server.call(CHAT, {**GREEDY, "model": "b"})
        finally:
            os.kill(worker, signal.SIGCONT)
        self.assertEqual(sorted(each.getresponse().status for each in waiting), [200, 503])
        for each in waiting:
            each.close()

    def test_concurrent_requests_for_three_models_in_room_for_two(self):
        server = self.several("abc", *self.memory_for(2))

        def ask(name):
            reply = server.call(CHAT, {**GREEDY, "model": name})
            self.assertLessEqual(len(self.loaded(server)), 2)
            return reply["model"], reply["choices"][0]["message"]

        expected = {name: ask(name) for name in "abc"}
        names = "abcbcacab" * 4
        with ThreadPoolExecutor(9) as pool:
            self.assertEqual(list(pool.map(ask, names)), [expected[name] for name in names])

    def test_an_idle_model_is_unloaded(self):
        server = self.several("a", "--keep-alive", "200ms")
        server.call(CHAT, GREEDY)
        wait_for(lambda: "Unloaded a." in server.log())
        self.assertEqual(self.loaded(server), set())
        server.call(CHAT, GREEDY)

    def test_ollamas_keep_alive_loads_and_unloads(self):
        server = self.several("ab", "--keep-alive", 0)
        self.assertEqual(server.call("/api/chat", {"model": "a", "keep_alive": -1})["done_reason"], "load")
        self.assertEqual(server.call("/api/ps")["models"][0]["expires_at"][:4], "2200")
        for name in "ab":
            reply = server.call("/api/generate", {"model": name, "keep_alive": "0s"})
            self.assertEqual(reply["done_reason"], "unload")
        wait_for(lambda: "Unloaded a." in server.log())
        self.assertEqual(server.metrics()['model_loads_total{model="b"}'], 0)
        self.assertIn("keep_alive", server.call("/api/chat", {"model": "a", "keep_alive": "x"}, 400)["error"])


class Failures(SeveralCase):
    def test_a_crash_fails_only_that_models_requests(self):
        server = self.several("ab")
        server.hold()
        body = {**GREEDY, "messages": LONG}
        other = server.send(CHAT, {**body, "model": "b", "stream": True})
        self.addCleanup(other.close)
        running = other.getresponse()
        (self.folder / "prompt").unlink(missing_ok=True)
        doomed = server.send(CHAT, {**body, "model": "a"})
        self.addCleanup(doomed.close)
        wait_for(lambda: (self.folder / "prompt").exists() and "<|im_start|>" in server.prompt())
        os.kill(self.pid_of(server, "a"), signal.SIGKILL)
        response = doomed.getresponse()
        self.assertEqual((response.status, json.load(response)["error"]["code"]), (500, "model_failed"))
        server.release()
        self.assertEqual(list(events_of(running))[-1], "[DONE]")
        wait_for(lambda: "has ended: Killed" in server.log())
        server.call(CHAT, {**GREEDY, "model": "a"})
        metrics = server.metrics()
        self.assertEqual([metrics[f'model_loads_total{{model="{name}"}}'] for name in "ab"], [2, 1])

    def test_a_model_that_cannot_load_is_an_error_without_a_path(self):
        server = self.several("ab")
        shutil.move(self.folder / "a", self.folder / "away")
        error = server.call(CHAT, {**GREEDY, "model": "a"}, 500)["error"]
        self.assertEqual(error["message"], "'a' could not be loaded; the server's log says why")
        self.assertIn(f"a: {self.folder / 'a'}", server.log())
        shutil.move(self.folder / "away", self.folder / "a")
        server.call(CHAT, {**GREEDY, "model": "a"})

    def test_a_signal_to_every_process_lets_replies_end(self):
        server = self.several("ab")
        server.hold()
        connection = server.send(CHAT, {**GREEDY, "model": "a", "messages": LONG, "stream": True})
        self.addCleanup(connection.close)
        running = connection.getresponse()
        worker = self.pid_of(server, "a")
        for pid in worker, server.process.pid:
            os.kill(pid, signal.SIGTERM)
        wait_for(lambda: "Stopping" in server.log())
        server.release()
        self.assertEqual(list(events_of(running))[-1], "[DONE]")
        self.assertEqual(server.process.wait(PATIENCE), 0)
        self.assertFalse(is_running(worker))

    def test_the_reader_of_the_log_may_go_away(self):
        command = [*map(str, (SLUICE, "serve", self.folder / "a", *SMALL, "--keep-alive", 0))]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            ready = next(filter(None, (re.search(r"Serving at (\S+),", line) for line in process.stderr)))
            process.stderr.close()
            try:
                for _ in range(2):
                    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                    with opener.open(ready[1] + CHAT, json.dumps(GREEDY).encode(), PATIENCE) as response:
                        self.assertEqual(json.load(response)["model"], "a")
            finally:
                process.terminate()
        self.assertEqual(process.returncode, 0)

    def test_no_worker_outlives_a_killed_server(self):
        server = Server([SLUICE, "serve", self.folder / "a", self.folder / "b", *SMALL], self.folder)
        with server.process:
            try:
                server.call(CHAT, {**GREEDY, "model": "a"})
            finally:
                server.process.kill()
        wait_for(lambda: not is_running(self.pid_of(server, "a")))

    def test_a_command_that_cannot_work_is_refused_at_the_start(self):
        a, b = self.folder / "a", self.folder / "b"
        shutil.copytree(a, self.folder / "other/a")
        for words, complaint in (
            ((a, self.folder / "other/a"), "two models are called 'a'"),
            ((a, b, "--name", "x"), "--name needs exactly one MODEL"),
            ((a, b, "--default", "x"), "the default model 'x'"),
            ((a, self.folder / "typo"), "typo"),
            ((a, b, "--memory", "10M"), "--memory is"),
            ((), "there is no model to serve"),
        ):
            self.assertIn(complaint, self.refusal(*words))


class Config(SeveralCase):
    def test_it_gives_names_aliases_settings_and_a_default(self):
        (self.folder / "own.jinja").write_text("{% for m in messages %}[{{ m.content }}]{% endfor %}")
        coder = {"model": "../../a", "aliases": ["gpt"], "context": 1000, "chat-template": "../../own.jinja"}
        self.configure({"coder": coder, "chat": {"model": str(self.folder / "b")}}, default="chat")
        server = self.several("")
        contexts = {model["id"]: model["max_model_len"] for model in server.call("/v1/models")["data"]}
        self.assertEqual(contexts, {"coder": 1000, "chat": 4096})
        self.assertEqual(server.call(CHAT, {**GREEDY, "model": "gpt"})["model"], "coder")
        self.assertEqual(server.prompt(), "[Hello]")
        self.assertEqual(server.call(CHAT, {**GREEDY, "model": "other"})["model"], "chat")

    def test_one_model_is_found_by_its_name_or_its_files_and_the_command_line_wins(self):
        self.configure(
            {"coder": {"model": "../../a", "temperature": 0.25, "top-k": 7}, "b": {"model": "../../b"}}
        )
        for model in "coder", self.folder / "a":
            server = self.started([SLUICE, "serve", model, *SMALL, "--top-k", 3], self.folder)
            self.assertRegex(server.log(), r"tokens: coder on .*; temperature 0.25, top_k 3\.")
            server.stop()

    def test_context_on_the_command_line_is_a_ceiling(self):
        HERMES.write_model(self.folder / "short", 500)
        self.configure(
            {"b": {"model": "../../b", "context": 1000}, "c": {"model": "../../c", "context": 3000}}
        )
        server = self.several(["a", "b", "c", "short"], "--context", 2000)
        contexts = [model["max_model_len"] for model in server.call("/v1/models")["data"]]
        self.assertEqual(contexts, [2000, 1000, 2000, 500])
        self.assertIn(
            "--context is 2000", self.refusal(self.folder / "short", "--context", 2000, "--keep-alive", 5)
        )

    def test_a_file_from_a_windows_editor_is_read(self):
        file = self.configure({})
        text = json.dumps({"version": 1, "models": {"é": {"model": "../../a"}}}, indent=2, ensure_ascii=False)
        file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        self.assertEqual(self.several("").call("/v1/models")["data"][0]["id"], "é")

    def test_a_fault_is_named(self):
        for models, more, complaint in (
            ({"a": {"contxt": 1}}, {}, "'contxt' is not one of a model's flags"),
            ({"a": {"port": 1}}, {}, "'port' is not one of a model's flags"),
            ({"a": {"context": -1}}, {}, "--context"),
            ({"a": {"context": [1]}}, {}, "'models.a.context' must be a string or a number"),
            ({"a": {"aliases": "x"}}, {}, "'models.a.aliases' must be a list"),
            ({}, {"version": 2}, "newer release"),
            ({}, {"version": None}, "'version' is missing"),
            ({}, {"modles": {}}, "'modles' is unknown"),
        ):
            file = self.configure(models, **more)
            self.assertRegex(self.refusal(), f"{re.escape(str(file))}: .*{complaint}")
        file.write_text('{"version": 1, "models": {"a": {"context": 64}, "a": {"aliases": ["b"]}}}')
        self.assertIn("the key 'a' appears twice", self.refusal())
        self.assertIn("missing.json", self.refusal("--config", self.folder / "missing.json"))

    def test_with_no_model_all_that_are_pulled_are_served(self):
        for name in "a", "b", "c":
            repository = self.folder / f"hub/models--owner--{name}"
            shutil.copytree(self.folder / name, repository / "snapshots" / ("0" * 40))
            (repository / "refs").mkdir()
            (repository / "refs/main").write_text("0" * 40)
        (repository / "snapshots" / ("0" * 40) / "config.json").write_text('{"model_type": "bert"}')
        self.configure({"owner/b": {"aliases": ["bee"]}})
        server = self.several("")
        self.assertEqual([model["id"] for model in server.call("/v1/models")["data"]], ["owner/b", "owner/a"])
        self.assertIn("owner/c is left out", server.log())
        self.assertEqual(server.call(CHAT, {**GREEDY, "model": "bee"})["model"], "owner/b")
        shutil.rmtree(self.folder / "hub/models--owner--a")
        server.call(CHAT, {**GREEDY, "model": "owner/a"}, 500)
        self.assertIn("HF_HUB_OFFLINE", server.log())


if __name__ == "__main__":
    unittest.main()
