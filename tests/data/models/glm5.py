"""GLM-5.3-Flash in each layout, and the logits of its MTP head."""

import configs
import torch
from draft_head import GUESSES, LENGTHS
from folders import (
    HERE,
    TOKENS,
    load,
    random_checkpoint,
    random_like,
    write_checkpoint,
    write_logits,
    write_saved,
)
from indexers import first_position_hidden, stable_ties
from mlx_folders import write_mlx_vlm

LAYERS = "model.language_model.layers."
# This layer has an indexer and experts, as the head does.
MODEL_LAYER = 1


def random_head(config, tensors):
    """Under the published names, which make it the layer after the last."""
    torch.manual_seed(1)
    like, hidden = f"{LAYERS}{MODEL_LAYER}.", config["text_config"]["hidden_size"]
    blank = {
        key.removeprefix(like): value for key, value in tensors.items() if like in key and "hc_" not in key
    }
    blank |= {f"{name}.weight": torch.empty(hidden) for name in ("enorm", "hnorm", "shared_head.norm")}
    blank["eh_proj.weight"] = torch.empty(hidden, 2 * hidden)
    return {key: random_like(key, value).bfloat16() for key, value in sorted(blank.items())}


@torch.no_grad()
def write_head_logits(name, config, tensors, head):
    """Works like the function of this name in draft_head.py. transformers has only the head's sublayers."""
    model = load(config, tensors)
    decoder = model.model.language_model
    replaced = {f"{LAYERS}{MODEL_LAYER}.{key}": value for key, value in head.items()}
    layer = load(config, {key: replaced.get(key, value) for key, value in tensors.items()})
    layer = layer.model.language_model.layers[MODEL_LAYER]

    def normed(values, norm):
        weight = head[f"{norm}.weight"].float()
        return torch.nn.functional.rms_norm(
            values, weight.shape, weight, config["text_config"]["rms_norm_eps"]
        )

    rows = []
    for length in LENGTHS:
        states = decoder(torch.tensor([TOKENS[: length - 1]]), use_cache=False).last_hidden_state
        states = torch.nn.functional.pad(states, (0, 0, 1, 0))
        tokens = TOKENS[:length]
        for _ in range(GUESSES):
            pairs = [normed(decoder.embed_tokens(torch.tensor([tokens])), "enorm"), normed(states, "hnorm")]
            stream = torch.cat(pairs, -1) @ head["eh_proj.weight"].float().T
            with first_position_hidden("glm5_next"):
                stream += layer.self_attn(layer.input_layernorm(stream), torch.arange(len(tokens) + 1)[None])[
                    0
                ]
            stream += layer.mlp(layer.post_attention_layernorm(stream))
            state = normed(stream[:, -1:], "shared_head.norm")
            rows.append(model.lm_head(state)[0])
            states = torch.cat([states, state], 1)
            tokens.append(int(rows[-1].argmax()))
    torch.cat(rows).numpy().tofile(HERE / f"{name}.logits")


@stable_ties("glm5_next")
def write_glm5(llama_cpp):
    config, tensors = random_checkpoint(configs.GLM5)
    write_logits("glm5", config, tensors)
    head = random_head(config, tensors)
    write_head_logits("glm5-head", config, tensors, head)
    llama_cpp.quantise("quantised/glm5", config, tensors, ("Q4_0", {}), "--no-mtp")
    config["text_config"]["num_nextn_predict_layers"] = 1
    tensors |= {
        f"{LAYERS}{configs.GLM5_TEXT['num_hidden_layers']}.{key}": value for key, value in head.items()
    }
    write_checkpoint("glm5", config, tensors)
    llama_cpp.convert("glm5.gguf", config, tensors)
    llama_cpp.convert("narrow/mtp-glm5.gguf", config, tensors, "--mtp")
    write_mlx_vlm("glm5-mlx", config, tensors, 4)

    checkpoint = random_checkpoint(configs.GLM5_UNUSUAL)
    write_logits("narrow/glm5", *checkpoint)
    write_saved("narrow/glm5", *checkpoint)
