"""The int8 KV cache in whole models with planted outliers. $SLUICE is the program's path."""

import os
import sys
import unittest
from pathlib import Path

from cli_test import MODELS

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
from planted import divergences


class Planted(unittest.TestCase):
    def test_large_channels_and_sinks_keep_the_logits_close(self):
        """A channel that is lost, or that hides the others, gives a divergence of 0.03 or more in these."""
        for family in "kimi", "afmoe", "qwen3.5-moe", "llama":
            for plant in "keys", "queries", "values", "sink-12", "sink-27":
                with self.subTest(family=family, plant=plant):
                    (divergence,) = divergences(os.environ["SLUICE"], MODELS / family, plant, ["int8"], 300)
                    self.assertLess(divergence, 3e-3)
