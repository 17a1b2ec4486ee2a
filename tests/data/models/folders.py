"""Checkpoints in the Hugging Face layout, and their logits according to transformers."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

HERE = Path(__file__).parent
VOCABULARY = 261
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=300).tolist()
ROWS = 12
COMMON = {
    "vocab_size": VOCABULARY,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "pad_token_id": 258,
}


def write_tokenizer(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    settings = {"eos_token": "<|im_end|>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")


def random_like(name, tensor):
    if not tensor.is_floating_point():  # the constants of a hash
        return tensor
    if name.endswith("A_log"):
        return torch.rand(tensor.shape) * 2
    if name.endswith("dt_bias"):
        return torch.rand(tensor.shape) * 4 - 5
    if name.endswith("bias"):
        return torch.randn(tensor.shape) * 0.2
    if tensor.dim() == 1:
        return 0.5 + torch.rand(tensor.shape)
    return torch.randn(tensor.shape) / tensor.shape[-1] ** 0.5


def narrowed(tensor):
    return tensor.bfloat16() if tensor.is_floating_point() else tensor


def write_folder(folder, config, tensors):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@contextlib.contextmanager
def temporary_folder(config, tensors, side_files=None):
    """`side_files` has the contents of further JSON files, by name."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        write_folder(folder, config, tensors)
        write_tokenizer(folder)
        for name, contents in (side_files or {}).items():
            (folder / name).write_text(json.dumps(contents))
        yield folder


def kind_of(config):
    sees = "vision_config" in config
    return transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM


def random_checkpoint(settings):
    """A config and tensors in the publisher's layout, which transformers restores when it saves."""
    config = {**COMMON, **settings}
    if "text_config" in settings:
        config = settings | {"text_config": COMMON | settings["text_config"]}
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        blank = kind_of(config).from_config(transformers.AutoConfig.from_pretrained(scratch))
        blank.save_pretrained(scratch)
        tensors = load_file(Path(scratch, "model.safetensors"))
    return config, {
        published(key): narrowed(random_like(key, value)) for key, value in sorted(tensors.items())
    }


def write_checkpoint(name, config, tensors):
    write_folder(HERE / name, config, tensors)
    write_tokenizer(HERE / name)
    if name == "kimi":  # whose replies the tests of the program compare
        (HERE / name / "generation_config.json").write_text('{"do_sample": false}\n')


def write_original(name, settings):
    config, tensors = random_checkpoint(settings)
    write_checkpoint(name, config, tensors)
    write_logits(name, config, tensors)
    return config, tensors


def write_saved(name, config, tensors):
    """The folder that save_pretrained writes, as after fine-tuning. A vision tower gets random weights."""
    shutil.rmtree(HERE / name, ignore_errors=True)
    torch.manual_seed(0)
    with temporary_folder(config, tensors) as folder:
        kind_of(config).from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(HERE / name)


def published(name):
    """transformers saves Kimi's dense MLP under the experts' prefix; Moonshot's files do not."""
    for projection in ("gate_proj", "up_proj", "down_proj"):
        name = name.replace(f"block_sparse_moe.{projection}", f"mlp.{projection}")
    return name


def load(config, tensors):
    with temporary_folder(config, tensors) as folder:
        model, report = kind_of(config).from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model


@torch.no_grad()
def write_logits(name, config, tensors):
    load(config, tensors)(torch.tensor([TOKENS])).logits[0, -ROWS:].numpy().tofile(HERE / f"{name}.logits")


def as_multimodal(config, tensors, head):
    """Qwen3.5 as released: nested, with fused experts, beside a vision tower and a draft head."""
    nested = {key.replace("model.", "model.language_model.", 1): value for key, value in tensors.items()}
    for first in [key for key in nested if key.endswith("experts.0.up_proj.weight")]:
        stem = first.removesuffix("0.up_proj.weight")
        gate, up, down = (
            torch.stack([nested.pop(f"{stem}{e}.{role}_proj.weight") for e in range(config["num_experts"])])
            for role in ("gate", "up", "down")
        )
        nested |= {stem + "gate_up_proj": torch.cat([gate, up], 1), stem + "down_proj": down}
    nested |= {"model.visual.pos_embed.weight": torch.ones(3, 5), **head}
    return {"model_type": config["model_type"].removesuffix("_text"), "text_config": config}, nested
