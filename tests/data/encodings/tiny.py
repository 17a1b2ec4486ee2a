"""The tiny models that are quantised, and what a test expects of the result."""

import json
import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from gguf_blocks import checksum
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
TOKENS = [7 * i % 32 for i in range(12)]
COMMON = {
    "vocab_size": 32,
    "hidden_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
}
DENSE = transformers.Qwen3Config(**COMMON, num_hidden_layers=1, intermediate_size=96)
EXPERTS = transformers.Qwen3_5MoeTextConfig(
    **COMMON,
    num_hidden_layers=2,
    layer_types=["linear_attention", "full_attention"],
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=32,
    linear_value_head_dim=32,
    num_experts=3,
    num_experts_per_tok=2,
    moe_intermediate_size=64,
    shared_expert_intermediate_size=64,
)


def write_original(config, folder):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.data = (torch.randn(weight.shape) / weight.shape[-1] ** 0.5).bfloat16()
    model.save_pretrained(folder)


def tensors_of(folder):
    return load_file(Path(folder, "model.safetensors"))


def modules_of(tensors, suffix):
    """Each module that has a tensor with this suffix, and all its tensors by their suffixes."""
    for module in [name.removesuffix("." + suffix) for name in tensors if name.endswith("." + suffix)]:
        own = [name for name in tensors if name.rpartition(".")[0] == module]
        yield module, {name.rpartition(".")[2]: tensors[name] for name in own}


def write_folder(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    save_file({name: each.contiguous() for name, each in tensors.items()}, folder / "model.safetensors")


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def keep(name, folder):
    """Copies what a writer has saved, as far as it describes the weights."""
    shutil.rmtree(HERE / name, ignore_errors=True)
    (HERE / name).mkdir()
    for file in ["config.json", "hf_quant_config.json", "model.safetensors"]:
        if Path(folder, file).exists():
            shutil.copyfile(Path(folder, file), HERE / name / file)


def write_expected(name, original, weights, exact=None):
    """Writes the last logits that transformers gives if the original's modules have these weights.

    Also writes a checksum for each module in `exact`, which by default has the same names and weights.
    """
    tensors = tensors_of(original) | {f"{module}.weight": weight for module, weight in weights.items()}
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(Path(scratch), config_of(original), tensors)
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            scratch, dtype=torch.float32, output_loading_info=True
        )
    assert not any(report.values()), report
    with torch.no_grad():
        logits = model(torch.tensor([TOKENS])).logits[0, -1]
    modules = {
        module: {"shape": list(weight.shape), "checksum": f"{checksum(weight.numpy().ravel()):016x}"}
        for module, weight in sorted((weights if exact is None else exact).items())
    }
    expected = {"tokens": TOKENS, "logits": [round(each, 6) for each in logits.tolist()], "modules": modules}
    (HERE / f"{name}.json").write_text(json.dumps(expected) + "\n")
