"""NVFP4, MXFP8 and FP8, as ModelOpt, compressed-tensors, mlx-lm and llama.cpp's converter write them."""

import copy
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from tiny import HERE, TOKENS, keep, modules_of, tensors_of, write_expected


def modelopt_weights(folder):
    from modelopt.torch.quantization.qtensor import MXFP8QTensor, NVFP4QTensor

    weights = {}
    for module, parts in modules_of(tensors_of(folder), "weight_scale"):
        codes, scale = parts["weight"], parts["weight_scale"]
        if "weight_scale_2" in parts:
            packed = NVFP4QTensor(torch.Size([len(codes), 2 * codes.shape[1]]), torch.float32, codes)
            weights[module] = packed.dequantize(
                scale=scale, double_scale=parts["weight_scale_2"], block_sizes={-1: 16}
            )
        elif scale.dtype == torch.uint8:
            weights[module] = MXFP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scale)
        else:
            weights[module] = codes.float() * scale.reshape(-1, 1)
    return weights


def export_with_modelopt(original, folder, formats):
    """`formats` gives the settings of the weights' quantiser for each pattern of modules."""
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    rules = [{"quantizer_name": "*", "enable": False}]
    for pattern, settings in formats.items():
        rules.append({"quantizer_name": f"{pattern}weight_quantizer*", "cfg": copy.deepcopy(settings)})
        if settings is NVFP4 or settings is FP8:
            rules.append({"quantizer_name": f"{pattern}input_quantizer", "cfg": copy.deepcopy(settings)})
    model = transformers.AutoModelForCausalLM.from_pretrained(original)
    mtq.quantize(model, {"quant_cfg": rules, "algorithm": "max"}, lambda each: each(torch.tensor([TOKENS])))
    export_hf_checkpoint(model, export_dir=folder)


NVFP4 = {"num_bits": (2, 1), "block_sizes": {-1: 16, "type": "dynamic", "scale_bits": (4, 3)}}
MXFP8 = {"num_bits": (4, 3), "block_sizes": {-1: 32, "type": "dynamic", "scale_bits": (8, 0)}}
FP8 = {"num_bits": (4, 3), "axis": None}
FP8_BY_ROW = {"num_bits": (4, 3), "axis": 0}


def write_modelopt(original):
    formats = {
        "*.experts.*": NVFP4,
        "*shared_expert.*": NVFP4,
        "*in_proj_qkv.": NVFP4,
        "*in_proj_z.": NVFP4,
        "*out_proj.": MXFP8,
        "*self_attn.[qkv]_proj.": FP8,
        "*self_attn.o_proj.": FP8_BY_ROW,
    }
    with tempfile.TemporaryDirectory() as scratch:
        export_with_modelopt(original, scratch, formats)
        keep("modelopt", scratch)
        write_expected("modelopt", original, modelopt_weights(scratch))


def write_gguf(original):
    """The first layer's experts are NVFP4 and the second's FP8, each with a scale for every expert."""
    import gguf
    from conversion.qwen import Qwen3_5MoeTextModel

    class WithoutTokenizer(Qwen3_5MoeTextModel):
        model_arch = Qwen3_5MoeTextModel.model_arch
        no_mtp = True

        def set_vocab(self):
            self.gguf_writer.add_tokenizer_model("none")

    formats = {
        "*0.mlp.experts.*": NVFP4,
        "*1.mlp.experts.*": FP8,
        "*shared_expert.*": NVFP4,
        "*in_proj_qkv.": NVFP4,
        "*in_proj_z.": NVFP4,
        "*out_proj.": NVFP4,
        "*self_attn.[qkvo]_proj.": FP8,
    }
    with tempfile.TemporaryDirectory() as scratch:
        export_with_modelopt(original, scratch, formats)
        kind = gguf.LlamaFileType.GUESSED  # the default, and the only type that keeps FP8
        WithoutTokenizer(Path(scratch), kind, HERE / "scaled.gguf", model_name="tiny").write()
        weights = modelopt_weights(scratch)
    exact = {
        f"blk.{layer}.ffn_down_exps": torch.stack(
            [weights[f"model.layers.{layer}.mlp.experts.{expert}.down_proj"] for expert in range(3)]
        )
        for layer in range(2)
    }
    exact["blk.0.ffn_up_shexp"] = weights["model.layers.0.mlp.shared_expert.up_proj"]
    exact["blk.1.attn_output"] = weights["model.layers.1.self_attn.o_proj"]
    write_expected("scaled.gguf", original, weights, exact)


