"""AWQ and GPTQ, as AutoAWQ, GPTQModel and AutoRound write them.

AutoRound runs whole. Of the other two, the packers and the configs are used, on weights that are rounded
to the nearest code, since their searches change nothing in the format.
"""

import tempfile
from pathlib import Path

import torch
import transformers
from tiny import HERE, config_of, keep, modules_of, tensors_of, write_expected, write_folder


def rounded(weight, bits, group, symmetric=False):
    """A layer with the rounded weights, their scales and their zero points, some of which are 0."""
    rows, cols = weight.shape
    shape = (rows, -(-cols // group))
    scales = ((0.5 + torch.rand(shape)) * weight.abs().max() / 2**bits).half().float()
    zeros = torch.full(shape, 2 ** (bits - 1)) if symmetric else torch.randint(2**bits, shape)
    scale, zero = (each.repeat_interleave(group, 1)[:, :cols] for each in (scales, zeros))
    layer = torch.nn.Linear(cols, rows, bias=False)
    layer.weight.data = ((weight / scale + zero).round().clamp(0, 2**bits - 1) - zero) * scale
    return layer, scales, zeros


def write_packed(name, original, declaration, pack):
    """pack(module, weight) returns the module's tensors and the weights that they stand for."""
    torch.manual_seed(0)
    tensors, weights = tensors_of(original), {}
    for module in [key.removesuffix(".weight") for key in tensors if key.endswith("_proj.weight")]:
        parts, weights[module] = pack(module, tensors.pop(module + ".weight").float())
        tensors |= {f"{module}.{suffix}": part for suffix, part in parts.items()}
    write_folder(HERE / name, config_of(original) | {"quantization_config": declaration}, tensors)
    write_expected(name, original, weights)


def write_awq(original):
    from awq.models._config import AwqConfig
    from awq.modules.linear import WQLinear_GEMM

    def pack(_module, weight):
        layer, scales, zeros = rounded(weight, 4, 32)
        packed = WQLinear_GEMM.from_linear(layer, 4, 32, scales=scales.T, zeros=zeros.T)
        return packed.state_dict(), layer.weight.data

    write_packed("awq", original, AwqConfig(q_group_size=32, version="GEMM").to_transformers_dict(), pack)


def write_gptqmodel(name, original, layout):
    """Every width, a symmetric module, one group for a row, and a last group that is partial."""
    import gptqmodel
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    dynamic = {
        r".*\.q_proj": {"bits": 2},
        r".*\.k_proj": {"bits": 8},
        r".*\.v_proj": {"sym": True},
        r".*\.o_proj": {"group_size": -1},
        r".*\.up_proj": {"bits": 3},
        r".*\.down_proj": {"group_size": 64},
    }
    config = gptqmodel.QuantizeConfig(
        bits=4,
        group_size=32,
        sym=False,
        desc_act=False,
        dynamic=dynamic,
        format=layout,
        offload_to_disk=False,
    )
    config.meta_set_versionable("quantizer", [f"gptqmodel:{gptqmodel.__version__}"])

    def pack(module, weight):
        bits, size, sym = (
            config.dynamic_get(module, key, getattr(config, key)) for key in ("bits", "group_size", "sym")
        )
        rows, cols = weight.shape
        group = cols if size == -1 else size
        layer, scales, zeros = rounded(weight, bits, group, sym)
        packed = TorchLinear(bits, size, sym, False, cols, rows, bias=False, register_buffers=True)
        packed.pack_original(layer, scales, zeros, torch.arange(cols, dtype=torch.int32) // group)
        if layout == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, config)
        return packed.state_dict(), layer.weight.data

    write_packed(name, original, config.to_dict(), pack)


def write_auto_round(name, original, layout, **settings):
    from auto_round import AutoRound
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
    from awq.utils.packing_utils import dequantize_gemm
    from tokenizers import Tokenizer, models

    model = transformers.AutoModelForCausalLM.from_pretrained(original)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))
    with tempfile.TemporaryDirectory() as scratch:
        writer = AutoRound(model, tokenizer, iters=0, disable_opt_rtn=True, group_size=32, **settings)
        writer.quantize_and_save(scratch, format=layout)
        keep(name, next(Path(scratch).rglob("config.json")).parent)

    packing = config_of(HERE / name)["quantization_config"].get("packing_format", layout)
    weights = {}
    for module, parts in modules_of(tensors_of(HERE / name), "qweight"):
        scales = parts["scales"].float()
        if packing.endswith("awq"):
            weights[module] = dequantize_gemm(parts["qweight"], parts["qzeros"], scales, 4, 32).T.contiguous()
            continue
        rows, cols = scales.shape[1], 32 * len(scales)
        reader = qlinear_torch_zp if packing.endswith("auto_gptq") else qlinear_torch
        layer = reader.QuantLinear(32 * len(parts["qweight"]) // cols, 32, cols, rows, False)
        layer.qweight, layer.qzeros, layer.scales = parts["qweight"], parts["qzeros"], scales
        weights[module] = layer(torch.eye(cols)).T.contiguous()
    write_expected(name, original, weights)
