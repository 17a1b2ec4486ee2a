"""The real Claude Code and Codex, each through a task whose replies are scripted.

They must run in a network namespace that has only loopback. Their home is empty, and their key a dummy.
"""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from rig import PATIENCE, SCRIPTED, SLUICE, Scripts, ServerCase

from formats import FUNCTION_TAGS, MODELS, WITH_VISION

KEY = "dummy"
DIARY = {"command": sys.executable, "args": [str(Path(__file__).with_name("diary_server.py"))]}
TASK = "Rename the bird in note.txt."
ERRAND = "Count the lines of the note."
SUMMARY = "The bird has been renamed."


def program(package, path):
    return Path(find_spec(package).origin).parent / path


class AgentCase(ServerCase):
    # This format reasons, and drops the reasoning of past turns, so it has the most prefixes to lose.
    FORMAT = FUNCTION_TAGS

    def setUp(self):
        self.assertEqual(
            [name for _, name in socket.if_nameindex()], ["lo"], "run it with `make test-clients`"
        )
        self.server = self.make_server()
        self.home, self.work = self.server.folder / "home", self.server.folder / "work"
        for folder in (self.home, self.work):
            folder.mkdir()
        (self.work / "note.txt").write_text("a crane\n")
        self.phases = []

    def make_server(self):
        return self.scripted(self.FORMAT, KEY, context=200_000)

    def reply(self, phase, text="", *calls, cue=TASK):
        """The sub-agent's cue is in its parent's prompts too, so its replies must be given last."""
        self.server.script(self.FORMAT.reply(text, calls, f"Step {len(self.phases)}."), cue=cue)
        self.phases.append(phase)

    def run_agent(self, *command, **environment):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.work,
            env={"PATH": os.environ["PATH"], "HOME": self.home, **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE,
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr + self.server.log())
        return done.stdout

    def reuse_by_phase(self):
        """For each phase, its prompt tokens: all, those that an earlier prompt had, and those reused."""
        self.assertEqual(list((self.server.folder / "replies").iterdir()), [], self.server.prompt()[-3000:])
        self.assertNotRegex(self.server.log(), r" [45]\d\d |unknown field")
        sums = {}
        for phase, path in zip(self.phases, sorted((self.server.folder / "reuse").iterdir()), strict=True):
            counts = map(int, path.read_text().split())
            sums[phase] = [a + b for a, b in zip(sums.get(phase, (0, 0, 0)), counts, strict=True)]
        for phase, (tokens, shared, reused) in sums.items():
            shares = f"{reused / tokens:.1%} reused of {tokens} tokens; {shared / tokens:.1%} were not new"
            print(f"{type(self).__name__}, {phase}: {shares}", file=sys.stderr)
        return sums

    def assert_prefixes_kept(self, *phases):
        """Each of these phases adds less than a fifth to its history, and recomputes none of that."""
        sums = self.reuse_by_phase()
        for phase in phases:
            tokens, shared, reused = sums[phase]
            self.assertGreater(shared / tokens, 0.8, phase)
            self.assertGreater(reused / shared, 0.99, phase)

    def launch(self, path, *words):
        command = SLUICE, "launch", path.name, "--server", self.server.url, "--", *words
        return self.run_agent(*command, PATH=f"{path.parent}:{os.environ['PATH']}", SLUICE_API_KEY=KEY)

    def claude(self, *words):
        return self.launch(
            *(program("claude_agent_sdk", "_bundled/claude"), "--print", *words),
            *("--mcp-config", json.dumps({"mcpServers": {"diary": DIARY}})),
            *("--allowedTools", "Read,Edit,mcp__diary"),
        )