def write_compressed_tensors(original):
    from compressed_tensors import BaseCompressor, ModelCompressor
    from compressed_tensors.quantization import (
        QuantizationArgs,
        QuantizationConfig,
        QuantizationScheme,
        apply_quantization_config,
        preset_name_to_scheme,
    )
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    def integers(bits, target):
        weights = QuantizationArgs(num_bits=bits, group_size=32, symmetric=False)
        return QuantizationScheme(targets=[target], weights=weights)

    groups = {
        "nvfp4": preset_name_to_scheme("NVFP4", ["re:.*(gate|down)_proj"]),
        "mxfp8": preset_name_to_scheme("MXFP8", ["re:.*(q|k|v)_proj"]),
        "int4": integers(4, "re:.*up_proj"),
        "int8": integers(8, "re:.*o_proj"),
    }
    model = transformers.AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
    apply_quantization_config(model, QuantizationConfig(config_groups=groups))
    schemes = {}
    for name, module in model.named_modules():
        if not hasattr(module, "quantization_scheme"):
            continue
        schemes[name] = module.quantization_scheme
        settings = schemes[name].weights
        blocks = module.weight.data.unflatten(-1, (-1, settings.group_size))
        if hasattr(module, "weight_global_scale"):
            module.weight_global_scale.data = generate_gparam(blocks.min(), blocks.max())
            module.input_global_scale.data.fill_(3)
        global_scale = getattr(module, "weight_global_scale", None)
        scale, zero = calculate_qparams(blocks.amin(-1), blocks.amax(-1), settings, global_scale)
        # Scales of 16 bits make the library's products exact.
        module.weight_scale.data = scale if global_scale is not None else scale.bfloat16().float()
        module.weight_zero_point.data = zero
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        compressor.update_config(scratch)
        keep("compressed-tensors", scratch)

    weights, exact = {}, {}
    for module, parts in modules_of(tensors_of(HERE / "compressed-tensors"), "weight_scale"):
        scheme = schemes[module]
        if "weight_global_scale" in parts:  # the library's own function for the whole would round to BF16
            from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
            from compressed_tensors.quantization import dequantize

            rows, pairs = parts["weight_packed"].shape
            codes = unpack_fp4_from_uint8(parts["weight_packed"], rows, 2 * pairs, torch.float32)
            weights[module] = dequantize(
                codes,
                parts["weight_scale"].float(),
                args=scheme.weights,
                global_scale=parts["weight_global_scale"],
            )
        else:
            reader = BaseCompressor.get_value_from_registry(scheme.format)
            weights[module] = exact[module] = reader.decompress(parts, scheme)["weight"].float()
    write_expected("compressed-tensors", original, weights, exact)


def write_mlx(original):
    """Experts in nvfp4, the first layer's with a scale for each; the rest in nvfp4 or mxfp8."""
    import mlx.core as mx
    from mlx_lm import utils

    def choose(path, _module):
        if "switch_mlp" in path or "shared_expert." in path or "in_proj_qkv" in path:
            return {"mode": "nvfp4", "group_size": 16, "bits": 4} | (
                {"global_scale": True} if "0.mlp.switch_mlp" in path else {}
            )
        return {"mode": "mxfp8", "group_size": 32, "bits": 8} if path.endswith("_proj") else False

    with tempfile.TemporaryDirectory() as fused:  # mlx-lm takes only stacked experts, as Qwen publishes them
        transformers.AutoModelForCausalLM.from_pretrained(original).save_pretrained(
            fused, save_original_format=False
        )
        model, config = utils.load_model(
            Path(fused), model_config={"model_type": "qwen3_5_moe", "full_attention_interval": 2}
        )
    model, config = utils.quantize_model(model, config, 16, 4, "nvfp4", quant_predicate=choose)
    with tempfile.TemporaryDirectory() as scratch:
        utils.save_model(scratch, model)
        utils.save_config(config, Path(scratch, "config.json"))
        keep("mlx", scratch)

    def widened(mode, codes, scales, global_scale=None):
        values = mx.dequantize(codes, scales, mode=mode, global_scale=global_scale, dtype=mx.float32)
        return torch.from_numpy(np.array(values))

    weights, exact = {}, {}
    for module, parts in modules_of(mx.load(str(HERE / "mlx/model.safetensors")), "scales"):
        mode = config["quantization"][module]["mode"]
        name = module.removeprefix("language_model.")
        if "switch_mlp" not in module:
            weights[name] = exact[module] = widened(mode, parts["weight"], parts["scales"])
            continue
        largest = parts.get("global_scale", [None] * 3)
        experts = [
            widened(mode, *each) for each in zip(parts["weight"], parts["scales"], largest, strict=True)
        ]
        exact[module] = torch.stack(experts)
        weights |= {name.replace("switch_mlp", f"experts.{i}"): each for i, each in enumerate(experts)}
    write_expected("mlx", original, weights, exact)
