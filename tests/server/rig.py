"""Servers on loopback for the tests to talk to. $SLUICE is the program's path."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from formats import HERMES

SLUICE = Path(os.environ["SLUICE"])
SANITIZED = "SLUICE_SANITIZED" in os.environ
PATIENCE = 120
SCRIPTED = SLUICE.parent / "tests/server/scripted_server"
SMALL = ("--port", 0, "--threads", 1, "--cache-size", 0)

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
WRITE_SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "text": {"type": "string"},
        "mode": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "force": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["path"],
}
WRITE_TOOL = {
    "type": "function",
    "function": {"name": "write", "description": "Writes.", "parameters": WRITE_SCHEMA},
}
# Strings that look like other types, and spaces and quotes that must survive.
CALLS = [
    (
        "write",
        {"path": "007", "text": '\n  if a < b: "é😀"\\n\n\n', "mode": 420, "force": True, "tags": ["a", "1"]},
    ),
    ("write", {"path": "true", "mode": None}),
]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(0.01)
    return result


def events_of(lines):
    """The data of server-sent events. Where one is named, its data must have that type."""
    name = None
    for line in lines:
        if line.startswith(b"event: "):
            name = line[7:].strip().decode()
        elif line.strip() == b"data: [DONE]":
            yield "[DONE]"
        elif line.startswith(b"data: "):
            data = json.loads(line[6:])
            assert name is None or data["type"] == name
            yield data


class Scripts:
    """The folder through which a test directs a scripted server."""

    def __init__(self, folder):
        self.folder = folder
        self.scripted = 0

    def prompt(self):
        return (self.folder / "prompt").read_text()

    def script(self, *replies, cue=None):
        for reply in replies:
            self.scripted += 1
            (self.folder / "replies" / f"{self.scripted:06}").write_text(
                reply if cue is None else f"{cue}\0{reply}"
            )

    def hold(self):
        (self.folder / "hold").touch()

    def release(self):
        (self.folder / "hold").unlink(missing_ok=True)


class Server(Scripts):
    def __init__(self, command, folder):
        super().__init__(folder)
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen([*map(str, command)], stderr=log)
        wait_for(lambda: "Serving at" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        self.port = int(re.search(r"Serving at http://\S+:(\d+)", self.log())[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def log(self):
        return (self.folder / "log").read_text()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, whose response is still to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def fetch(self, *args, **options):
        connection = self.send(*args, **options)
        try:
            response = connection.getresponse()
            return response.status, response.read(), response.headers
        finally:
            connection.close()

    def call(self, path, body=None, status=200, **options):
        found, text, _ = self.fetch(path, body, **options)
        assert found == status, (found, text)
        return json.loads(text)

    def stream(self, path, body):
        status, text, headers = self.fetch(path, {**body, "stream": True})
        assert status == 200 and headers["Content-Type"].startswith("text/event-stream"), text
        return list(events_of(text.split(b"\n")))

    def metrics(self):
        lines = self.fetch("/metrics")[1].decode().splitlines()
        return {name[7:]: float(value) for name, value in (line.split() for line in lines if line[0] != "#")}

    def await_idle(self):
        wait_for(lambda: (now := self.metrics())["requests_running"] + now["requests_waiting"] == 0)

    def stop(self):
        self.release()
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0, self.log()[-4000:]
        finally:
            self.process.kill()


class ServerCase(unittest.TestCase):
    def new_folder(self, wire_format=HERMES, context=4096):
        folder = Path(tempfile.mkdtemp(prefix="sluice é "))
        self.addCleanup(shutil.rmtree, folder)
        for name in ("replies", "reuse"):
            (folder / name).mkdir()
        wire_format.write_model(folder / "tiny", context)
        return folder

    def started(self, command, folder):
        server = Server(command, folder)
        self.addCleanup(server.stop)
        return server

    def serve(self, *flags, wire_format=HERMES, folder=None):
        folder = folder or self.new_folder(wire_format)
        cache = [] if "--cache-dir" in flags else ["--cache-size", 0]
        return self.started(
            [SLUICE, "serve", folder / "tiny", "--port", 0, "--threads", 1, *cache, *flags], folder
        )

    def scripted(self, wire_format=HERMES, *key, context=4096, flags=()):
        folder = self.new_folder(wire_format, context)
        keys = [word for each in key for word in ("--api-key", each)]
        return self.started([SCRIPTED, folder, "serve", folder / "tiny", *SMALL, *keys, *flags], folder)


def gather_chat(chunks):
    """A stream's first message, its finish and its usage, held to what the strictest clients demand."""
    assert chunks.pop() == "[DONE]"
    message = {"role": "assistant", "content": ""}
    finish = None
    for choice in (choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == 0):
        finish = choice["finish_reason"] or finish
        for key in ("content", "reasoning_content"):
            if key in choice["delta"]:
                message[key] = message.get(key, "") + choice["delta"][key]
        for delta in choice["delta"].get("tool_calls", ()):
            calls = message.setdefault("tool_calls", [])
            if delta.pop("index") == len(calls):
                assert delta["id"] and delta["type"] == "function" and delta["function"]["name"]
                calls.append(delta)
            else:
                assert list(delta) == ["function"] and list(delta["function"]) == ["arguments"]
                calls[-1]["function"]["arguments"] += delta["function"]["arguments"]
    return message, finish, chunks[-1]["usage"]


def calls_of(message):
    return [
        (call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message.get("tool_calls", ())
    ]