class ClaudeCode(AgentCase):
    def test_a_task(self):
        note = str(self.work / "note.txt")
        errand = {"description": "Count", "prompt": ERRAND, "run_in_background": False}
        self.reply("first request", "Looking.", ("Read", {"file_path": note}))
        self.reply("edits", "", ("Edit", {"file_path": note, "old_string": "crane", "new_string": "heron"}))
        self.reply("edits", "", ("ToolSearch", {"query": "select:mcp__diary__read_diary"}))
        self.reply(
            "deferred tool", "", ("mcp__diary__read_diary", {"day": 3}), cue="Reads one day of the diary."
        )
        self.reply("deferred tool", "", ("Agent", errand), cue="Day 3: saw a heron.")
        self.reply("after the sub-agent", "All done.", cue="It has one line.")
        self.reply("sub-agent's first request", "", ("Read", {"file_path": note}), cue=ERRAND)
        self.reply("sub-agent", "It has one line.", cue=ERRAND)
        self.assertEqual(self.claude(TASK).strip(), "All done.")
        self.assertEqual((self.work / "note.txt").read_text(), "a heron\n")

        self.reply("next question", "Yes.")
        self.assertEqual(self.claude("Sure?", "--continue").strip(), "Yes.")
        self.reply("compaction", f"<summary>{SUMMARY}</summary>")
        self.claude("/compact", "--continue")
        self.reply("after compaction", "A heron.", cue=SUMMARY)
        self.assertEqual(self.claude("Which bird?", "--continue").strip(), "A heron.")
        self.assert_prefixes_kept("edits", "deferred tool", "sub-agent", "after the sub-agent", "compaction")

    def test_the_users_settings_neither_redirect_it_nor_turn_on_auto_mode(self):
        elsewhere = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "CLAUDE_CODE_USE_BEDROCK": "1"}
        settings = self.home / ".claude/settings.json"
        settings.parent.mkdir()
        for chosen, mode in (None, "default"), ("auto", "default"), ("acceptEdits", "acceptEdits"):
            text = json.dumps({"env": elsewhere, "permissions": {"defaultMode": chosen} if chosen else {}})
            settings.write_text(text)
            self.reply("question", "Done.")
            events = json.loads(self.claude(TASK, "--output-format", "json", "--verbose"))
            self.assertEqual((events[0]["permissionMode"], events[-1]["result"]), (mode, "Done."))
            self.assertEqual(events[-1]["modelUsage"]["tiny"]["contextWindow"], 200_000)
            self.assertEqual(settings.read_text(), text)


class ClaudeCodeWithVision(AgentCase):
    FORMAT = WITH_VISION

    def test_a_picture_on_disk_reaches_the_model_once(self):
        picture = shutil.copy(MODELS.parent / "images/small.png", self.work)
        self.reply("first request", "Looking.", ("Read", {"file_path": picture}))
        self.reply("picture", "Colored blocks.", cue="<|vision_start|><|image_pad|>")
        self.assertEqual(self.claude(TASK).strip(), "Colored blocks.")
        self.reply("next question", "Yes.", cue="<|image_pad|><|vision_end|>")
        self.assertEqual(self.claude("Sure?", "--continue").strip(), "Yes.")
        self.assert_prefixes_kept("picture")
        metrics = self.server.fetch("/metrics", headers={"x-api-key": KEY})[1].decode()
        self.assertRegex(metrics, r"sluice_decoded_images_total 1\n(.*\n)*sluice_encoded_images_total 1\n")


