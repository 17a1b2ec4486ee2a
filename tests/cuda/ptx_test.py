"""nvcc's code for the kernels of ops/arithmetic.h. $PTX lists its files."""

import os
import re
import unittest
from pathlib import Path


class Ptx(unittest.TestCase):
    def test_every_operation_rounds_to_the_nearest_and_flushes_denormals(self):
        # ptxas may fuse only operations that name no rounding, and "approx" or "full" would round otherwise.
        text = "".join(Path(path).read_text() for path in os.environ["PTX"].split(":"))
        kernels = text.split(".entry ")[1:]
        for name in ("multiply_few", "multiply_many", "sum_routes"):
            (body,) = (kernel for kernel in kernels if name in kernel.partition("(")[0])
            used = set(re.findall(r"\b(?:add|sub|mul|mad|fma|div|rcp|ex2|tanh)[.\w]*\.f32\b", body))
            self.assertIn("fma.rn.ftz.f32", used, name)
            self.assertEqual({each.partition(".")[2] for each in used}, {"rn.ftz.f32"}, name)


if __name__ == "__main__":
    unittest.main()
