"""The tensors of whole released models and their numbers of parameters, according to transformers."""

import json
import lzma

import torch
import transformers
from folders import HERE, kind_of
from transformers.core_model_loading import revert_weight_conversion

# The defaults of these configs are the releases' sizes. GLM's release pools its indexer's keys in fours.
RELEASES = {"glm5_next": {"index_kpool": 4}, "inkling2_loop": {}}


def describe(model_type, settings):
    config = transformers.AutoConfig.for_model(model_type, text_config=settings)
    with torch.device("meta"):
        model = kind_of(config.to_dict()).from_config(config)
    saved = revert_weight_conversion(model, model.state_dict())
    text = [*model.model.language_model.state_dict().values(), model.lm_head.weight]
    return {
        "config": json.loads(config.to_json_string()),
        "tensors": [[name, "BF16", list(value.shape)] for name, value in sorted(saved.items())],
        "parameters": sum(value.numel() for value in text),
    }


def write_releases():
    releases = {model_type: describe(model_type, settings) for model_type, settings in RELEASES.items()}
    (HERE / "releases.json.xz").write_bytes(lzma.compress(json.dumps(releases).encode()))
