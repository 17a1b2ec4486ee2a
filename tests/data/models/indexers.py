"""Changes to transformers' sparse attention, for the logits that the tests expect."""

import contextlib
import importlib
from functools import partial
from unittest import mock


def modeling(family):
    return importlib.import_module(f"transformers.models.{family}.modeling_{family}")


@contextlib.contextmanager
def stable_ties(*families):
    """Makes transformers give the indexer's ties to the lower position. torch.topk leaves them open."""
    with contextlib.ExitStack() as patches:
        for module in map(modeling, families):
            stable = partial(module.select_topk_indices, deterministic=True)
            patches.enter_context(mock.patch.object(module, "select_topk_indices", stable))
        yield


@contextlib.contextmanager
def first_position_hidden(family):
    """Hides a head's position 0, which has no hidden state before it. It stays in the indexer's group."""
    module = modeling(family)
    build = module.build_attention_mask_from_topk

    def without_first(config, topk_indices, **others):
        topk_indices[:, 1:][topk_indices[:, 1:] == 0] = -1
        return build(config, topk_indices=topk_indices, **others)

    with mock.patch.object(module, "build_attention_mask_from_topk", without_first):
        yield
