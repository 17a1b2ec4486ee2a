"""The shape of Inkling-2-Mini, whole or cut to four layers."""

from .shapes import QUIET, TAPS, Floats, Matrix, Model, Settings, Tensors, assemble, gains, router

HIDDEN, HEADS, KV_HEADS, HEAD_DIM, INNER = 2304, 24, 8, 128, 1152
BIAS_DIM, EXTENT, GATE_RANK = 16, 1024, 64
QUERIES = (-1, 1)


def attention(is_full: bool, is_first: bool) -> Tensors:
    if not is_first:
        yield Floats("attn_res_query.weight", (3 if is_full else 1, HIDDEN), QUERIES)
    yield from gains(HIDDEN, *([f"attn_{each}_inp_norm" for each in "qkv"] if is_full else ["attn_norm"]))
    for name in "q", "gate":
        yield Matrix(f"attn_{name}.weight", (HEADS * HEAD_DIM, HIDDEN))
    for name in "kv":
        yield Matrix(f"attn_{name}.weight", (KV_HEADS * HEAD_DIM, HIDDEN), sensitive=name == "v")
        yield Floats(f"attn_{name}_conv.weight", (KV_HEADS * HEAD_DIM, 4), TAPS)
        if is_full:
            yield Matrix(f"attn_{name}_conv_proj.weight", (KV_HEADS * 4, HIDDEN))
    yield Floats("attn_q_clip.weight", (HEADS, HEAD_DIM))
    yield Matrix("attn_sink_proj.weight", (HEADS, HIDDEN))
    yield Matrix("attn_rel.weight", (HEADS * BIAS_DIM, HIDDEN))
    yield Floats("attn_rel_clip.weight", (HEADS, BIAS_DIM))
    yield Floats("attn_rel_bias.weight", (EXTENT, BIAS_DIM), (-0.3, 0.3))
    yield Matrix("attn_output.weight", (HIDDEN, HEADS * HEAD_DIM), QUIET)
    yield Floats("attn_post_conv.weight", (HIDDEN, 4), TAPS)


def message_gates() -> Tensors:
    yield Floats("loop_msg_query.weight", (4, HIDDEN), QUERIES)
    for site in "q", "k", "v", "ffn":
        yield Matrix(f"loop_{site}_ctrl_down.weight", (GATE_RANK, 2 * HIDDEN), encoding="f32")
        for role in "gain", "forget":
            yield Matrix(f"loop_{site}_ctrl_{role}.weight", (HIDDEN, GATE_RANK), QUIET, encoding="f32")


def inkling(experts: int, is_full: list[bool], block_size: int, loop: range) -> Model:
    def layer(index: int) -> Tensors:
        yield from attention(is_full[index], index == 0)
        yield Floats("ffn_res_query.weight", (HIDDEN,), QUERIES)
        yield from gains(HIDDEN, "ffn_norm")
        yield from router(HIDDEN, experts, biased=True)
        yield Matrix("ffn_gate_up_exps.weight", (experts, 2 * INNER, HIDDEN))
        yield Matrix("ffn_down_exps.weight", (experts, HIDDEN, INNER), QUIET, index % 2 == 0)
        yield Floats("ffn_post_conv.weight", (HIDDEN, 4), TAPS)
        if index in loop:
            yield from message_gates()

    settings: Settings = {
        "context_length": 1048576,
        "vocab_size_unpadded": 201024,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
        **{f"attention.{part}_length{kind}": HEAD_DIM for part in ("key", "value") for kind in ("", "_swa")},
        "attention.sliding_window": EXTENT,
        "attention.sliding_window_pattern": [int(not each) for each in is_full],
        "attention.relative_length": BIAS_DIM,
        "attention.relative_extent": EXTENT,
        "attention.qk_clip": 22.627417,
        "attention.relative_clip": 8.0,
        "attention.log_scale_floor": 8192,
        "attention.log_scale_alpha": 0.1,
        "rope.dimension_count": 0,
        "shortconv.l_cache": 4,
        "attn_res.block_size": block_size,
        "final_logit_softcapping": 30.0,
        "activation.situ_beta": 4.0,
        "activation.situ_linear_beta": 25.0,
        "expert_feed_forward_length": INNER,
        "expert_count": experts,
        "expert_used_count": 8,
        "expert_weights_scale": 8.0,
        "loop.start": loop.start,
        "loop.end": loop.stop,
        "loop.count": 3,
        "loop.gate_rank": GATE_RANK,
    }
    model = assemble("inkling2_loop", settings, HIDDEN, 201024, list(map(layer, range(len(is_full)))))
    model.tensors.extend(
        [*gains(HIDDEN, "token_embd_norm"), Floats("output_res_query.weight", (HIDDEN,), QUERIES)]
    )
    return model


def inkling2_mini(experts: int) -> Model:
    return inkling(experts, [index % 6 == 5 for index in range(24)], 6, range(6, 18))


def inkling2_mini_short(experts: int) -> Model:
    """A token passes five sliding layers and a full one, as in each of the release's blocks."""
    return inkling(experts, [False, False, False, True], 1, range(2, 3))
