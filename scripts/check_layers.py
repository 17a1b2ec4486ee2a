#!/usr/bin/env python3
"""Checks that the folders in src/ are those in docs/architecture.md, and include only those below them."""

import re
import sys
from pathlib import Path


def faults(root: Path) -> list[str]:
    table = (root / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    order: list[str] = re.findall(r"^\| `(\w+)` \|", table, re.M)
    folders = {path.name for path in (root / "src").iterdir() if path.is_dir()}
    found = [f"src/{name}: is not both in the table and on disk" for name in sorted(folders ^ set(order))]
    for index, name in enumerate(order):
        for source in sorted((root / "src" / name).rglob("*")):
            if source.suffix not in (".h", ".cpp", ".cu", ".cuh", ".in"):
                continue
            for header in re.findall(r'^\s*#\s*include [<"]((?:\.\.|\w+)/[^">]*)', source.read_text(), re.M):
                if header.split("/")[0] in order[:index] or ".." in header:
                    found.append(f"{source.relative_to(root)}: includes {header}, which is not below it")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parent.parent)) or None)
