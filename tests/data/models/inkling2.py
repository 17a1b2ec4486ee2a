"""Inkling 2 in each layout, with and without its loop."""

import json

import configs
import torch
from folders import HERE, random_checkpoint, write_checkpoint, write_logits, write_saved
from mlx_folders import write_mlx_vlm

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
LARGEST_NVFP4 = 6 * 448


def random_inkling(settings):
    """Gives the parameters that are no projections sizes at which they matter, but amplify no rounding."""
    config, tensors = random_checkpoint(settings)
    for key, value in tensors.items():
        if key.endswith("l2_clip.scale"):
            tensors[key] = (0.5 + torch.rand(value.shape)).bfloat16()
        elif "quer" in key or key.endswith(("rel_logits_proj.proj", "static_w")):
            tensors[key] = (torch.randn(value.shape) * 0.4).bfloat16()
        elif key.endswith(("gain_weight", "forget_weight")):
            tensors[key] = value / 4
    return config, tensors


def random_nvfp4(shape):
    """Returns the published tensors by their suffixes, and their values, which are exact in BF16."""
    codes = torch.randint(16, shape, dtype=torch.uint8)
    scales = (torch.rand(*shape[:2], shape[2] // 16) * 64 + 16).to(torch.float8_e4m3fn)
    factors = 2.0 ** torch.randint(-11, -8, shape[:1])
    stored = {
        "": codes[..., 0::2] | codes[..., 1::2] << 4,
        "_scale": scales,
        "_amax": factors * LARGEST_NVFP4,
        "_outer_scale_denominator": torch.tensor([float(LARGEST_NVFP4)]),
    }
    return stored, E2M1[codes.long()] * scales.float().repeat_interleave(16, -1) * factors[:, None, None]


def random_mxfp8(shape):
    codes = (torch.randn(shape) * 64).to(torch.float8_e4m3fn)
    scales = torch.randint(117, 120, (*shape[:2], shape[2] // 32), dtype=torch.uint8)
    return {"": codes, "_scale": scales}, codes.float() * (2.0 ** (scales - 127.0)).repeat_interleave(32, -1)


def with_quantized_experts(tensors):
    """Returns the tensors as released, their values, and hf_quant_config.json. The last layer has MXFP8."""
    last = f"layers.{configs.INKLING_TEXT['num_hidden_layers'] - 1}."
    stored, values = dict(tensors), dict(tensors)
    nvfp4 = {"weight_transform": "nvfp4_nearest", "weight_scale_format": "amax_denominator", "tensors": []}
    mxfp8 = {"weight_transform": "mxfp8_nearest", "tensors": []}
    for key in (key for key in tensors if ".experts." in key):
        group, draw = (mxfp8, random_mxfp8) if last in key else (nvfp4, random_nvfp4)
        parts, values[key] = draw(tensors[key].shape)
        stored |= {key + suffix: part.contiguous() for suffix, part in parts.items()}
        group["tensors"].append(key)
    groups = [nvfp4 | {"weight_block_shape": [1, 16]}, mxfp8 | {"weight_block_shape": [1, 32]}]
    return stored, values, {"quant_method": "inkling2", "model": {"parameter_groups": groups}}


def write_inkling2(llama_cpp):
    config, tensors = random_inkling(configs.INKLING)
    stored, tensors, manifest = with_quantized_experts(tensors)
    write_logits("inkling", config, tensors)
    llama_cpp.quantise("quantised/inkling", config, tensors, ("Q4_0", {}))
    config["quantization_config"] = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    side_files = {"hf_quant_config.json": manifest}
    write_checkpoint("inkling", config, stored)
    (HERE / "inkling/hf_quant_config.json").write_text(json.dumps(manifest) + "\n")
    llama_cpp.convert("inkling.gguf", config, stored, side_files=side_files)
    write_mlx_vlm("inkling-mlx", config, stored, 8, side_files)

    checkpoint = random_inkling(configs.INKLING_DEEP)
    write_logits("narrow/inkling-deep", *checkpoint)
    write_saved("narrow/inkling-deep", *checkpoint)

    checkpoint = random_inkling(configs.INKLING_WITHOUT_LOOP)
    write_logits("inkling2", *checkpoint)
    write_checkpoint("inkling2", *checkpoint)
    llama_cpp.convert("inkling2.gguf", *checkpoint)
