"""The scripts that choose packages and skip checks. The package managers here are mocks."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sluice é "))
        self.addCleanup(shutil.rmtree, self.folder)


class PackageNames(Case):
    def messages(self, programs):
        """What install-packages.sh says on a system that has those programs, each a line of shell."""
        path = Path(tempfile.mkdtemp(dir=self.folder))
        for name in ("bash", "dirname", "env", "sed", "sort", "tr"):
            (path / name).symlink_to(shutil.which(name))
        for name, line in programs.items():
            (path / name).write_text(f"#!/usr/bin/env bash\n{line}\n")
            (path / name).chmod(0o755)
        done = subprocess.run(
            [SCRIPTS / "install-packages.sh", "build"], env={"PATH": path}, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def boost_asked_of_apt(self, offered, installed=""):
        """APT's lists are empty until they are updated, as on a fresh system."""
        messages = self.messages(
            {
                "sudo": '"$@"',
                "dpkg-query": f"for v in {installed}; do echo installed libboost$v-dev; done",
                "apt-cache": f'[[ ! -e $PATH/lists ]] || printf "libboost%s-dev\\n" {offered}',
                "apt-get": '[[ $* == *update ]] && : >"$PATH/lists"; [[ -e $PATH/lists ]] && echo "$@"',
            }
        )
        return [word for word in messages.splitlines()[-1].split() if "boost" in word]

    def test_boost_is_one_that_the_system_offers(self):
        for offered, chosen in (
            ("1.74 1.81", "1.81"),
            ("1.88 1.83", "1.83"),
            ("1.100", "1.100"),
            ("1.74", ""),
        ):
            with self.subTest(offered):
                self.assertEqual(
                    self.boost_asked_of_apt(offered),
                    [f"libboost{chosen}-dev", f"libboost-context{chosen}-dev"],
                )

    def test_an_installed_boost_stays_if_it_is_new_enough(self):
        self.assertEqual(self.boost_asked_of_apt("1.83 1.88", "1.88"), ["libboost-context1.88-dev"])
        self.assertIn("libboost1.81-dev", self.boost_asked_of_apt("1.74 1.81", "1.74"))

    def test_fedora_and_arch_are_told_what_they_lack(self):
        lacks_json = "[[ $* != *json* ]]"
        self.assertRegex(self.messages({"dnf": "false", "rpm": lacks_json}), "dnf install json-devel\n$")
        self.assertRegex(self.messages({"pacman": lacks_json}), "pacman -S --needed nlohmann-json\n$")
        self.assertEqual(self.messages({"pacman": "true"}), "")

    def test_other_systems_get_a_list(self):
        self.assertIn(" libboost-dev ", self.messages({}))


@unittest.skipUnless(shutil.which("git"), "needs git")
class Passes(Case):
    def clone(self, name):
        clone = self.folder / name
        shutil.copytree(SCRIPTS, clone / "scripts")
        for file in ("used/a", "unused/a", "Makefile"):
            (clone / file).parent.mkdir(exist_ok=True)
            (clone / file).write_text("first")
        subprocess.run(["git", "init", "--quiet", clone], check=True)
        return clone

    def runs(self, clone, status=0, force=""):
        done = subprocess.run(
            [clone / "scripts/unless-passed.sh", "used", "--", "sh", "-c", "echo ran; exit $STATUS"],
            env=os.environ
            | {"XDG_CACHE_HOME": self.folder, "STATUS": str(status), "SLUICE_CHECK_ALL": force},
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout == "ran\n"

    def test_a_pass_holds_until_something_that_it_uses_changes(self):
        self.assertTrue(self.runs(self.clone("first")))
        clone = self.clone("second")
        (clone / "unused/a").write_text("second")
        self.assertFalse(self.runs(clone))
        for file in ("used/a", "used/new", "Makefile"):
            (clone / file).write_text("second")
            self.assertEqual((self.runs(clone), self.runs(clone)), (True, False), file)

    def test_a_failure_is_never_remembered_as_a_pass(self):
        clone = self.clone("first")
        self.assertTrue(self.runs(clone, status=3))
        self.assertTrue(self.runs(clone))
        self.assertTrue(self.runs(clone, status=3, force="1"))
        self.assertTrue(self.runs(clone))


if __name__ == "__main__":
    unittest.main()
