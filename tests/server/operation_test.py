"""The server's guards, limits and endings, and its behaviour under load."""

import collections
import contextlib
import http.client
import json
import os
import random
import re
import signal
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import CHAT, HELLO, PATIENCE, SANITIZED, SLUICE, ServerCase, events_of, gather_chat, wait_for

SHORT = {"messages": HELLO, "max_tokens": 2}
ENDLESS = {"prompt": "a", "max_tokens": 4000, "ignore_eos": True, "n": 16}


def status_of(peer):
    with peer, contextlib.closing(http.client.HTTPResponse(peer)) as response:
        response.begin()
        return response.status


class Access(ServerCase):
    def test_a_web_page_cannot_drive_it(self):
        server = self.serve("--allow-origin", "https://editor.test", "--allow-host", "box.test")
        for headers, status in (
            ({"Host": "localhost:1"}, 200),
            ({"Host": "[::1]:1"}, 200),
            ({"Host": "Box.test"}, 200),
            ({"Origin": server.url}, 200),
            ({"Host": "rebound.test", "Origin": "http://rebound.test"}, 403),
            ({"Host": "localhost.rebound.test"}, 403),
            ({"Origin": "http://other.test"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ):
            found, _, given = server.fetch(CHAT, SHORT, headers)
            self.assertEqual((found, given["Access-Control-Allow-Origin"]), (status, None), headers)
        asking = {"Origin": "https://editor.test", "Access-Control-Request-Headers": "authorization"}
        status, _, given = server.fetch(CHAT, None, asking, "OPTIONS")
        self.assertEqual(
            (status, given["Access-Control-Allow-Origin"], given["Access-Control-Allow-Headers"]),
            (204, *asking.values()),
        )

    def test_the_key_guards_all_but_health_and_the_page(self):
        server = self.serve("--api-key", "open")
        for headers, status in (
            ({}, 401),
            ({"Authorization": "Bearer openopen"}, 401),
            ({"Authorization": "bearer open"}, 200),
            ({"x-api-key": "open"}, 200),
        ):
            for path, body in ((CHAT, SHORT), ("/metrics", None), ("/v1/models", None)):
                self.assertEqual(server.fetch(path, body, headers)[0], status)
        self.assertEqual(
            [server.fetch(path)[0] for path in ("/health", "/", "/page.js", "/other")], [200, 200, 200, 404]
        )
        self.assertEqual(server.call("/v1/messages", SHORT, 401)["error"]["type"], "authentication_error")

    def test_the_first_line_and_the_models_route_describe_what_is_served(self):
        server = self.serve(
            "--name", "me/a b", "--context", 100, "--temp", 0.5, "--top-k", 7, "--top-p", 0.75
        )
        self.assertRegex(
            server.log(), r"100 tokens: me/a b on cpu, \w+, 1 thread; temperature 0.5, top_k 7, top_p 0.75.\n"
        )
        for name in "me/a%20b", "me%2Fa%20b":
            self.assertEqual(server.call("/v1/models/" + name)["max_model_len"], 100)
        error = server.call("/v1/models/other", None, 404)["error"]
        self.assertEqual(error["code"], "model_not_found")
        self.assertIn("'me/a b'", error["message"])
        error = server.call("/v1/completions", {"prompt": [1] * 101}, 400)["error"]
        self.assertIn("101 tokens > 100", error["message"])
        reply = server.call("/v1/completions", {"prompt": [1] * 90, "max_tokens": 50, "ignore_eos": True})
        self.assertEqual(reply["choices"][0]["finish_reason"], "length")
        self.assertLessEqual(reply["usage"]["completion_tokens"], 11)

    def test_the_log_has_a_line_for_each_request_and_no_text_of_it(self):
        server = self.serve()
        server.call(CHAT, {**SHORT, "messages": [{"role": "user", "content": "secret"}]})
        server.call(CHAT, b'{"secret', 400)
        with server.connect() as peer:
            peer.sendall(b'GET /api/\xc2\x9b"%0A?key=secret HTTP/1.0\r\n\r\n')
            self.assertIn(b" 404 ", peer.recv(100))
        wait_for(lambda: server.log().count("\n") == 4)
        self.assertIn('Z "/api/%C2%9B%22%0A" 404 ', server.log())
        self.assertRegex(
            server.log(), r"Z /v1/chat/completions 200 [\d.]+s prompt=24 cached=0 tier=none .*generated=2 "
        )
        self.assertNotRegex(server.log(), "secret|warning")
        metrics = server.metrics()
        self.assertEqual(metrics['requests_total{route="/v1/chat/completions",status="400"}'], 1)
        self.assertEqual(
            (metrics['first_token_seconds_bucket{le="+Inf"}'], metrics["next_token_seconds_count"]), (1, 1)
        )

    def test_exposure_without_a_key_is_refused_unless_it_is_meant(self):
        # So little memory ends the program before it serves anything.
        command = [SLUICE, "serve", self.new_folder() / "tiny", "--port", "0", "--memory", "1M"]
        for flags, cause in (
            ([], b"memory"),
            (["--host", "0.0.0.0"], b"set --api-key"),
            (["--host", "0.0.0.0", "--api-key", "a"], b"memory"),
            (["--host", "0.0.0.0", "--allow-anyone"], b"memory"),
        ):
            done = subprocess.run([*command, *flags], capture_output=True, timeout=PATIENCE)
            self.assertEqual(done.returncode, 1)
            self.assertIn(cause, done.stderr.splitlines()[-1])

    def test_errors_name_no_folder_of_the_server(self):
        for template, told, logged in (
            ("{{ raise_exception('not today') }}", "own.jinja: line 1: not today", ""),
            ("{% if %}", "template is faulty", "own.jinja: line 1"),
        ):
            folder = self.new_folder()
            (folder / "own.jinja").write_text(template)
            server = self.serve("--chat-template", folder / "own.jinja", folder=folder)
            for path in (CHAT, "/tokenize", "/v1/messages/count_tokens"):
                message = server.call(path, SHORT, 400)["error"]["message"]
                self.assertIn(told, message)
                self.assertNotIn("/", message)
            self.assertIn(logged, server.log())

    def test_a_temperature_of_zero_holds_beside_a_requests_filters(self):
        server = self.serve("--temperature", 0)

        def text(**settings):
            body = {"prompt": "Hi", "max_tokens": 30, "ignore_eos": True, "seed": 1, **settings}
            return server.call("/v1/completions", body)["choices"][0]["text"]

        for settings in ({"top_p": 1}, {"top_p": 0.99}, {"top_k": 200}, {"min_p": 0.001}):
            self.assertEqual(text(**settings), text(), settings)
        self.assertNotEqual(text(temperature=1), text())

    def test_a_port_that_is_taken_is_an_error(self):
        server = self.serve()
        done = subprocess.run(
            [SLUICE, "serve", server.folder / "tiny", "--port", str(server.port)],
            capture_output=True,
            timeout=PATIENCE,
        )
        self.assertEqual(done.returncode, 1)
        self.assertIn(f"cannot listen on 127.0.0.1 port {server.port}", done.stderr.decode())


class Privacy(ServerCase):
    SECRET = "".join(random.Random(1).choices("0123456789", k=200))

    def told(self, server, text, headers=None, **fields):
        reply = server.call("/v1/completions", {"prompt": text, "max_tokens": 1, **fields}, headers=headers)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["timings"]["first_difference"]

    def test_a_reply_tells_only_the_page_and_the_log_the_token(self):
        for right in (64, 100, 127):
            server = self.serve()
            self.told(server, self.SECRET)
            self.assertEqual(
                [self.told(server, self.SECRET[:right].ljust(150, wrong)) for wrong in "ab"],
                [(0, 64), (64, 64)],
            )
            wait_for(lambda server=server, right=right: f"first_difference={right} " in server.log())

    def test_each_key_and_each_salt_has_its_own_cache_on_disk_too(self):
        folder = self.new_folder()
        (folder / "keys").write_text("# The team\r\nab\r\n\r\n c \r\n", encoding="utf-8-sig")
        flags = (
            "--api-key",
            "a",
            "--api-key",
            "d",
            "--api-key-file",
            folder / "keys",
            "--cache-dir",
            folder / "cache",
        )
        clients = [
            ({"x-api-key": key}, salt)
            for key, salt in (("a", None), ("a", "b"), ("ab", None), ("c", "b"), ("d", None))
        ]
        for expected in (0, 0), (199, 199):
            server = self.serve(*flags, folder=folder)
            self.assertEqual(
                [self.told(server, self.SECRET, key, cache_salt=salt) for key, salt in clients],
                [expected] * 5,
            )
            server.stop()

    def test_a_request_may_refuse_the_cache(self):
        server = self.serve()
        told = [
            self.told(server, self.SECRET, cache_prompt=allowed)[0] for allowed in (False, True, False, True)
        ]
        self.assertEqual(told, [0, 0, 0, 199])


class Memory(ServerCase):
    LIMIT = 128 << 20

    def test_a_prompt_that_is_far_too_long_is_refused_by_its_bytes(self):
        error = self.serve().call(CHAT, {"messages": [{"role": "user", "content": "ACGT" * 500_000}]}, 400)[
            "error"
        ]
        self.assertRegex(error["message"], r"^prompt is too long: at least 20000\d\d tokens > 4096 maximum")

    @unittest.skipIf(SANITIZED, "a sanitizer's own memory is not counted")
    def test_large_requests_and_replies_stay_within_the_limit(self):
        server = self.serve("--memory", self.LIMIT)
        wordy = {**ENDLESS, "logprobs": 20}
        requests = [
            (CHAT, {"messages": [{"role": "user", "content": "ACGT" * 7_000_000}]}),
            (CHAT, {"messages": HELLO, "metadata": [[]] * 300_000}),
            ("/tokenize", {"content": "a" * 300_000}),
            ("/v1/completions", {"prompt": [1] * 4000, "echo": True, "logprobs": 20}),
        ]
        self.assertEqual([server.fetch(*request)[0] for request in requests], [413] * 4)
        with ThreadPoolExecutor(16) as pool:
            statuses = set(
                pool.map(
                    lambda request: server.fetch(*request)[0], 6 * [*requests, ("/v1/completions", wordy)]
                )
            )
        self.assertLessEqual(statuses, {200, 413, 503})
        reply = server.call("/v1/completions", wordy)
        self.assertEqual({choice["finish_reason"] for choice in reply["choices"]}, {"length"})
        self.assertLess(reply["usage"]["completion_tokens"], 4000)
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())
        self.assertLess(int(peak[1]) << 10, self.LIMIT)

    def test_health_fails_while_the_model_cannot_answer(self):
        server = self.serve("--resident", 0)
        weights = server.folder / "tiny" / "model.safetensors"
        before = weights.stat()
        os.utime(weights, (1, 1))
        self.assertEqual([server.fetch(CHAT, SHORT)[0], server.fetch("/health")[0]], [500, 503])
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
        self.assertEqual([server.fetch("/health")[0], server.fetch(CHAT, SHORT)[0]], [200, 200])


class Limits(ServerCase):
    def answer(self, server, request):
        peer = server.connect()
        peer.sendall(request)
        return status_of(peer)

    def test_bodies_and_headers(self):
        server = self.serve("--max-body", "100K")
        chunked = b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
        self.assertEqual(self.answer(server, chunked + b'6\r\n{"cont\r\n9\r\nent":"a"}\r\n0\r\n\r\n'), 200)
        self.assertEqual(self.answer(server, chunked + (b"8000\r\n" + b" " * 0x8000 + b"\r\n") * 4), 413)
        self.assertEqual(
            self.answer(server, b"POST /tokenize HTTP/1.1\r\nContent-Length: 999999999999\r\n\r\n"), 413
        )
        self.assertEqual(self.answer(server, b"GET / HTTP/1.1\r\nA: " + b"a" * 40000 + b"\r\n\r\n"), 431)
        self.assertEqual(self.answer(server, b"\x16\x03\x01 not HTTP\r\n\r\n"), 400)
        self.assertEqual(server.fetch(CHAT, b" " * 500_000)[0], 413)
        self.assertEqual(server.fetch(CHAT)[0], 405)
        for body, words in (
            (b"[" * 1000, "nested"),
            (b'{"a": "\xff"}', "not valid UTF-8"),
            (b"[]", "object"),
            (b"", "not valid JSON"),
        ):
            self.assertIn(words, server.call(CHAT, body, 400)["error"]["message"])

    def test_a_small_body_cannot_ask_for_much_work(self):
        server = self.serve()
        space = {"type": "namespace", "name": "n" * 257, "tools": []}
        for path, body, words in (
            ("/v1/responses", {"input": "a", "tools": [space]}, "at most 256"),
            ("/v1/completions", {"prompt": "a", "logit_bias": {"1": 1, "01": 1}}, "'01'"),
        ):
            self.assertIn(words, server.call(path, body, 400)["error"]["message"])

    def test_a_million_tokens_reach_the_check_of_their_length(self):
        error = self.serve().call("/v1/completions", {"prompt": [200] * 1_048_576}, 400)["error"]
        self.assertIn("prompt is too long: 1048576 tokens", error["message"])

    def test_one_connection_serves_many_requests(self):
        server = self.serve()
        with contextlib.closing(server.send("/", method="HEAD")) as connection:
            self.assertEqual(connection.getresponse().read(), b"")
            peer = connection.sock
            for stream in (True, False):
                connection.request(
                    "POST", CHAT, json.dumps({**SHORT, "stream": stream}), {"Expect": "100-continue"}
                )
                self.assertIn(b"usage", connection.getresponse().read())
            self.assertIs(connection.sock, peer)

    def test_slow_peers_are_dropped(self):
        server = self.serve("--timeout", 0.3)
        for start in (b"GET /health HT", b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"):
            self.assertEqual(self.answer(server, start), 408)
        with server.connect() as silent:
            self.assertEqual(silent.recv(1), b"")

    def test_a_peer_that_stops_reading_is_dropped(self):
        server = self.serve("--timeout", 0.3)
        with contextlib.closing(server.send("/v1/completions", {**ENDLESS, "logprobs": 20, "stream": True})):
            wait_for(lambda: "/v1/completions 499" in server.log())

    def test_too_many_connections_are_told_so(self):
        server = self.serve("--max-connections", 2)
        with server.connect(), server.connect():
            status, _, headers = server.fetch("/v1/models")
            self.assertEqual((status, headers["Retry-After"]), (503, "1"))
            self.assertEqual(server.fetch("/health")[0], 200)
        wait_for(lambda: server.fetch("/v1/models")[0] == 200)

    def test_a_full_queue_refuses_and_a_disconnect_frees_it(self):
        server = self.serve("--max-queue", 16, "--parallel", 1)
        for stream in (True, False):
            before = server.metrics()["generated_tokens_total"]
            with contextlib.closing(server.send("/v1/completions", {**ENDLESS, "stream": stream})):
                wait_for(lambda: server.metrics()["requests_running"])
                self.assertEqual(server.call("/v1/messages", SHORT, 503)["error"]["type"], "overloaded_error")
            wait_for(lambda: server.fetch(CHAT, SHORT)[0] == 200)
            server.await_idle()
            self.assertLess(server.metrics()["generated_tokens_total"] - before, 16 * 4000)
        wait_for(lambda: server.log().count("/v1/completions 499") == 2)


class Stopping(ServerCase):
    def refuses_connections(self, server):
        try:
            server.connect().close()
        except ConnectionError:
            return True
        return False

    def test_a_signal_lets_replies_end(self):
        server = self.scripted()
        server.hold()
        server.script("All of it.")
        with (
            contextlib.closing(server.send(CHAT, {"messages": HELLO, "stream": True})) as connection,
            server.connect(),
        ):
            response = connection.getresponse()
            server.process.terminate()
            wait_for(lambda: self.refuses_connections(server))
            server.release()
            self.assertEqual(gather_chat(list(events_of(response)))[0]["content"], "All of it.")
            self.assertEqual(server.process.wait(PATIENCE), 0)

    def test_a_second_signal_cuts_them_off_and_the_cache_is_saved(self):
        folder = self.new_folder()
        flags = ("--cache-dir", folder / "cache", "--parallel", 1)
        server = self.serve(*flags, folder=folder)
        prompt = {"prompt": list(range(200))}
        with contextlib.closing(
            server.send("/v1/completions", {**ENDLESS, **prompt, "stream": True})
        ) as connection:
            events = events_of(connection.getresponse())
            next(event for event in events if event["choices"][0]["text"])
            server.process.terminate()
            server.process.send_signal(signal.SIGINT)
            self.assertIn("shutting down", list(events)[-1]["error"]["message"])
        self.assertEqual(server.process.wait(PATIENCE), 0)
        reply = self.serve(*flags, folder=folder).call("/v1/completions", prompt)
        self.assertEqual(
            (reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["timings"]["cache_tier"]),
            (199, "disk"),
        )


class Load(ServerCase):
    CLIENTS = 64
    REQUESTS = 400 if SANITIZED else 5000
    ODD_VALUES = (None, True, -1, 1e300, "", "x", [], [[]], [None], {}, {"type": "x"}, [{"role": "user"}])

    def new_request(self, chance):
        """A path and a greedy body. Prompts share their starts, so that reuse and eviction are in play."""
        text = "".join(chance.choice(["alpha " * 4, "beta " * 9]) for _ in range(chance.randint(1, 4)))
        body = {"temperature": 0, "max_tokens": chance.randint(1, 12)}
        messages = [{"role": "user", "content": text}]
        path, more = chance.choice(
            [
                ("/v1/completions", {"prompt": text, "logprobs": 1}),
                (CHAT, {"messages": messages, "logprobs": True}),
                (CHAT, {"messages": messages, "response_format": {"type": "json_object"}}),
                ("/v1/messages", {"messages": messages}),
                ("/v1/responses", {"input": messages, "max_output_tokens": body["max_tokens"]}),
            ]
        )
        return path, {**body, **more, "stream": chance.random() < 0.5}

    def spoiled(self, body, chance):
        if chance.random() < 0.5:
            data = bytearray(json.dumps(body).encode())
            data[chance.randrange(len(data))] = chance.choice(b'\x00\xff"{[,')
            return bytes(data[: chance.randint(len(data) - 3, len(data))])
        key = chance.choice(
            [*(key for key in body if not key.startswith("max_")), "tools", "stop", "tool_choice", "thinking"]
        )
        return {**body, key: chance.choice(self.ODD_VALUES)}

    def essence(self, body, data):
        """The text and log-probabilities, however they were divided."""
        found = collections.defaultdict(list)

        def visit(value, key):
            if isinstance(value, dict | list):
                for inner, item in (
                    value.items() if isinstance(value, dict) else ((key, item) for item in value)
                ):
                    visit(item, inner)
            elif key in ("text", "content", "delta") and value:
                found[key].extend(value)
            elif key in ("logprob", "token_logprobs", "completion_tokens", "output_tokens", "message"):
                found[key].append(value)

        visit(list(events_of(data.split(b"\n"))) if body["stream"] else json.loads(data), None)
        return found

    def test_many_unruly_clients_get_what_they_would_alone(self):
        chance = random.Random(6)
        requests = [self.new_request(chance) for _ in range(self.REQUESTS // 20)]
        lonely = self.serve("--speculate", "off", "--parallel", 1)
        alone = [self.essence(body, lonely.fetch(path, body)[1]) for path, body in requests]
        self.assertGreater(len({str(each) for each in alone}), len(alone) // 2)
        server = self.serve("--max-queue", 48, *([] if SANITIZED else ["--memory", "80M"]))

        def client(seed):
            chance = random.Random(seed)
            index = chance.randrange(len(requests))
            path, body = requests[index]
            fate = chance.choices(["whole", "malformed", "disconnected"], [70, 15, 15])[0]
            if fate == "disconnected":
                with contextlib.closing(server.send(path, body)) as connection:
                    if chance.random() < 0.5:
                        connection.sock.recv(chance.randint(1, 400))
                return fate
            status, data, _ = server.fetch(path, self.spoiled(body, chance) if fate == "malformed" else body)
            if status == 503 and b"--max-queue" in data:
                return "overloaded"
            self.assertIn(status, (200, 400) if fate == "malformed" else (200,), data)
            if fate == "whole":
                self.assertEqual(self.essence(body, data), alone[index])
            return fate

        tally, resident = collections.Counter(), []
        with ThreadPoolExecutor(self.CLIENTS) as pool:
            for first in range(0, self.REQUESTS, self.REQUESTS // 5):
                tally.update(pool.map(client, range(first, first + self.REQUESTS // 5)))
                server.await_idle()
                resident.append(round(server.metrics()["resident_bytes"] / 1e6, 1))
        print(dict(tally), "MB:", resident, file=sys.stderr)
        self.assertGreater(tally["whole"], self.REQUESTS // 10)
        self.assertNotRegex(server.log(), r" 50[0-24-9] ")
        wait_for(lambda: server.metrics()["connections"] == 1)
        if not SANITIZED:  # whose allocators hold on to what is freed
            self.assertLess(resident[-1], resident[1] * 1.1)


if __name__ == "__main__":
    unittest.main()
