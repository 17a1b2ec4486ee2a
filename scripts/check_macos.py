#!/usr/bin/env python3
"""Compiles the sources in src/ for macOS on arm64. Nothing is linked or run.

Zig brings Clang, libc++ and macOS's headers. The flags are those of the Arm build, and the other libraries'
headers are their newest, as Homebrew would have them. The MPI module and CUDA are left out.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMPILER = [sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos.14.0"]
# Without optimization, debug information or Zig's default sanitizer, generating the code takes little time.
QUICKLY = ["-O0", "-g0", "-fno-sanitize=undefined"]


def complaints(entry: dict[str, str], headers: Path) -> str:
    """What the compiler says of one compile command, if it fails."""
    flags = [word for word in shlex.split(entry["command"]) if word.startswith(("-D", "-std", "-fopenmp"))]
    flags.append("-mcpu=apple_m2" if "+i8mm" in entry["command"] else "-mcpu=apple_m1")
    includes = ["-I", str(ROOT / "src"), "-I", str(ROOT / "include"), "-isystem", str(headers)]
    source = entry["file"].replace("os_linux.cpp", "os_darwin.cpp")
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [*COMPILER, *QUICKLY, *flags, *includes, "-c", source, "-o", f"{scratch}/out.o"],
            env={**os.environ, "ZIG_LOCAL_CACHE_DIR": scratch, "ZIG_GLOBAL_CACHE_DIR": scratch},
            capture_output=True,
            text=True,
        )
    return done.stderr if done.returncode != 0 else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build of the preset arm64")
    parser.add_argument("headers", type=Path, help="the other libraries' include folder")
    args = parser.parse_args()
    entries = json.loads((args.build / "compile_commands.json").read_text())
    wanted = [entry for entry in entries if " -o src/" in entry["command"]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit("".join(pool.map(lambda entry: complaints(entry, args.headers), wanted)) or None)


if __name__ == "__main__":
    main()
