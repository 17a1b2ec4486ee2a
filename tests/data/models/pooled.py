"""Write the tiny random embedders and rerankers in pooled/, and what sentence-transformers makes of them.

Needs torch, transformers 5.27, sentence-transformers 6.3, mlx-lm 0.32, and the sources of llama.cpp that
llama-cpp-python 0.3.38 contains. expected.json holds the inputs and, for each model, its results.
A GGUF file has the weights of the folder with its name. mlx-lm drops the files that declare the pooling, so
only its folders are named after Qwen's models.
"""

import argparse
import json
import multiprocessing
import shutil
import sys
import tempfile
from pathlib import Path

import configs
import mlx.core as mx
import mlx_lm
import numpy as np
import torch
import transformers
from folders import HERE, random_like
from gguf_files import run_converter
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from tokenizers import pre_tokenizers, processors
from transformers.models.qwen3 import modeling_qwen3

POOLED = HERE / "pooled"
CONTEXT = 512
END = "<|endoftext|>"
# "?\n" joins the end of a query to the template, as it does in Qwen's vocabulary.
MERGES = ["y e", "ye s", "n o", "? Ċ", "Ċ Ċ", "Ġ t", "h e", "Ġt he", "e r", "e n", "Ġ a", "Ã ©"]
TEXTS = [
    "Which river is the longest?",
    "a",
    "",
    "  Spaces stay, and so do lines.\n\n",
    "Caf\u00e9, cafe\u0301, 水门 and 😀",
    f"<think>It spells {END} and <|im_end|>.",
    "The gate rises, the water runs, and the wheel turns. " * 7,
]
PROMPT = "Instruct: Find the answer\nQuery:"
DIMENSIONS = 12
QUERY = "Which river is the longest?"
DOCUMENTS = ["The Nile.", "", "Is it {query} or {document}?", " 长江 is long.\n", "No river, yes or no. " * 6]
INSTRUCTION = "Find a passage about water"
USUAL_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
RANK_TEMPLATE = (
    "{%- macro said(role) -%}"
    "{{ messages | selectattr('role', 'eq', role) | map(attribute='content') | first }}"
    "{%- endmacro -%}"
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
    'Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
    "<Instruct>: {{ said('system') or '" + USUAL_INSTRUCTION + "' }}\n"
    "<Query>: {{ said('query') }}\n<Document>: {{ said('document') }}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n\n"
)
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def new_tokenizer(embeds, template):
    """Like Qwen3-Embedding's, an embedder's tokenizer ends each text with a token that is not its EOS."""
    merges = [tuple(merge.split()) for merge in MERGES]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges), END]
    tokenizer = transformers.Qwen2Tokenizer({token: i for i, token in enumerate(tokens)}, merges)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]})
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.model_max_length = CONTEXT
    if embeds:
        ending = processors.TemplateProcessing(f"$A {END}", f"$A $B {END}", [(END, tokens.index(END))])
        steps = [processors.ByteLevel(trim_offsets=False), ending]
        tokenizer.backend_tokenizer.post_processor = processors.Sequence(steps)
    tokenizer.chat_template = template
    return tokenizer


