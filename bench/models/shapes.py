"""The settings and tensors of some releases, by their names in GGUF. Shapes have the slowest axis first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

Settings = dict[str, int | float | bool | str | list[int] | list[float]]


class LongList(list[int]):
    """A list that a file holds as unsigned 64-bit integers."""


@dataclass(frozen=True)
class Matrix:
    name: str
    shape: tuple[int, ...]
    gain: float = 1  # of an output over its input
    sensitive: bool = False  # Q4_K_M gives it six bits
    encoding: str | None = None  # which every mix gives it

    @property
    def deviation(self) -> float:
        return float(self.gain / self.shape[-1] ** 0.5)


@dataclass(frozen=True)
class Floats:
    """Evenly spread between the bounds, and never quantised."""

    name: str
    shape: tuple[int, ...]
    bounds: tuple[float, float] = (1, 1)


Tensor = Matrix | Floats
Tensors = Iterator[Tensor]


@dataclass(frozen=True)
class Model:
    architecture: str
    settings: Settings
    tensors: list[Tensor]


# What a sublayer adds must be small beside the embedding, or all tokens would choose the same experts.
QUIET = 0.1
TAPS = (-0.8, 0.8)
DECAY_RATES = (-16, -1)
DECAY_BIASES = (-7, -2)


def assemble(
    architecture: str,
    settings: Settings,
    hidden: int,
    vocabulary: int,
    layers: list[Tensors],
    output_norm: Tensors | None = None,
) -> Model:
    tensors: list[Tensor] = [
        Matrix("token_embd.weight", (vocabulary, hidden), gain=hidden**0.5),
        *(output_norm or gains(hidden, "output_norm")),
        Matrix("output.weight", (vocabulary, hidden), sensitive=True),
    ]
    for index, layer in enumerate(layers):
        tensors += [replace(tensor, name=f"blk.{index}.{tensor.name}") for tensor in layer]
    common: Settings = {
        "block_count": len(layers),
        "embedding_length": hidden,
        "vocab_size": vocabulary,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    return Model(architecture, common | settings, tensors)


def first_layers(model: Model, count: int) -> Model:
    settings = model.settings | {"block_count": count}
    for key in "attention.head_count_kv", "attention.compress_ratios":
        if isinstance(by_layer := settings.get(key), list):
            settings[key] = by_layer[:count]
    tensors = [
        each
        for each in model.tensors
        if not each.name.startswith("blk.") or int(each.name.split(".")[1]) < count
    ]
    return replace(model, settings=settings, tensors=tensors)


def with_vocabulary(model: Model, size: int) -> Model:
    ends = "token_embd.weight", "output.weight"
    tensors = [
        replace(each, shape=(size, each.shape[1])) if each.name in ends else each for each in model.tensors
    ]
    return replace(model, settings=model.settings | {"vocab_size": size}, tensors=tensors)


def gains(width: int, *names: str) -> Tensors:
    return (Floats(f"{name}.weight", (width,)) for name in names)


def mlp(kind: str, width: int, inner: int, sensitive: bool, stack: tuple[int, ...] = ()) -> Tensors:
    for role in "gate", "up":
        yield Matrix(f"ffn_{role}{kind}.weight", (*stack, inner, width))
    yield Matrix(f"ffn_down{kind}.weight", (*stack, width, inner), QUIET, sensitive)


def router(hidden: int, experts: int, biased: bool) -> Tensors:
    bound = 2 / hidden**0.5
    yield Floats("ffn_gate_inp.weight", (experts, hidden), (-bound, bound))
    if biased:
        yield Floats("exp_probs_b.bias", (experts,), (0, 0))


def low_rank(name: str, hidden: int, rank: int, width: int) -> Tensors:
    yield Matrix(f"{name}_a.weight", (rank, hidden))
    yield Matrix(f"{name}_b.weight", (width, rank))


def kimi_delta(hidden: int, heads: int, is_k3: bool, sensitive: bool) -> Tensors:
    width = heads * 128
    for stream in "qkv":
        yield Matrix(f"attn_{stream}.weight", (width, hidden), sensitive=sensitive and stream == "v")
        yield Floats(f"ssm_conv1d_{stream}.weight", (width, 1, 4), TAPS)
    yield from low_rank("ssm_f", hidden, 128, width)
    yield from [Matrix("ssm_g.weight", (width, hidden))] if is_k3 else low_rank("ssm_g", hidden, 128, width)
    yield Matrix("ssm_beta.weight", (heads, hidden))
    yield Floats("ssm_a", (heads,) if is_k3 else (heads, 1), DECAY_RATES)
    yield Floats("ssm_dt.bias", (width,), DECAY_BIASES)
    yield from gains(128, "ssm_norm")
    yield Matrix("attn_output.weight", (hidden, width), QUIET)


def kimi_latent(hidden: int, heads: int, is_k3: bool) -> Tensors:
    if is_k3:
        yield from low_rank("attn_q", hidden, 1536, heads * 192)
        yield from gains(1536, "attn_q_a_norm")
        yield Matrix("attn_gate.weight", (heads * 128, hidden))
    else:
        yield Matrix("attn_q.weight", (heads * 192, hidden))
    yield Matrix("attn_kv_a_mqa.weight", (576, hidden))
    yield from gains(512, "attn_kv_a_norm")
    yield Matrix("attn_k_b.weight", (heads, 512, 128), gain=0.5)
    yield Matrix("attn_v_b.weight", (heads, 128, 512))
    yield Matrix("attn_output.weight", (hidden, heads * 128), QUIET)


def kimi_settings(heads: int, is_latent: list[bool], experts: int) -> Settings:
    return {
        "context_length": 1048576,
        "attention.head_count": heads,
        "attention.head_count_kv": [int(flag) for flag in is_latent],
        "attention.key_length": 576,
        "attention.value_length": 512,
        "attention.key_length_mla": 192,
        "attention.value_length_mla": 128,
        "attention.kv_lora_rank": 512,
        "rope.dimension_count": 64,
        "ssm.conv_kernel": 4,
        "kda.head_dim": 128,
        "leading_dense_block_count": 1,
        "expert_count": experts,
        "expert_gating_func": 2,
    }


def kimi_linear(experts: int) -> Model:
    hidden, heads, dense, inner = 2304, 32, 9216, 1024
    is_latent = [index % 4 == 3 or index == 26 for index in range(27)]

    def layer(index: int) -> Tensors:
        even = index % 2 == 0
        yield from gains(hidden, "attn_norm", "ffn_norm")
        yield from (
            kimi_latent(hidden, heads, False) if is_latent[index] else kimi_delta(hidden, heads, False, even)
        )
        if index == 0:
            yield from mlp("", hidden, dense, even)
            return
        yield from router(hidden, experts, biased=True)
        yield from mlp("_exps", hidden, inner, even, (experts,))
        yield from mlp("_shexp", hidden, inner, even)

    settings = kimi_settings(heads, is_latent, experts) | {
        "feed_forward_length": dense,
        "expert_feed_forward_length": inner,
        "expert_used_count": 8,
        "expert_shared_count": 1,
        "expert_weights_scale": 2.446,
    }
    return assemble("kimi-linear", settings, hidden, 163840, [layer(index) for index in range(27)])


def lightning_indexer(hidden: int) -> Tensors:
    yield Matrix("indexer.attn_q_b.weight", (32 * 128, 1536), encoding="bf16")
    yield Matrix("indexer.attn_k.weight", (128, hidden), encoding="bf16")
    yield Matrix("indexer.proj.weight", (32, hidden), encoding="bf16")
    yield from gains(128, "indexer.k_norm")
    yield Floats("indexer.k_norm.bias", (128,), (-QUIET, QUIET))


INDEXER_SETTINGS: Settings = {
    "attention.indexer.head_count": 32,
    "attention.indexer.key_length": 128,
    "attention.indexer.top_k": 2048,
}


def k3(experts: int) -> Model:
    """The first four of 93 layers: three of KDA, then one of latent attention."""
    hidden, heads, dense, latent, inner = 7168, 96, 33792, 3584, 3072
    is_latent = [False, False, False, True]

    def layer(index: int) -> Tensors:
        even = index % 2 == 0
        yield from gains(hidden, "attn_norm", "ffn_norm")
        for site in "attn", "ffn":
            yield Floats(f"{site}_res_score.weight", (hidden,), (-0.01, 0.01))
        yield from (
            kimi_latent(hidden, heads, True) if is_latent[index] else kimi_delta(hidden, heads, True, even)
        )
        if index == 0:
            yield from mlp("", hidden, dense, even)
            return
        yield from router(hidden, experts, biased=True)
        yield Matrix("ffn_routed_down.weight", (latent, hidden))
        yield from mlp("_exps", latent, inner, even, (experts,))
        yield from gains(latent, "ffn_routed_norm")
        yield Matrix("ffn_routed_up.weight", (hidden, latent), QUIET)
        yield from mlp("_shexp", hidden, 2 * inner, even)

    settings = kimi_settings(heads, is_latent, experts) | {
        "attention.q_lora_rank": 1536,
        "kda.gate_lower_bound": -5.0,
        "attn_res.block_size": 12,
        "activation.situ_beta": 4.0,
        "activation.situ_linear_beta": 25.0,
        "feed_forward_length": dense,
        "expert_feed_forward_length": inner,
        "expert_latent_length": latent,
        "expert_used_count": 16,
        "expert_shared_count": 2,
        "expert_weights_norm": True,
    }
    model = assemble("kimi-k3", settings, hidden, 163840, [layer(index) for index in range(4)])
    model.tensors.append(Floats("output_res_score.weight", (hidden,), (-0.01, 0.01)))
    return model


def k31(experts: int) -> Model:
    model = k3(experts)
    indexer = [replace(each, name=f"blk.3.{each.name}") for each in lightning_indexer(7168)]
    return Model("kimi-k31", model.settings | INDEXER_SETTINGS, model.tensors + indexer)


def glm5_flash(experts: int) -> Model:
    hidden, heads, dense, inner, streams = 4096, 64, 12288, 2048, 4
    is_latent = [index % 4 == 3 for index in range(45)]
    # llama-quantize leaves these as the converter wrote them.
    unquantized = ("ssm_f_", "ssm_g_", "ssm_beta", "attn_kv_a_mqa", "attn_k_b", "attn_v_b")

    def latent() -> Tensors:
        yield Matrix("attn_q_a.weight", (1536, hidden), encoding="q8_0")
        yield Matrix("attn_q_b.weight", (heads * 256, 1536), encoding="q8_0")
        yield Matrix("attn_kv_a_mqa.weight", (512, hidden))
        yield from gains(1536, "attn_q_a_norm")
        yield from gains(512, "attn_kv_a_norm")
        yield Matrix("attn_k_b.weight", (heads, 512, 256), gain=0.7)
        yield Matrix("attn_v_b.weight", (heads, 256, 512))
        yield Matrix("attn_output.weight", (hidden, heads * 256), QUIET)
        yield from lightning_indexer(hidden)
        yield Matrix("indexer_compressor_gate.weight", (128, hidden), encoding="f32")
        yield Floats("indexer_compressor_ape.weight", (4, 128), (-1, 1))

    def layer(index: int) -> Tensors:
        even = index % 2 == 0
        yield from gains(hidden, "attn_norm", "ffn_norm")
        for site in "attn", "ffn":
            yield Matrix(f"hc_{site}_fn.weight", (streams * (2 + streams), streams * hidden), encoding="f32")
            yield Floats(f"hc_{site}_base.weight", (streams * (2 + streams),), (-1, 1))
            yield from gains(3, f"hc_{site}_scale")
        for each in latent() if is_latent[index] else kimi_delta(hidden, heads, False, even):
            if isinstance(each, Matrix) and each.name.startswith(unquantized):
                yield replace(each, encoding="bf16")
            else:
                yield replace(each, shape=(heads,)) if each.name == "ssm_a" else each
        if index < 3:
            yield from mlp("", hidden, dense, even)
            return
        yield from router(hidden, experts, biased=True)
        yield from mlp("_exps", hidden, inner, even, (experts,))
        yield from mlp("_shexp", hidden, inner, even)

    settings = kimi_settings(heads, is_latent, experts) | INDEXER_SETTINGS
    settings |= {
        "attention.key_length": 512,
        "attention.key_length_mla": 256,
        "attention.value_length_mla": 256,
        "attention.q_lora_rank": 1536,
        "attention.indexer.kpool": 4,
        "attention.indexer.kpool_select_tail": True,
        "rope.dimension_count": 0,
        "kda.gate_lower_bound": -5.0,
        "hyper_connection.count": streams,
        "hyper_connection.sinkhorn_iterations": 20,
        "hyper_connection.epsilon": 1e-6,
        "swiglu_clamp_exp": 10.0,
        "leading_dense_block_count": 3,
        "feed_forward_length": dense,
        "expert_feed_forward_length": inner,
        "expert_used_count": 8,
        "expert_shared_count": 1,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
    }
    return assemble("glm5-next", settings, hidden, 154880, [layer(index) for index in range(45)])


def grouped_attention(
    hidden: int, queries: int, head_dim: int, keys: int = 512, values: int = 4096
) -> Tensors:
    yield Matrix("attn_q.weight", (queries, hidden))
    yield Matrix("attn_k.weight", (keys, hidden))
    yield Matrix("attn_v.weight", (keys, hidden), sensitive=True)
    yield from gains(head_dim, "attn_q_norm", "attn_k_norm")
    yield Matrix("attn_output.weight", (hidden, values), QUIET)


def trinity_mini(experts: int) -> Model:
    hidden, dense, inner = 2048, 6144, 1024

    def layer(index: int) -> Tensors:
        even = index % 2 == 0
        yield from gains(hidden, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        yield from grouped_attention(hidden, 4096, 128)
        yield Matrix("attn_gate.weight", (4096, hidden))
        if index < 2:
            yield from mlp("", hidden, dense, even)
            return
        yield from router(hidden, experts, biased=True)
        yield from mlp("_exps", hidden, inner, even, (experts,))
        yield from mlp("_shexp", hidden, inner, even)

    settings: Settings = {
        "context_length": 131072,
        "attention.head_count": 32,
        "attention.head_count_kv": 4,
        "attention.key_length": 128,
        "attention.value_length": 128,
        "attention.sliding_window": 2048,
        "rope.freq_base": 1e4,
        "leading_dense_block_count": 2,
        "feed_forward_length": dense,
        "expert_feed_forward_length": inner,
        "expert_count": experts,
        "expert_used_count": 8,
        "expert_shared_count": 1,
        "expert_gating_func": 2,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.826,
    }
    return assemble("afmoe", settings, hidden, 200192, [layer(index) for index in range(32)])


def gated_delta(hidden: int, heads: int = 32) -> Tensors:
    values = heads * 128
    yield Matrix("attn_qkv.weight", (4096 + values, hidden))
    yield Floats("ssm_conv1d.weight", (4096 + values, 4), TAPS)
    yield Matrix("attn_gate.weight", (values, hidden))
    yield Matrix("ssm_alpha.weight", (heads, hidden))
    yield Matrix("ssm_beta.weight", (heads, hidden))
    yield Floats("ssm_a", (heads,), DECAY_RATES)
    yield Floats("ssm_dt.bias", (heads,), DECAY_BIASES)
    yield from gains(128, "ssm_norm")
    yield Matrix("ssm_out.weight", (hidden, values), QUIET)


def qwen_settings(heads: int, kv_heads: int, delta_heads: int) -> Settings:
    return {
        "context_length": 262144,
        "full_attention_interval": 4,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "rope.freq_base": 1e7,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": 4,
        "ssm.group_count": 16,
        "ssm.state_size": 128,
        "ssm.time_step_rank": delta_heads,
        "ssm.inner_size": delta_heads * 128,
    }


def qwen_experts(hidden: int, inner: int, experts: int, sensitive: bool) -> Tensors:
    yield from router(hidden, experts, biased=False)
    yield from mlp("_exps", hidden, inner, sensitive, (experts,))
    yield from mlp("_shexp", hidden, inner, sensitive)
    yield Floats("ffn_gate_inp_shexp.weight", (hidden,), (-0.04, 0.04))


def qwen_expert_settings(inner: int, experts: int, used: int) -> Settings:
    return {
        "expert_count": experts,
        "expert_used_count": used,
        "expert_feed_forward_length": inner,
        "expert_shared_feed_forward_length": inner,
    }


def qwen35(
    architecture: str,
    hidden: int,
    layers: int,
    kv_heads: int,
    feed_forward: Callable[[bool], Tensors],
    own: Settings,
) -> Model:
    def layer(index: int) -> Tensors:
        yield from gains(hidden, "attn_norm", "post_attention_norm")
        yield from (
            grouped_attention(hidden, 8192, 256, kv_heads * 256) if index % 4 == 3 else gated_delta(hidden)
        )
        yield from feed_forward(index % 2 == 0)

    settings = qwen_settings(16, kv_heads, 32)
    return assemble(architecture, settings | own, hidden, 248320, [layer(index) for index in range(layers)])


def qwen35_9b(_experts: int) -> Model:
    hidden, inner = 4096, 12288
    return qwen35("qwen35", hidden, 32, 4, partial(mlp, "", hidden, inner), {"feed_forward_length": inner})


def qwen35_35b(experts: int) -> Model:
    hidden, inner = 2048, 512
    feed_forward = partial(qwen_experts, hidden, inner, experts)
    return qwen35("qwen35moe", hidden, 40, 2, feed_forward, qwen_expert_settings(inner, experts, 8))


def flash_next(experts: int) -> Model:
    """The n-gram table is cut like the experts: it has its 320 million rows only with all 512."""
    hidden, inner, streams, rank, ngram_heads = 2560, 640, 4, 320, 16
    wide = streams * hidden
    head_rows = 20_000_000 * experts // 512

    def mixer(name: str, injections: int) -> Tensors:
        yield from gains(wide, f"{name}_norm")
        yield Matrix(f"{name}_down{'_inject' if injections else ''}.weight", (rank + injections, wide))
        yield Matrix(f"{name}_up.weight", (wide, rank))

    def layer(index: int) -> Tensors:
        if index == 1:
            yield Matrix("ple_key.weight", (wide, hidden))
            yield Matrix("ple_value.weight", (hidden, hidden), QUIET)
            yield from gains(wide, "ple_norm_key", "ple_norm_query", "ple_norm_conv")
            yield Floats("ple_conv1d.weight", (wide, 4), (-QUIET, QUIET))
        yield from mixer("hc_attn", streams)
        if index % 4 == 3:
            yield from grouped_attention(hidden, 12288, 256, values=6144)
            yield Matrix("indexer.q_proj.weight", (512, hidden), encoding="bf16")
            yield Matrix("indexer.k_proj.weight", (128, hidden), encoding="bf16")
            yield from gains(128, "indexer.q_norm", "indexer.k_norm")
        else:
            yield from gated_delta(hidden, 48)
        yield from mixer("hc_ffn", streams)
        yield from qwen_experts(hidden, inner, experts, index % 2 == 0)

    settings = qwen_settings(24, 2, 48) | qwen_expert_settings(inner, experts, 10)
    settings |= {
        "hyper_connection.count": streams,
        "hyper_connection.low_rank": rank,
        "attention.indexer.head_count": 4,
        "attention.indexer.key_length": 128,
        "attention.indexer.top_k": 2048,
        "attention.compress_ratios": [0, 0, 0, 4] * 12,
        "embedding_length_per_layer_input": hidden // ngram_heads,
        "ple.layers": [1],
        "ple.ngram_size": 3,
        "ple.heads_per_ngram": 8,
        "ple.conv_kernel": 4,
        "ple.eos_token_id": 248044,
        "ple.layer_multipliers": LongList([23703573157769, 20109073645365, 8052911324071]),
        "ple.head_vocab_sizes": LongList(head_rows - 2 * head - 1 for head in range(ngram_heads)),
        "ple.head_offsets": LongList(head * head_rows for head in range(ngram_heads)),
    }
    model = assemble(
        "qwen4exp", settings, hidden, 248320, [layer(index) for index in range(48)], mixer("output_hc", 0)
    )
    model.tensors.append(
        Matrix(
            "per_layer_token_embd.weight", (ngram_heads * head_rows, hidden // ngram_heads), encoding="iq4_nl"
        )
    )
    return model
