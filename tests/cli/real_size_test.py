"""Checkpoints of the published sizes, as sparse files. $SLUICE is the program's path."""

import json
import lzma
import resource
import struct
import sys
import unittest

from cli_test import MODELS, Case

sys.path.append(str(MODELS))
from sparse import K3, KIMI_LINEAR, published, write_header, write_sparse

PAST_32_BITS = 5 << 30


class RealSizes(Case):
    """The expected totals are those of Moonshot's indexes, and of transformers' models."""

    def inspect(self, config, shards):
        write_sparse(
            self.folder, config, lambda index, _: f"model-{index % shards + 1:05}-of-{shards:06}.safetensors"
        )
        return json.loads(self.output("inspect", self.folder, "--json"))

    def test_kimi_linear(self):
        facts = self.inspect(KIMI_LINEAR, 20)
        self.assertEqual((facts["tensors"]["weights"]["count"], facts["parameters"]), (20493, 49122681728))
        self.assertEqual(facts["tensors"]["weights"], facts["tensors"]["total"])

    def test_kimi_k3(self):
        tensors = self.inspect(K3, 96)["tensors"]
        self.assertEqual(tensors["total"], {"count": 497220, "bytes": 1560860324864})
        for key, total in tensors["total"].items():
            self.assertEqual(tensors["weights"][key] + tensors["vision"][key], total)
        if "SLUICE_SANITIZED" not in self.environment:
            self.assertLess(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, 1e9)

    def test_kimi_k31(self):
        indexer = {"index_topk": 2048, "index_num_heads": 32, "index_head_dim": 128}
        layers = K3["text_config"]["linear_attn_config"]["full_attn_layers"]
        text = K3["text_config"] | {"dsa_config": indexer | {"dsa_layers": layers}}
        facts = self.inspect(K3 | {"model_type": "kimi_k31", "text_config": text}, 96)
        added = len(layers) * (32 * 128 * 1536 + (128 + 32) * 7168 + 2 * 128)
        self.assertEqual(facts["architecture"], "Kimi K3.1")
        self.assertEqual(facts["parameters"], self.inspect(K3, 96)["parameters"] + added)

    def check_release(self, model_type, padding=0):
        release = json.loads(lzma.decompress((MODELS / "releases.json.xz").read_bytes()))[model_type]
        write_sparse(self.folder, release["config"], tensors=release["tensors"])
        facts = json.loads(self.output("inspect", self.folder, "--json"))
        self.assertEqual(facts["parameters"], release["parameters"] - padding)
        self.assertEqual(facts["tensors"]["total"]["count"], len(release["tensors"]))

    def test_glm_5_3_flash(self):
        self.check_release("glm5_next")

    def test_inkling_2_mini(self):
        """transformers drops the rows beyond the last token from the LM head, but not from the embedding."""
        self.check_release("inkling2_loop", padding=(201024 - 200058) * 2304)


class Prefill(Case):
    def bench(self, experts, width, *flags):
        """Four narrow layers of Kimi Linear, of which the last three have experts."""
        shape = {key: value for key, value in KIMI_LINEAR.items() if "expert" in key or "size" in key}
        narrow = {
            "hidden_size": 64,
            "vocab_size": 1024,
            "num_experts": experts,
            "moe_intermediate_size": width,
        }
        write_sparse(self.folder, published(4, 32, **shape | narrow))
        return json.loads(self.output("bench", self.folder, "-p", 2, "-n", 0, "-r", 1, "--json", *flags))

    def test_the_chunk_gives_each_expert_32_rows_if_memory_allows(self):
        self.assertEqual(self.bench(256, 32, "--memory", "3G")["chunk"], 1024)
        self.assertEqual(self.bench(256, 32, "--memory", "1G")["chunk"], 512)

    def test_the_last_experts_do_not_count_as_work(self):
        small, large = (
            self.bench(16, width, "--memory", "1G")["multiply_adds_per_token"] for width in (32, 64)
        )
        self.assertEqual(large - small, 2 * 9 * 3 * 64 * 32)


