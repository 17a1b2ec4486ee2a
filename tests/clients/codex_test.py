"""The Codex command line, if it is installed, set to use nothing but a scripted server."""

import os
import shutil
import subprocess
import unittest

from formats import FORMATS
from rig import PATIENCE, ServerCase

CONFIG = """
model = "tiny"
model_provider = "sluice"
check_for_update_on_startup = false
web_search = "disabled"

[model_providers.sluice]
name = "Sluice"
base_url = "{url}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0

[analytics]
enabled = false

[feedback]
enabled = false
"""
PATCH = '*** Begin Patch\n*** Add File: made.txt\n+if a < b: "é"\n*** End Patch\n'


@unittest.skipUnless(shutil.which("codex"), "codex is not installed")
class Codex(ServerCase):
    def turn(self, server, settings=""):
        home, work = server.folder / "home", server.folder / "work"
        for folder in (home, work):
            folder.mkdir()
        (home / "config.toml").write_text(settings + CONFIG.format(url=server.url))
        (work / "note.txt").write_text("the word is heron")
        done = subprocess.run(
            ["codex", "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "Do it."],
            cwd=work,
            env={"PATH": os.environ["PATH"], "HOME": home, "CODEX_HOME": home},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=5 * PATIENCE,
        )
        self.assertEqual((done.returncode, done.stdout), (0, "All done.\n"), done.stderr)
        self.assertNotIn("ERROR", done.stderr)
        return work

    def test_a_turn_runs_a_command(self):
        for wire_format in FORMATS:
            server = self.scripted(wire_format, context=65536)
            call = ("exec_command", {"cmd": "cat note.txt"})
            server.script(
                wire_format.reply("Looking.", [call], "A plan."), wire_format.reply("All done.", (), "Seen.")
            )
            self.turn(server)
            self.assertIn("the word is heron", server.prompt())
            self.assertEqual("A plan." in server.prompt(), wire_format.reasons)
            self.assertEqual(server.metrics()['cache_lookups_total{tier="memory"}'], 1)

    def test_a_turn_applies_a_patch_with_the_custom_tool(self):
        server = self.scripted(FORMATS[0], context=65536)
        server.script(FORMATS[0].reply("", [("apply_patch", {"input": PATCH})]), "All done.")
        catalog = server.folder / "models.json"
        catalog.write_bytes(server.fetch("/v1/models")[1])
        work = self.turn(server, f"model_catalog_json = '{catalog}'")
        self.assertEqual((work / "made.txt").read_text(), 'if a < b: "é"\n')
        self.assertIn("It must follow this lark grammar", server.prompt())
