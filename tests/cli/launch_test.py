"""`sluice launch` with stand-ins for the agents. tests/agents has the real ones.

Every command names a server or has a flag for loading, so that none asks at the usual port.
"""

import fcntl
import json
import re
import signal
import socket
import subprocess
import sys
import time
import unittest
import urllib.request
from subprocess import PIPE
from urllib.parse import urlsplit

from cli_test import KIMI, PATIENCE, SLUICE, Case

# It reports how it was started, and ends with the status that it then reads.
AGENT = f"""#!{sys.executable}
import json, os, sys
print(json.dumps({{"words": sys.argv[1:], "variables": dict(os.environ)}}), flush=True)
sys.exit(int(sys.stdin.readline() or 0))
"""
MODEL = KIMI, "-t", 1, "--context", 200


def models_at(url, key="none"):
    request = urllib.request.Request(url + "/v1/models", headers={"x-api-key": key})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


class Launch(Case):
    def setUp(self):
        super().setUp()
        (self.folder / "bin").mkdir()
        for name in "claude", "codex", "opencode":
            (self.folder / "bin" / name).write_text(AGENT)
            (self.folder / "bin" / name).chmod(0o755)
        self.environment.update(PATH=str(self.folder / "bin"), HOME=str(self.folder / "home"))
        self.addCleanup(self.await_servers)

    def await_servers(self):
        for path in self.folder.glob("caches/sluice/launch/*.url"):
            with path.open() as held_by_server:
                fcntl.flock(held_by_server, fcntl.LOCK_SH)

    def start(self, *words):
        command = [SLUICE, "launch", *map(str, words)]
        return self.enterContext(subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=self.environment))

    def url_of(self, process):
        return json.loads(process.stdout.readline())["variables"]["ANTHROPIC_BASE_URL"]

    def await_end(self, url):
        deadline = time.monotonic() + PATIENCE
        while is_listening(url):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)

    def test_the_agent_gets_the_server_and_its_own_flags_and_gives_the_status(self):
        self.environment.update(ANTHROPIC_API_KEY="mine", SLUICE_API_KEY="secret", no_proxy="example.invalid")
        process = self.start("claude", *MODEL, "--", "--print", "a b", "--", "-t")
        seen = json.loads(process.stdout.readline())
        variables = seen["variables"]
        self.assertEqual(seen["words"][2:], ["--print", "a b", "--", "-t"])
        self.assertNotIn("secret", " ".join(seen["words"]))
        names = "ANTHROPIC_MODEL", "CLAUDE_CODE_MAX_CONTEXT_TOKENS", "ANTHROPIC_API_KEY", "no_proxy"
        self.assertEqual(
            [variables[name] for name in names], ["kimi", "200", "", "example.invalid,127.0.0.1,localhost"]
        )
        served = models_at(variables["ANTHROPIC_BASE_URL"], variables["ANTHROPIC_AUTH_TOKEN"])
        self.assertEqual(served["data"][0]["max_model_len"], 200)
        process.communicate(b"7\n")
        self.assertEqual(process.returncode, 7)
        self.await_end(variables["ANTHROPIC_BASE_URL"])
        self.assertFalse((self.folder / "home").exists())

    def test_agents_share_a_server_until_the_last_has_ended_in_any_way(self):
        first, second, third = (self.start("claude", *MODEL) for _ in range(3))
        other = self.start("claude", *MODEL, "--temp", 0)
        url = self.url_of(first)
        self.assertEqual([self.url_of(second), self.url_of(third)], [url, url])
        self.assertNotEqual(self.url_of(other), url)
        first.communicate()
        second.terminate()
        self.assertEqual(second.wait(), 128 + signal.SIGTERM)
        time.sleep(0.3)  # several of the server's polls
        self.assertEqual(models_at(url)["data"][0]["id"], "kimi")
        third.kill()
        self.await_end(url)
        self.assertEqual(models_at(self.url_of(self.start("claude", *MODEL)))["data"][0]["id"], "kimi")

    def test_a_running_server_is_used_and_print_gives_the_same_command(self):
        url = self.url_of(self.start("claude", *MODEL))
        for agent in "claude", "codex", "opencode":
            ran = json.loads(self.output("launch", agent, "--server", url + "/v1/", "--", "it's"))
            script = self.output("launch", agent, *MODEL, "--print", "--", "it's")
            shell = subprocess.run(["/bin/sh", "-c", script], env=self.environment, input=b"", stdout=PIPE)
            printed = json.loads(shell.stdout)
            self.assertEqual(printed["words"], ran["words"])
            self.assertLessEqual(
                ran["variables"].items() - printed["variables"].items(), self.environment.items()
            )
            self.assertIn(url, script)
        provider = json.loads(ran["variables"]["OPENCODE_CONFIG_CONTENT"])["provider"]["sluice"]
        self.assertEqual(provider["models"]["kimi"]["limit"], {"context": 200, "output": 50})
        self.assert_fails(self.call("launch", "codex", "owner/other", "--server", url), "serves kimi")
        self.assert_fails(self.call("launch", "codex", "--server", url, "-t", 1), "--threads")

    def test_one_of_a_servers_models_is_chosen_by_its_name_or_alias(self):
        models = {
            "big": {"model": str(KIMI), "context": 200},
            "small": {"model": str(KIMI), "context": 100, "aliases": ["quick"]},
            "embedder": {"model": str(KIMI), "pooling": "mean"},
        }
        config = self.folder / "models.json"
        config.write_text(json.dumps({"version": 1, "models": models}))

        def serve(*flags):
            command = [SLUICE, "serve", *models, "--config", config, "--port", "0", "-t", "1", *flags]
            server = self.enterContext(
                subprocess.Popen(command, stderr=PIPE, text=True, env=self.environment)
            )
            self.addCleanup(server.terminate)
            return next(filter(None, (re.search(r"http://[^,]+", line) for line in server.stderr)))[0]

        def chosen(*words):
            variables = json.loads(self.output("launch", "claude", *words))["variables"]
            return variables["ANTHROPIC_MODEL"], variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]

        url = serve()
        self.assertEqual(chosen("quick", "--server", url), ("small", "100"))
        self.assert_fails(self.call("launch", "claude", "--server", url), "serves big, small; name one")
        self.assertEqual(chosen("--server", serve("--default", "big")), ("big", "200"))
        self.assertEqual(chosen("quick", "--config", config, "-t", 1), ("small", "100"))

    def test_print_starts_nothing(self):
        done = self.call("launch", "claude", *MODEL, "--print")
        self.assertIn(b"CLAUDE_CODE_MAX_CONTEXT_TOKENS=200 ", done.stdout)
        self.assertIn(b"no server is running", done.stderr)
        self.assertEqual(list(self.folder.glob("caches/sluice/launch/*.log")), [])

    def test_failures_name_their_cause_and_start_no_agent(self):
        done = self.call("launch", "claude", self.folder / "missing", "-t", 1)
        self.assertEqual((done.returncode, done.stdout), (1, b""))
        self.assertIn(b"missing", done.stderr)
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{unused.getsockname()[1]}"
            self.assert_fails(self.call("launch", "claude", "--server", url), "no server answers", url)
        (self.folder / "bin/codex").unlink()
        self.assert_fails(self.call("launch", "codex", *MODEL), "codex: is not installed")


if __name__ == "__main__":
    unittest.main()
