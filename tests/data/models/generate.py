"""Write the tiny random checkpoints in this folder, and their logits according to other libraries.

Needs torch, transformers 5.27, compressed-tensors, mlx-lm 0.32, mlx-vlm 0.8, and llama.cpp at f5e6915c2
with its tools built.
No gain, bias or decay rate is left at its default. NAME.logits holds float32
[positions, vocabulary] for the last positions of tokens.json.

narrow/ has each family as transformers, mlx-lm and llama.cpp's converter write it. quantised/ has each
family as llama-quantize writes it. vision/ has models with a vision tower, and needs ../images first.
"""

import argparse
import json
from pathlib import Path

import configs
import torch
from compressed_folders import write_compressed
from draft_head import random_head, write_head_logits
from folders import (
    HERE,
    TOKENS,
    as_multimodal,
    random_checkpoint,
    write_checkpoint,
    write_logits,
    write_original,
    write_saved,
)
from gguf_files import LlamaCpp
from glm5 import write_glm5
from inkling2 import write_inkling2
from mlx_folders import random_k3, write_early_kimi, write_mlx, write_mlx_logits
from qwen4 import write_qwen4
from releases import write_releases
from vision import write_vision

FUSED = ("--fuse-qkv",)
FUSED_EXPERTS = ("--fuse-qkv", "--fuse-gate-up-exps")


def write_main_set(llama_cpp):
    config, tensors = write_original("kimi", configs.KIMI)
    llama_cpp.quantise("kimi-gguf", config | configs.KIMI_ROUTER, tensors, configs.SIMPLE_BLOCKS)
    llama_cpp.split("kimi-gguf", "kimi", 40)
    write_mlx("kimi-mlx", config, tensors, 4)
    write_early_kimi("kimi-mlx-joined", "kimi", 3)
    k3 = random_k3(configs.K3, configs.MXFP4)
    write_checkpoint("k3", *k3)
    write_mlx_logits("k3", *k3)
    write_mlx("k3-mlx", *k3, 5)

    config, tensors = write_original("llama", {**configs.LLAMA, "rope_scaling": configs.LLAMA3_SCALING})
    llama_cpp.convert("llama.gguf", config, tensors)
    write_logits("llama-yarn", {**config, "rope_scaling": configs.YARN_SCALING}, tensors)
    write_compressed("qwen3-compressed", *write_original("qwen3", configs.QWEN3))
    write_mlx("afmoe-mlx", *write_original("afmoe", configs.AFMOE), 2)

    config, tensors = write_original("qwen3-next", configs.QWEN3_NEXT)
    llama_cpp.convert("qwen3-next.gguf", config, tensors, "--no-mtp")
    # The release states this key, for which mlx-lm's default is not transformers'.
    write_mlx("qwen3-next-mlx", config | configs.EVERY_LAYER_SPARSE | {"norm_topk_prob": True}, tensors, 3)
    write_original("qwen3.5", configs.QWEN35)
    config, tensors = write_original("qwen3.5-moe", configs.QWEN35_MOE)
    head = random_head(config, tensors)
    write_head_logits("qwen3.5-moe-head", config, tensors, head)
    released = as_multimodal(config, tensors, head)
    write_checkpoint("qwen3.5-moe", *released)
    llama_cpp.convert("qwen3.5-moe.gguf", *released)
    write_mlx("qwen3.5-moe-mlx", *released, 6)


def write_qwen3_moe(llama_cpp):
    config, tensors = write_original("qwen3-moe", configs.QWEN3_MOE)
    llama_cpp.convert("qwen3-moe.gguf", config, tensors)
    write_mlx("qwen3-moe-mlx", config, tensors, 4)
    # Everything that the releases leave off, and that GGUF cannot state.
    unusual = {"attention_bias": True, "norm_topk_prob": False, "mlp_only_layers": [0]}
    checkpoint = random_checkpoint(configs.QWEN3_MOE | configs.NARROW_ATTENTION | unusual)
    write_saved("narrow/qwen3-moe-unusual", *checkpoint)
    write_logits("narrow/qwen3-moe-unusual", *checkpoint)


def write_k31(llama_cpp):
    """Only llama.cpp runs Kimi K3.1. Its quantiser never widens an indexer, so the converter must."""
    checkpoint = random_k3(configs.K31, configs.MXFP4)
    write_checkpoint("k31", *checkpoint)
    llama_cpp.convert("k31.gguf", *checkpoint, outtype="f32")
    llama_cpp.write_logits("k31")
    llama_cpp.convert("k31.gguf", *checkpoint)


