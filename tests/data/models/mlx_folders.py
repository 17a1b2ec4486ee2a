"""Checkpoints that mlx-lm or mlx-vlm converts or runs, and their logits according to those."""

import json
import shutil

import kimi_layout
import mlx.core as mx
import mlx_lm
import mlx_vlm.utils
import numpy as np
import torch
from folders import COMMON, HERE, ROWS, TOKENS, VOCABULARY, random_like, temporary_folder
from mlx_vlm.convert import convert


def write_model_logits(name, model):
    model.set_dtype(mx.float32)
    np.array(model(mx.array([TOKENS]))[0, -ROWS:]).tofile(HERE / f"{name}.logits")


def write_mlx_logits(name, config, tensors):
    with temporary_folder(config, tensors) as folder:
        write_model_logits(name, mlx_lm.utils.load_model(folder)[0])


def write_mlx(name, config, tensors, bits):
    """Runs mlx-lm's converter, and keeps the config and the weights."""
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    with temporary_folder(config, tensors) as source:
        mlx_lm.convert(str(source), folder, quantize=True, q_group_size=32, q_bits=bits)
    for file in folder.iterdir():
        if not file.name.startswith(("config.", "model.")):
            file.unlink()
    write_model_logits(name, mlx_lm.utils.load_model(folder)[0])


def write_mlx_vlm(name, config, tensors, bits, side_files=None):
    """Runs mlx-vlm's converter, and keeps the config and the weights."""
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    with temporary_folder(config, tensors, side_files) as source:
        convert(str(source), folder, quantize=True, q_group_size=32, q_bits=bits)
    model = mlx_vlm.utils.load_model(folder)
    model.set_dtype(mx.float32)
    logits = model.language_model(mx.array([TOKENS]), cache=model.language_model.make_cache()).logits
    np.array(logits[0, -ROWS:, :VOCABULARY]).tofile(HERE / f"{name}.logits")
    for file in folder.iterdir():
        if not file.name.startswith(("config.", "model.")):
            file.unlink()


def write_early_kimi(name, source, bits):
    """Early conversions of Kimi Linear keep kv_b_proj whole. mlx-lm no longer writes them."""
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    model, config = mlx_lm.utils.load_model(HERE / source)
    model, config = mlx_lm.utils.quantize_model(model, config, 32, bits)
    folder.mkdir()
    tensors = dict(mlx_lm.utils.tree_flatten(model.parameters()))
    original = mx.load(str(HERE / source / "model.safetensors"))
    for key in [key for key in original if "kv_b_proj" in key]:
        prefix = key.removesuffix("kv_b_proj.weight")
        parts = mx.quantize(original[key], 32, bits)
        attention = model.layers[int(key.split(".")[2])].self_attn
        heads = mx.dequantize(parts[0], *(p.astype(mx.float32) for p in parts[1:]), 32, bits)
        heads = heads.reshape(config["num_attention_heads"], -1, config["kv_lora_rank"])
        own = config["qk_nope_head_dim"]
        for module, weight in ("embed_q", heads[:, :own].swapaxes(1, 2)), ("unembed_out", heads[:, own:]):
            attention[module] = mlx_lm.models.mla.MultiLinear(*weight.shape[::-1])
            attention[module].weight = weight
            tensors = {k: v for k, v in tensors.items() if not k.startswith(prefix + module)}
        for suffix, part in zip(("weight", "scales", "biases"), parts, strict=True):
            tensors[f"{prefix}kv_b_proj.{suffix}"] = part
    mx.save_safetensors(str(folder / "model.safetensors"), tensors)
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    write_model_logits(name, model)


def random_k3(settings, quantisation):
    """A config and tensors in Moonshot's layout. transformers has no K3, so mlx-lm gives its logits."""
    config = {
        "model_type": "kimi_k31" if "dsa_config" in settings else "kimi_k3",
        "text_config": {**COMMON, **settings, "quantization_config": quantisation},
    }
    torch.manual_seed(0)
    tensors = {}
    for key, dtype, shape in kimi_layout.tensors(config):
        if dtype == "U8":
            low, high = (122, 125) if key.endswith("scale") else (0, 256)
            tensors[key] = torch.randint(low, high, shape, dtype=torch.uint8)
        else:
            tensors[key] = random_like(key, torch.empty(shape)).to(
                torch.float32 if dtype == "F32" else torch.bfloat16
            )
        if key.endswith("A_log"):
            tensors[key][settings["linear_attn_config"]["num_heads"] :] = 0
    tensors["vision_tower.encoder.final_layernorm.weight"] = torch.ones(9)
    return config, tensors
