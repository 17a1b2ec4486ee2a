"""Checkpoints of the published sizes, as sparse files. $SLUICE is the program's path."""

import json
import math
import resource
import struct
import sys
import unittest

from cli_test import MODELS, Case

sys.path.append(str(MODELS))
import kimi_layout

ELEMENT_BYTES = {"U8": 1, "BF16": 2, "F32": 4}
PAST_32_BITS = 5 << 30


def published(layers, heads, **settings):
    full = [*range(4, layers, 4), layers]
    linear = {"kda_layers": [i for i in range(1, layers) if i not in full], "full_attn_layers": full}
    linear |= {"num_heads": heads, "head_dim": 128, "short_conv_kernel_size": 4, **settings.pop("linear", {})}
    shared = {
        "model_type": "kimi_linear",
        "vocab_size": 163840,
        "first_k_dense_replace": 1,
        "mla_use_nope": True,
    }
    latent = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
    return {
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "linear_attn_config": linear,
        **shared,
        **latent,
        **settings,
    }


KIMI_LINEAR = published(
    27,
    32,
    hidden_size=2304,
    intermediate_size=9216,
    num_experts=256,
    num_experts_per_token=8,
    num_shared_experts=1,
    moe_intermediate_size=1024,
)
K3_TEXT = published(
    93,
    96,
    hidden_size=7168,
    intermediate_size=33792,
    num_experts=896,
    num_experts_per_token=16,
    num_shared_experts=2,
    moe_intermediate_size=3072,
    routed_expert_hidden_size=3584,
    latent_moe_use_norm=True,
    q_lora_rank=1536,
    mla_use_output_gate=True,
    attn_res_block_size=12,
    hidden_act="situ",
    linear={"gate_lower_bound": -5.0, "use_full_rank_gate": True},
)
K3 = {"model_type": "kimi_k3", "text_config": K3_TEXT, "vision_config": {}}


def write_header(file, header):
    text = json.dumps(header).encode()
    file.write(struct.pack("<Q", len(text)) + text)


def write_sparse(folder, config, shard_of):
    """`shard_of(index, name)` names the file of each tensor."""
    headers, ends, weight_map = {}, {}, {}
    for index, (name, dtype, shape) in enumerate(kimi_layout.tensors(config)):
        shard = weight_map[name] = shard_of(index, name)
        start = ends.get(shard, 0)
        ends[shard] = start + math.prod(shape) * ELEMENT_BYTES[dtype]
        headers.setdefault(shard, {})[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [start, ends[shard]],
        }
    for shard, header in headers.items():
        with open(folder / shard, "wb") as file:
            write_header(file, header)
            file.truncate(file.tell() + ends[shard])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text(json.dumps(config))


class RealSizes(Case):
    """The expected totals are those of Moonshot's indexes."""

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


class LargerThanMemory(Case):
    def write(self, config):
        write_sparse(self.folder, config, lambda index, _: f"model-{index // 5000}.safetensors")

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
        field = raw.index(b"rope_freqs.weight") + len("rope_freqs.weight") + 4 + 8 + 4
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
