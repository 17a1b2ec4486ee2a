#!/usr/bin/env python3
"""Run clang-tidy on a build's translation units, skipping those that have passed before.

A pass is remembered in the user's cache folder under a hash of all that could change it: the source,
the headers it includes, its flags, the configuration and the tools' versions. The clone's own path
is left out, so clones share their verdicts.

Nearly all of clang-tidy's time goes to headers, so sources that the build joins are checked joined.
If that finds anything, each is checked alone, and that verdict stands.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sluice" / "clang-tidy"
KEEP_SECONDS = 30 * 24 * 3600
CONFIG = ROOT / ".clang-tidy"
# The flags are meant for GCC, and some of its warnings are unknown to Clang.
TIDY = ["clang-tidy", "--quiet", f"--config-file={CONFIG}", "--extra-arg=-Wno-unknown-warning-option"]


@dataclass(frozen=True)
class Unit:
    """One compilation. A source built for several instruction sets is several units."""

    source: Path
    directory: Path
    command: tuple[str, ...]  # names neither the source nor an output file

    @property
    def name(self) -> str:
        return " ".join(
            [str(self.source.relative_to(ROOT)), *(w for w in self.command if w.startswith("-m"))]
        )


def read_groups(build: Path) -> list[tuple[Unit, ...]]:
    """The project's own C and C++ units, grouped as the build joins them. Generated sources are left out."""
    groups = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        directory = Path(entry["directory"])
        words = shlex.split(entry["command"])
        for option in ("-o", "-c"):
            del words[words.index(option) : words.index(option) + 2]
        # The configuration makes every warning an error anyway.
        command = tuple(word for word in words if word != "-Werror")
        file = (directory / entry["file"]).resolve()
        is_joined = build in file.parents and file.parent.name == "Unity"
        names = re.findall(r'#include "(.*)"', file.read_text()) if is_joined else [file]
        groups.append(
            tuple(
                Unit(source, directory, command)
                for source in (Path(name).resolve() for name in names)
                if source.suffix in (".c", ".cpp", ".cu")
                and ROOT in source.parents
                and build not in source.parents
            )
        )
    return list(dict.fromkeys(groups))


@cache
def version(tool: str) -> str:
    text = subprocess.run([tool, "--version"], capture_output=True, text=True, check=True).stdout
    return re.sub(r".*Host CPU.*", "", text)


def inputs(unit: Unit) -> list[Path]:
    """Every file that the unit reads, or none if it cannot be preprocessed."""
    rule = subprocess.run(
        [*unit.command, "-M", unit.source], cwd=unit.directory, capture_output=True, text=True, check=False
    )
    if rule.returncode != 0:
        return []
    words = re.findall(r"(?:\\ |\S)+", rule.stdout.replace("\\\n", " "))[1:]
    return [CONFIG, *(unit.directory / word.replace("\\ ", " ") for word in words)]


def fingerprint(unit: Unit, files: list[Path], build: Path) -> str:
    facts = [version(TIDY[0]), version(unit.command[0]), *TIDY, *unit.command]
    facts += [f"{file} {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files]
    text = "\n".join(facts).replace(str(build), "<build>").replace(str(ROOT), "<root>")
    return hashlib.sha256(text.encode()).hexdigest()


def run_tidy(units: list[Unit]) -> subprocess.CompletedProcess[str]:
    """The units share their flags."""
    with tempfile.TemporaryDirectory() as folder:
        source = units[0].source
        if len(units) > 1:
            # Copied, not included: some checks look only at the main file.
            source = Path(folder) / f"joined{source.suffix}"
            source.write_bytes(b"\n".join(unit.source.read_bytes() for unit in units))
        neighbours = dict.fromkeys(f"-iquote{unit.source.parent}" for unit in units)
        # Given the whole database, clang-tidy would check every compilation of this source.
        arguments = [*units[0].command, *neighbours, "-c", str(source)]
        entry = {"directory": str(units[0].directory), "file": str(source), "arguments": arguments}
        (Path(folder) / "compile_commands.json").write_text(json.dumps([entry]))
        return subprocess.run([*TIDY, "-p", folder, str(source)], capture_output=True, text=True, check=False)


def passes_alone(unit: Unit) -> bool:
    result = run_tidy([unit])
    if result.returncode != 0:
        print(f"failed {unit.name}\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


def check(group: list[Unit], build: Path) -> list[str]:
    """Returns "cached", "passed" or "failed" for each unit, having printed any findings."""
    files = {unit: inputs(unit) for unit in group}
    marks = {unit: PASSES / fingerprint(unit, read, build) for unit, read in files.items() if read}
    verdicts = {unit: "cached" for unit, mark in marks.items() if mark.exists()}
    unknown = [unit for unit in group if unit not in verdicts]

    pass_joined = len(unknown) > 1 and run_tidy(unknown).returncode == 0
    for unit in unknown:
        verdicts[unit] = "passed" if pass_joined or passes_alone(unit) else "failed"
        if verdicts[unit] == "passed":
            print(f"passed {unit.name}", flush=True)
    for unit, mark in marks.items():
        # A unit that was edited meanwhile has a new fingerprint.
        if verdicts[unit] != "failed" and mark.name == fingerprint(unit, files[unit], build):
            mark.touch()
    return list(verdicts.values())


def forget_unused_passes() -> None:
    for mark in PASSES.iterdir():
        if mark.stat().st_mtime < time.time() - KEEP_SECONDS:
            mark.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="sources or folders to check (default: all)")
    parser.add_argument("--build", type=Path, default=ROOT / "build-lint", help="a configured build folder")
    parser.add_argument("--jobs", "-j", type=int, default=os.cpu_count())
    options = parser.parse_args()

    build = options.build.resolve()
    if not (build / "compile_commands.json").exists():
        parser.error(f"{build} has no compile_commands.json; run 'make configure PRESET=lint'")
    groups = read_groups(build)
    paths = [path.resolve() for path in options.paths] or [ROOT]
    for path in paths:
        if not any(unit.source.is_relative_to(path) for group in groups for unit in group):
            parser.error(f"the build compiles nothing at {path}")
    chosen = [[unit for unit in group if any(map(unit.source.is_relative_to, paths))] for group in groups]

    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = [
            verdict for each in pool.map(lambda group: check(group, build), chosen) for verdict in each
        ]
    forget_unused_passes()
    print("clang-tidy:", ", ".join(f"{verdicts.count(v)} {v}" for v in ("cached", "passed", "failed")))
    return 1 if "failed" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
