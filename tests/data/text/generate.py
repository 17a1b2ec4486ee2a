#!/usr/bin/env python3
"""Rewrite this folder's toy vocabularies and expected results, using the reference libraries.

Needs: pip install jinja2 sentencepiece tiktoken tokenizers transformers
"""

import base64
import io
import json
import random
from pathlib import Path

import sentencepiece
import tiktoken
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers.utils.chat_template_utils import _compile_jinja_template

HERE = Path(__file__).parent
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>", "<think>>"]
# Each lies on a boundary that some split pattern or normaliser treats specially.
FRAGMENTS = [
    *"aA7 \n\r\t.!-你。カ한ไé😀٣½ǅª\u0301\u0323\u180e\u3000\x85\x00",
    *["the", " sea", "Tide", "'s", "'LL", "'ſ", "12", "1234567", "  ", "\n\n", "e\u0301", "\u1112\u1161"],
]


def random_texts(seed, count):
    generator = random.Random(seed)
    return ["".join(generator.choices(FRAGMENTS, k=generator.randint(1, 14))) for _ in range(count)]


TEXTS = [
    "",
    " ",
    "the sea's Tide",
    "你。\n\n你",
    "1234567 12 12345678901",
    "a \u180e a",
    *random_texts(1, 50),
]


def write_lines(name, rows):
    (HERE / name).write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def split(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def word_pattern(letters, number):
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letters}]+|{number}"
        rf"| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def o200k_pattern():
    lead, tail = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    return (
        rf"{lead}{upper}*{lower}+{tail}|{lead}{upper}+{lower}*{tail}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def byte_level_schemes():
    """The pre-tokenizer's steps, by the name that a GGUF gives them."""
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return {
        "gpt-2": [gpt2],
        "smollm": [pre_tokenizers.Digits(individual_digits=True), gpt2],
        "qwen2": [split(word_pattern(r"\p{L}", r"\p{N}")), spell],
        "qwen35": [split(word_pattern(r"\p{L}\p{M}", r"\p{N}")), spell],
        "llama-bpe": [split(word_pattern(r"\p{L}", r"\p{N}{1,3}")), spell],
        "inkling2": [split(o200k_pattern()), spell],
        "afmoe": [
            pre_tokenizers.Digits(individual_digits=False),
            split(r"\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510}"),
            split(r"\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)"),
            split(r"\A\p{Nd}{3}|\G\p{Nd}{3}"),
            split(r"[\u4E00-\u9FFF\u3040-\u30FF]+|[\u0E00-\u0E7F]+|[\uAC00-\uD7AF\u1100-\u11FF]+"),
            split(
                r"[!-/:-@][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"
                r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
            ),
            spell,
        ],
    }


def vector(name, patch, encode):
    return {"name": name, "patch": patch, "ids": [encode(text) for text in TEXTS]}


def tokenizer_vector(name, tokenizer):
    whole = json.loads(tokenizer.to_str())
    patch = {key: whole[key] for key in ("normalizer", "pre_tokenizer")}
    patch["model"] = {"ignore_merges": whole["model"]["ignore_merges"]}
    return vector(name, patch, lambda text: tokenizer.encode(text).ids)


def train_byte_level():
    """Trained without splitting, so merges cross every boundary and a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=800, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(TEXTS * 4 + random_texts(2, 400), trainer)
    tokenizer.add_special_tokens(CONTROLS)
    write_lines("byte_level.json", [json.loads(tokenizer.to_str())])
    return tokenizer


def byte_level_vectors(tokenizer):
    for name, steps in byte_level_schemes().items():
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC()] if name.startswith("qwen") else [])
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        tokenizer.model.ignore_merges = name in ("llama-bpe", "inkling2")
        yield tokenizer_vector(name, tokenizer)


def kimi_vector(tokenizer):
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(printable)))}
    vocabulary = tokenizer.get_vocab(with_added_tokens=False)
    ranks = {
        bytes(map(byte_of.get, token)): vocabulary[token] for token in sorted(vocabulary, key=vocabulary.get)
    }
    (HERE / "tiktoken.model").write_bytes(
        b"".join(b"%s %d\n" % (base64.b64encode(t), r) for t, r in ranks.items())
    )
    lead, tail = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    upper, lower = (
        rf"[{case}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for case in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
    )
    pattern = (
        rf"[\p{{Han}}]+|{lead}{upper}*{lower}+{tail}|{lead}{upper}+{lower}*{tail}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    encoding = tiktoken.Encoding("toy", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return vector("kimi-k2", {}, encoding.encode_ordinary)


def sentencepiece_vectors():
    """One model with Llama 2's settings: as a GGUF's metadata, and in both forms of tokenizer.json."""
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text.replace("😀", "").replace("\x00", "") for text in TEXTS),
        model_writer=proto,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    ids = range(model.get_piece_size())
    pieces = [model.id_to_piece(i) for i in ids]
    types = [
        2 if model.is_unknown(i) else 3 if model.is_control(i) else 6 if model.is_byte(i) else 1 for i in ids
    ]
    keys = {
        "model": "llama",
        "tokens": pieces,
        "token_type": types,
        "scores": [model.get_score(i) for i in ids],
    }
    yield vector(
        "sentencepiece", {f"tokenizer.ggml.{key}": value for key, value in keys.items()}, model.encode
    )

    merges = [(p[:i], p[i:]) for p in pieces for i in range(1, len(p)) if p[:i] in pieces and p[i:] in pieces]
    tokenizer = Tokenizer(models.BPE(dict(zip(pieces, ids, strict=True)), merges, byte_fallback=True))
    write_lines("characters.json", [json.loads(tokenizer.to_str())])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    yield tokenizer_vector("prepend", tokenizer)
    tokenizer.normalizer = normalizers.Sequence([])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    yield tokenizer_vector("metaspace", tokenizer)


def main():
    tokenizer = train_byte_level()
    write_lines("texts.json", [TEXTS])
    write_lines(
        "ids.jsonl", [*byte_level_vectors(tokenizer), kimi_vector(tokenizer), *sentencepiece_vectors()]
    )
    cases = [json.loads(line) for line in (HERE / "jinja.jsonl").read_text().splitlines()]
    write_lines("jinja.jsonl", [[source, _compile_jinja_template(source).render()] for source, *_ in cases])


if __name__ == "__main__":
    main()