class LargerThanMemory(Case):
    def write(self, config):
        write_sparse(self.folder, config)

    def placement(self, memory):
        facts = json.loads(self.output("inspect", self.folder, "--memory", memory, "--json"))
        return facts["placement"]

    def test_kimi_linear_reads_only_experts(self):
        self.write(KIMI_LINEAR)
        expert = 3 * 2304 * 1024 * 2
        placement = self.placement(16 << 30)
        self.assertEqual((placement["streamed_sublayers"], placement["streamed_experts"]), (0, 26 * 256))
        self.assertEqual(placement["expert_cache_bytes"], placement["cached_experts"] * expert)
        self.assertGreater(placement["expert_cache_bytes"], 8 << 30)
        missed = 1 - placement["cached_experts"] / (26 * 256)
        self.assertAlmostEqual(placement["expected_disk_bytes_per_token"], 26 * 8 * expert * missed, delta=2)

    def test_k3_reads_its_layers_too(self):
        self.write(K3)
        placement = self.placement(16 << 30)
        held = sum(placement[f"{part}_bytes"] for part in ("resident", "expert_cache", "buffer"))
        self.assertTrue(10 << 30 < held < 15 << 30, held)
        self.assertGreater(placement["streamed_sublayers"], 170)
        self.assertGreater(placement["expected_disk_bytes_per_token"], 120e9)

    def test_the_peak_is_within_the_limit(self):
        """Four layers of Kimi Linear's shape, with 3 GB of experts."""
        shape = {key: value for key, value in KIMI_LINEAR.items() if "expert" in key or "size" in key}
        self.write(published(4, 32, **shape | {"num_experts": 72, "vocab_size": 1024}))
        sizes = ("-p", 4, "-n", 4, "-r", 1)
        report = json.loads(self.output("bench", self.folder, "--memory", "1G", *sizes, "--json"))
        self.assertGreater(report["decode_disk_bytes_per_token"] + report["prefill_disk_bytes_per_token"], 0)
        if "SLUICE_SANITIZED" not in self.environment:
            self.assertLess(report["peak_rss_bytes"], 1 << 30)
        self.assert_fails(self.call("bench", self.folder, "--memory", "100M"), "even if they are streamed")


class LargeOffsets(Case):
    def logits(self, model):
        self.output(
            "logits",
            model,
            "--tokens",
            MODELS / "tokens.json",
            "--last",
            2,
            "--output",
            self.folder / "out.npy",
        )
        return (self.folder / "out.npy").read_bytes()

    def test_safetensors(self):
        model = self.copy_of_kimi()
        raw = (model / "model.safetensors").read_bytes()
        start = 8 + int.from_bytes(raw[:8], "little")
        header = {name: entry for name, entry in json.loads(raw[8:start]).items() if name != "__metadata__"}
        for entry in header.values():
            entry["data_offsets"] = [offset + PAST_32_BITS for offset in entry["data_offsets"]]
        header["vision_tower.huge"] = {
            "dtype": "U8",
            "shape": [PAST_32_BITS],
            "data_offsets": [0, PAST_32_BITS],
        }
        with open(model / "model.safetensors", "wb") as file:
            write_header(file, header)
            file.seek(PAST_32_BITS, 1)
            file.write(raw[start:])
        self.assertEqual(self.logits(model), self.logits(MODELS / "kimi"))

    def test_gguf(self):
        """Moves the last tensor of the header far back."""
        raw = bytearray((MODELS / "llama.gguf").read_bytes())
        field = raw.index(b"output_norm.weight") + len("output_norm.weight") + 4 + 8 + 4
        offset = struct.unpack_from("<Q", raw, field)[0]
        at = -(-(field + 8) // 32) * 32 + offset
        struct.pack_into("<Q", raw, field, offset + PAST_32_BITS)
        with open(self.folder / "far.gguf", "wb") as file:
            file.write(raw[:at])
            file.seek(PAST_32_BITS, 1)
            file.write(raw[at:])
        self.assertEqual(self.logits(self.folder / "far.gguf"), self.logits(MODELS / "llama.gguf"))


if __name__ == "__main__":
    unittest.main()