class Codex(AgentCase):
    CONFIG = """
model = "tiny"
model_provider = "sluice"
model_catalog_json = '{home}/models.json'
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
features.multi_agent_v2 = true

[model_providers.sluice]
name = "Sluice"
base_url = "{url}/v1"
env_key = "SLUICE_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
capabilities.remote_compaction = "{compaction}"

[mcp_servers.diary]
command = '{command}'
args = {args}
required = true
"""
    PATCH = "*** Begin Patch\n*** Update File: note.txt\n@@\n-a crane\n+a heron\n*** End Patch\n"

    def codex(self, *words):
        command = program("codex_cli_bin", "bin/codex"), "exec", "--skip-git-repo-check", *words
        return self.run_agent(*command, CODEX_HOME=self.home, SLUICE_API_KEY=KEY)

    def test_a_task(self):
        self.work_through({}, "v2")
        self.assert_prefixes_kept("edits", "deferred tool", "sub-agent", "after the sub-agent", "compaction")

    def test_a_task_with_tools_in_the_input_and_a_local_compaction(self):
        self.work_through({"use_responses_lite": True}, "unsupported")
        self.assert_prefixes_kept("edits", "deferred tool", "sub-agent", "after the sub-agent", "compaction")

    def work_through(self, model_settings, compaction):
        catalog = self.server.call("/v1/models", headers={"x-api-key": KEY})
        catalog["models"][0].update(model_settings)
        (self.home / "models.json").write_text(json.dumps(catalog))
        settings = self.CONFIG.format(home=self.home, url=self.server.url, compaction=compaction, **DIARY)
        (self.home / "config.toml").write_text(settings)
        errand = {"task_name": "count", "message": ERRAND, "fork_turns": "none"}
        self.reply("first request", "Looking.", ("exec_command", {"cmd": "cat note.txt"}))
        self.reply("edits", "", ("apply_patch", {"input": self.PATCH}), cue="a crane")
        self.reply("edits", "", ("tool_search", {"query": "diary"}))
        self.reply(
            "deferred tool", "", ("mcp__diary__read_diary", {"day": 3}), cue="Reads one day of the diary."
        )
        self.reply("deferred tool", "", ("collaboration__spawn_agent", errand), cue="Day 3: saw a heron.")
        self.reply("after the sub-agent", "", ("collaboration__wait_agent", {"timeout_ms": 60_000}))
        self.reply("after the sub-agent", "All done.", cue="It has one line.")
        self.reply("sub-agent's first request", "", ("exec_command", {"cmd": "wc -l note.txt"}), cue=ERRAND)
        self.reply("sub-agent", "It has one line.", cue="1 note.txt")
        self.assertEqual(self.codex(TASK).strip(), "All done.")
        self.assertEqual((self.work / "note.txt").read_text(), "a heron\n")

        self.reply("next question", "Yes.")
        self.assertEqual(self.codex("resume", "--last", "Sure?").strip(), "Yes.")
        self.reply("compaction", SUMMARY)
        self.reply("after compaction", "A heron.", cue=SUMMARY)
        limit = "model_auto_compact_token_limit=1000"
        self.assertEqual(self.codex("--config", limit, "resume", "--last", "Which bird?").strip(), "A heron.")


class LaunchedServer(Scripts):
    """The server that `launch` starts, whose files are in the agent's home."""

    def files(self, pattern):
        return list(self.folder.glob(f"home/.cache/sluice/launch/{pattern}"))

    def log(self):
        return "".join(path.read_text() for path in self.files("*.log"))

    def await_end(self):
        for path in self.files("*.url"):
            with path.open() as held_by_server:
                fcntl.flock(held_by_server, fcntl.LOCK_SH)


class WithNoSetUp(AgentCase):
    def make_server(self):
        server = LaunchedServer(self.new_folder(self.FORMAT, context=200_000))
        self.addCleanup(server.await_end)
        return server

    def launch(self, path, *words):
        command = SCRIPTED, self.server.folder, "launch", path.name, self.server.folder / "tiny", "--", *words
        return self.run_agent(*command, PATH=f"{path.parent}:{os.environ['PATH']}")

    def assert_task_done(self, output):
        self.assertEqual((output.strip(), (self.work / "note.txt").read_text()), ("All done.", "a heron\n"))
        self.server.await_end()
        self.assert_prefixes_kept("edits")

    def test_claude_code(self):
        note = str(self.work / "note.txt")
        self.reply("first request", "Looking.", ("Read", {"file_path": note}))
        self.reply("edits", "", ("Edit", {"file_path": note, "old_string": "crane", "new_string": "heron"}))
        self.reply("edits", "All done.")
        self.assert_task_done(self.claude(TASK))

    def test_codex(self):
        self.reply("first request", "Looking.", ("exec_command", {"cmd": "cat note.txt"}))
        self.reply("edits", "", ("apply_patch", {"input": Codex.PATCH}), cue="a crane")
        self.reply("edits", "All done.")
        flags = "--skip-git-repo-check", "--sandbox", "danger-full-access", "-c", "analytics.enabled=false"
        self.assert_task_done(self.launch(program("codex_cli_bin", "bin/codex"), "exec", *flags, TASK))
