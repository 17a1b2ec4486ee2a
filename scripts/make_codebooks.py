#!/usr/bin/env python3
"""Write src/checkpoint/codebook_entries.h from the grids of the `gguf` package, which must be importable."""

from pathlib import Path
from typing import Any

from gguf import quants

TARGET = Path(__file__).resolve().parent.parent / "src" / "checkpoint" / "codebook_entries.h"
TYPES = {
    "Iq1": quants.IQ1_S,
    "Iq2Xxs": quants.IQ2_XXS,
    "Iq2Xs": quants.IQ2_XS,
    "Iq2S": quants.IQ2_S,
    "Iq3Xxs": quants.IQ3_XXS,
    "Iq3S": quants.IQ3_S,
}
PER_LINE = 8
HEADER = """\
// Written by scripts/make_codebooks.py. The grids are part of the GGUF format, and were read from gguf-py, by
// the ggml authors. Each nibble is the rank of a weight among its type's levels; codebook.h has the rest.
#pragma once

#include <array>
#include <cstdint>

namespace sluice {

// clang-format off
"""


def entries(kind: Any) -> list[int]:
    kind.init_grid()
    return [
        sum(kind.grid_map.index(level) << (i % 4 * 8 + i // 4 * 4) for i, level in enumerate(weights))
        for weights in kind.grid.reshape(kind.grid_shape).tolist()
    ]


def definition(name: str, words: list[int]) -> str:
    lines = [
        "    " + " ".join(f"0x{word:08x}," for word in words[first : first + PER_LINE]) + "\n"
        for first in range(0, len(words), PER_LINE)
    ]
    kind = f"std::array<std::uint32_t, {len(words)}>"
    return f"alignas(64) inline constexpr {kind} k{name}Entries = {{\n{''.join(lines)}}};\n"


def main() -> None:
    tables = "\n".join(definition(name, entries(kind)) for name, kind in TYPES.items())
    TARGET.write_text(f"{HEADER}{tables}// clang-format on\n\n}}  // namespace sluice\n")


if __name__ == "__main__":
    main()