def write_random(folder, kind, template, **settings):
    tokenizer = new_tokenizer(kind is transformers.Qwen3Model, template)
    sizes = configs.SMALL | configs.NARROW_ATTENTION | {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.Qwen3Config(
        **sizes | {"max_position_embeddings": CONTEXT, "num_hidden_layers": 2} | settings,
        vocab_size=len(tokenizer) + 3,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = kind(config)
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        parameter.data = random_like(name, parameter).bfloat16()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def write_embedder(name, mode, template=None, **settings):
    """Qwen3-Embedding has the tensors of a bare decoder, and the config of a causal LM.

    Given a chat template, sentence-transformers declares that each text is a message.
    """
    with tempfile.TemporaryDirectory() as scratch:
        write_random(scratch, transformers.Qwen3Model, template, **settings)
        decoder = Transformer(scratch)
        modules = [decoder, Pooling(decoder.get_embedding_dimension(), mode), Normalize()]
        model = SentenceTransformer(modules=modules, prompts={"query": PROMPT, "document": ""})
        model.save(str(POOLED / name), create_model_card=False)
    path = POOLED / name / "config.json"
    path.write_text(path.read_text().replace("Qwen3Model", "Qwen3ForCausalLM"))


def write_reranker(name, kind, **settings):
    with tempfile.TemporaryDirectory() as scratch:
        write_random(scratch, kind, RANK_TEMPLATE, **settings)
        model = CrossEncoder(scratch, prompts={"query": USUAL_INSTRUCTION}, default_prompt_name="query")
        model.save(str(POOLED / name), create_model_card=False)


def write_gguf(name, published):
    """The converter knows a causal reranker by the name of its folder."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(POOLED / name, Path(scratch, published))
        arguments = [folder, "--outfile", POOLED / f"{name}.gguf", "--outtype", "bf16"]
        process = multiprocessing.get_context("fork").Process(target=run_converter, args=[arguments, "qwen2"])
        process.start()
        process.join()
    assert process.exitcode == 0, name


def write_mlx(name, source):
    """Returns the dequantised weights, by their names in a causal LM."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(POOLED / source, Path(scratch, "model"))
        # mlx-lm does not read a bare decoder.
        transformers.AutoModelForCausalLM.from_pretrained(folder).save_pretrained(folder)
        mlx_lm.convert(str(folder), POOLED / name, quantize=True, q_group_size=32, q_bits=4)
    (POOLED / name / "README.md").unlink()
    model = mlx_lm.utils.load_model(POOLED / name)[0]
    model.set_dtype(mx.float32)
    weights = mlx_lm.utils.tree_flatten(mlx_lm.utils.dequantize_model(model).parameters())
    return {key: torch.tensor(np.array(value)) for key, value in weights}


def widen_transformers():
    """In float32 the reference would have as much rounding error as the results that it judges.

    transformers keeps the norms and RoPE in float32 even in a float64 model.
    """

    def norm(self, x):
        return self.weight * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.variance_epsilon)

    def rope(self, _, position_ids):
        exponents = torch.arange(0, self.config.head_dim, 2).double() / self.config.head_dim
        angles = (position_ids[..., None] / self.config.rope_parameters["rope_theta"] ** exponents).tile(2)
        return angles.cos(), angles.sin()

    modeling_qwen3.Qwen3RMSNorm.forward = norm
    modeling_qwen3.Qwen3RotaryEmbedding.forward = rope


def load(kind, name, weights):
    model = kind(str(POOLED / name), model_kwargs={"dtype": torch.float64})
    if weights:
        model.transformers_model.base_model.load_state_dict(
            {key.removeprefix("model."): value for key, value in weights.items()}
        )
    return model


def listed(values):
    return np.round(values.astype(np.float64), 8).tolist()


def embeddings_of(name, weights=None):
    model = load(SentenceTransformer, name, weights)
    return {
        "embeddings": listed(model.encode(TEXTS)),
        "shortened": listed(model.encode(TEXTS[0], truncate_dim=DIMENSIONS, normalize_embeddings=True)),
        "prompted": listed(model.encode(TEXTS[0], prompt_name="query")),
        "truncated": listed(model.encode(TEXTS[-1] * 2)),
        "tokens": int(model.preprocess(TEXTS)["attention_mask"].sum()),
    }


def scores_of(name, weights=None):
    model = load(CrossEncoder, name, weights)
    pairs = [(QUERY, document) for document in DOCUMENTS]

    def predict(**options):
        if model.num_labels == 1:
            return listed(model.predict(pairs, **options))
        return listed(model.predict(pairs, apply_softmax=True, **options)[:, 1])

    return {"scores": predict(), "instructed": predict(prompt=INSTRUCTION)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="llama.cpp's sources")
    checkout = parser.parse_args().checkout
    sys.path[:0] = [str(checkout), str(checkout / "gguf-py")]
    torch.set_num_threads(1)  # a process that forks must not have started OpenMP's threads
    shutil.rmtree(POOLED, ignore_errors=True)

    # Qwen's 8B models do not tie their embeddings, and the smaller ones do.
    write_embedder("last", "lasttoken", tie_word_embeddings=True)
    write_embedder("mean", "mean", tie_word_embeddings=False)
    write_embedder("messages", "lasttoken", CHAT_TEMPLATE)
    write_reranker("causal", transformers.Qwen3ForCausalLM, tie_word_embeddings=True)
    write_reranker("untied", transformers.Qwen3ForCausalLM, tie_word_embeddings=False)
    write_reranker("one-label", transformers.Qwen3ForSequenceClassification, num_labels=1)
    write_reranker("two-labels", transformers.Qwen3ForSequenceClassification, num_labels=2)
    for name in "last", "mean":
        write_gguf(name, "Qwen3-Embedding")
    for name in "causal", "untied":
        write_gguf(name, "Qwen3-Reranker")

    widen_transformers()
    models = {name: embeddings_of(name) for name in ("last", "mean", "messages")}
    models |= {name: scores_of(name) for name in ("causal", "untied", "one-label", "two-labels")}
    models["qwen3-embedding-mlx"] = embeddings_of("last", write_mlx("qwen3-embedding-mlx", "last"))
    models["qwen3-reranker-mlx"] = scores_of("causal", write_mlx("qwen3-reranker-mlx", "causal"))
    inputs = {"texts": TEXTS, "query": QUERY, "documents": DOCUMENTS, "instruction": INSTRUCTION}
    (POOLED / "expected.json").write_text(json.dumps(inputs | {"models": models}) + "\n")


if __name__ == "__main__":
    main()
