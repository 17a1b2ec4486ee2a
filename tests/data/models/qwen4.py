"""Qwen3.8-Flash-Next and Qwen4 in each layout, and the logits of an MTP head."""

import contextlib

import configs
import torch
from draft_head import GUESSES, LENGTHS
from folders import (
    HERE,
    TOKENS,
    as_multimodal,
    load,
    random_checkpoint,
    random_like,
    write_checkpoint,
    write_folder,
    write_logits,
    write_saved,
)
from indexers import first_position_hidden, stable_ties
from mlx_folders import write_mlx_vlm


def random_head(config, tensors):
    """Under the published names, shaped like the model's last layer."""
    torch.manual_seed(1)
    last, hidden = f"model.layers.{config['num_hidden_layers'] - 1}.", config["hidden_size"]
    blank = {key.replace(last, "mtp.layers.0."): value for key, value in tensors.items() if last in key}
    blank |= {key.replace("model.", "mtp."): value for key, value in tensors.items() if "_mixer." in key}
    for name, width in ("embedding", hidden), ("hidden", config["hc_count"] * hidden):
        blank[f"mtp.fc_{name}.weight"] = torch.empty(hidden, hidden)
        blank[f"mtp.pre_fc_norm_{name}.weight"] = torch.empty(width)
    return {key: random_like(key, value).bfloat16() for key, value in sorted(blank.items())}


def last_streams(model, tokens, first_streams=None):
    """Returns the residual streams after the last layer, which may start from others than the embedding's."""
    seen = []
    with contextlib.ExitStack() as hooks:
        hooks.enter_context(
            model.model.hyper_connection_mixer.register_forward_pre_hook(
                lambda _, given: seen.append(given[0])
            )
        )
        if first_streams is not None:
            hooks.enter_context(
                model.model.layers[0].register_forward_pre_hook(lambda *_: (first_streams[None],))
            )
        model.model(torch.tensor([tokens]), use_cache=False)
    return seen[0][0]


@torch.no_grad()
def write_head_logits(name, config, tensors, head):
    """Works like the function of this name in draft_head.py."""
    model = load(config, tensors)
    own = {key.replace("mtp.", "model."): value for key, value in head.items() if "fc" not in key}
    shared = {key: tensors[key] for key in ("model.embed_tokens.weight", "lm_head.weight")}
    one_layer = {"num_hidden_layers": 1, "layer_types": ["full_attention"], "ple_layer_ids": []}
    layer = load(config | one_layer, own | shared)

    def projected(values, which):
        hidden = config["hidden_size"]
        gain = 1 + head[f"mtp.pre_fc_norm_{which}.weight"].float().view(-1, hidden)
        streams = values.view(len(values), -1, hidden)
        normed = torch.nn.functional.rms_norm(streams, [hidden], eps=config["rms_norm_eps"]) * gain
        return normed @ head[f"mtp.fc_{which}.weight"].float().T

    rows = []
    for length in LENGTHS:
        states = torch.nn.functional.pad(last_streams(model, TOKENS[: length - 1]), (0, 0, 1, 0))
        tokens = TOKENS[:length]
        for _ in range(GUESSES):
            fused = projected(model.model.embed_tokens(torch.tensor(tokens)), "embedding") + projected(
                states, "hidden"
            )
            with first_position_hidden("qwen4_exp"):
                state = last_streams(layer, tokens, fused.flatten(1))[-1:]
            rows.append(model.lm_head(layer.model.hyper_connection_mixer(state)))
            states = torch.cat([states, state])
            tokens.append(int(rows[-1].argmax()))
    torch.cat(rows).numpy().tofile(HERE / f"{name}.logits")


def with_fp8_table(tensors):
    """Returns the tensors with the shards in FP8 under one scale, as released, and then their values."""
    scale = torch.tensor([2**-8])
    stored, values = dict(tensors), dict(tensors)
    for key in (key for key in tensors if ".shard_" in key):
        stored[key] = (tensors[key] / scale).to(torch.float8_e4m3fn)
        stored[key.split("shard_")[0] + "weight_scale"] = scale.clone()
        values[key] = stored[key].float() * scale
    return stored, values


@stable_ties("qwen4_exp", "qwen4_moe", "qwen4")
def write_qwen4(llama_cpp):
    config, tensors = random_checkpoint(configs.FLASH_NEXT)
    write_logits("qwen4-exp", config, tensors)
    head = random_head(config, tensors)
    write_head_logits("qwen4-exp-head", config, tensors, head)
    released = as_multimodal(config, tensors, head)
    write_checkpoint("qwen4-exp", *released)
    llama_cpp.convert("qwen4-exp.gguf", *released)
    llama_cpp.convert("narrow/mtp-qwen4-exp.gguf", *released, "--mtp")
    write_mlx_vlm("qwen4-exp-mlx", config | {"model_type": "qwen4_moe_text"}, tensors, 4)

    # The first of these tokens ends n-grams, and occurs among the rows whose logits are kept.
    config, tensors = random_checkpoint(configs.QWEN4_MOE | {"eos_token_id": [TOKENS[-7], TOKENS[-3]]})
    stored, tensors = with_fp8_table(tensors)
    write_logits("narrow/qwen4-moe", config, tensors)
    write_saved("narrow/qwen4-moe", config, tensors)
    write_folder(HERE / "narrow/qwen4-moe-fp8", config, stored)

    checkpoint = random_checkpoint(configs.QWEN4)
    write_logits("narrow/qwen4", *checkpoint)
    write_saved("narrow/qwen4", *checkpoint)