def write_llama_with_biases(llama_cpp):
    checkpoint = random_checkpoint(configs.NARROW["llama"] | {"attention_bias": True})
    write_saved("narrow/llama-bias", *checkpoint)
    write_logits("narrow/llama-bias", *checkpoint)
    llama_cpp.convert("narrow/llama-bias.gguf", *checkpoint)


def start_narrow(family):
    config, tensors = random_checkpoint(configs.NARROW[family])
    write_logits(f"narrow/{family}", config, tensors)
    return config, tensors


def write_narrow_llama(llama_cpp):
    config, tensors = start_narrow("llama")
    write_saved("narrow/llama", config, tensors)
    write_mlx("narrow/llama-mlx", config, tensors, 8)
    write_logits("narrow/llama-linear", {**config, "rope_scaling": configs.LINEAR_SCALING}, tensors)
    config["rope_scaling"] = configs.UNUSUAL_YARN_SCALING
    write_logits("narrow/llama-yarn", config, tensors)
    llama_cpp.convert("narrow/llama-yarn-fused.gguf", config, tensors, *FUSED)


def write_narrow_hybrids(llama_cpp):
    """The main set has the default conversions of Qwen3-Next and of Qwen3.5 with experts."""
    for family in "qwen3-next", "qwen3.5", "qwen3.5-moe":
        config, tensors = start_narrow(family)
        head = random_head(config, tensors)
        write_head_logits(f"narrow/{family}-head", config, tensors, head)
        released = (config, tensors | head)
        if family == "qwen3.5":
            outer, nested = as_multimodal(config, tensors, head)
            del nested["model.visual.pos_embed.weight"]
            released = (outer | {"vision_config": configs.VISION, "tie_word_embeddings": True}, nested)
            llama_cpp.convert(f"narrow/{family}.gguf", *released)
            write_mlx(f"narrow/{family}-mlx", *released, 4)
        write_saved(f"narrow/{family}", *released)
        flags = FUSED if family == "qwen3.5" else FUSED_EXPERTS
        llama_cpp.convert(f"narrow/{family}-fused.gguf", *released, *flags, "--no-mtp")
        llama_cpp.convert(f"narrow/mtp-{family}-fused.gguf", *released, *flags, "--mtp")


def write_narrow_others(llama_cpp):
    checkpoints = {family: start_narrow(family) for family in ("qwen3", "afmoe", "kimi")}
    for family, checkpoint in checkpoints.items():
        write_saved(f"narrow/{family}", *checkpoint)
    write_mlx("narrow/qwen3-mlx", *checkpoints["qwen3"], 4)
    checkpoints["k3"] = random_k3(configs.NARROW["k3"], configs.MXFP4)
    write_mlx_logits("narrow/k3", *checkpoints["k3"])
    for family, checkpoint in checkpoints.items():
        llama_cpp.convert(f"narrow/{family}.gguf", *checkpoint)
        if family != "k3":  # for which the converter fuses nothing
            llama_cpp.convert(f"narrow/{family}-fused.gguf", *checkpoint, *FUSED)


def write_quantised(llama_cpp):
    flags = {
        "qwen3": FUSED,
        "kimi": FUSED,
        "qwen3-next": (*FUSED_EXPERTS, "--no-mtp"),
        "qwen3.5": ("--no-mtp",),
        "qwen3.5-moe": ("--no-mtp",),
    }
    for family, settings in configs.WIDE.items():
        checkpoint = random_k3(settings, configs.MXFP4) if family == "k3" else random_checkpoint(settings)
        llama_cpp.quantise(
            f"quantised/{family}", *checkpoint, configs.RECIPES[family], *flags.get(family, ())
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="llama.cpp's sources")
    parser.add_argument(
        "tools", type=Path, help="the folder with llama-quantize, the other tools and libllama"
    )
    args = parser.parse_args()
    llama_cpp = LlamaCpp(args.checkout, args.tools)
    torch.set_num_threads(1)  # a process that forks must not have started OpenMP's threads
    (HERE / "tokens.json").write_text(json.dumps(TOKENS) + "\n")
    for folder in "narrow", "quantised":
        (HERE / folder).mkdir(exist_ok=True)
    write_main_set(llama_cpp)
    write_qwen3_moe(llama_cpp)
    write_qwen4(llama_cpp)
    write_glm5(llama_cpp)
    write_k31(llama_cpp)
    write_inkling2(llama_cpp)
    write_llama_with_biases(llama_cpp)
    write_narrow_llama(llama_cpp)
    write_narrow_hybrids(llama_cpp)
    write_narrow_others(llama_cpp)
    write_quantised(llama_cpp)
    write_vision(llama_cpp)
    write_releases()


if __name__ == "__main__":
    main()
