"""GGUF files from llama.cpp's converter and quantiser, and the quantised ones' logits from its library."""

import ctypes
import json
import logging
import multiprocessing
import random
import string
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from folders import HERE, ROWS, TOKENS, VOCABULARY, temporary_folder

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "afmoe": "AfmoeForCausalLM",
    "qwen3_next": "Qwen3NextForCausalLM",
    "qwen3_5": "Qwen3_5ForConditionalGeneration",
    "qwen3_5_text": "Qwen3_5ForCausalLM",
    "qwen3_5_moe": "Qwen3_5MoeForConditionalGeneration",
    "qwen3_5_moe_text": "Qwen3_5MoeForCausalLM",
    "qwen4_exp": "Qwen4ExpForConditionalGeneration",
    "kimi_linear": "KimiLinearForCausalLM",
    "kimi_k3": "KimiK3ForConditionalGeneration",
    "kimi_k31": "KimiK31ForConditionalGeneration",
    "glm5_next": "Glm5NextForConditionalGeneration",
    "inkling2": "Inkling2ForConditionalGeneration",
    "inkling2_loop": "Inkling2LoopForConditionalGeneration",
}


class Opaque(ctypes.Structure):
    """A structure of llama.h that is only passed on. It is larger than any of them."""

    _fields_ = (("words", ctypes.c_uint64 * 64),)


class ContextParams(ctypes.Structure):
    """llama_context_params, as of the commit that generate.py names."""

    _fields_ = (
        ("n_ctx", ctypes.c_uint32),
        ("batches_and_outputs", ctypes.c_uint32 * 6),
        ("n_threads", ctypes.c_int32),
        ("n_threads_batch", ctypes.c_int32),
        ("other_types", ctypes.c_int * 4),
        ("flash_attn_type", ctypes.c_int),
        ("rope", ctypes.c_float * 7),
        ("callback", ctypes.c_void_p * 2),
        ("type_k", ctypes.c_int),
        ("type_v", ctypes.c_int),
        ("rest", Opaque),
    )


def add_merge(folder):
    """llama.cpp needs at least one merge. This one joins two bytes that UTF-8 never has."""
    path = folder / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary["þÿ"] = len(vocabulary)
    tokenizer["model"]["merges"] = [["þ", "ÿ"]]
    path.write_text(json.dumps(tokenizer))


def run_converter(arguments, pre_tokenizer="gpt-2"):
    import conversion.base
    import convert_hf_to_gguf

    # The converter knows pre-tokenizers by a hash of published vocabularies, and so no tiny one.
    conversion.base.TextModel.get_vocab_base_pre = lambda *_: pre_tokenizer
    # GLM's converter looks up special tokens that the tiny vocabulary lacks.
    conversion.base.TextModel._set_vocab_glm = conversion.base.TextModel._set_vocab_gpt2
    logging.disable(logging.INFO)
    sys.argv[1:] = map(str, arguments)
    convert_hf_to_gguf.main()


def llama_calls(path, prefix):
    """Returns two ways to call a library's functions: with a given result, and for an address."""
    library = ctypes.CDLL(str(path))

    def call(name, result, *arguments):
        function = library[prefix + name]
        function.restype = result
        return function(*arguments)

    def pointer(name, *arguments):
        address = call(name, ctypes.c_void_p, *arguments)
        assert address, name
        return ctypes.c_void_p(address)

    return call, pointer


def open_context(tools, path):
    """A model and a context that computes in f32 throughout: the cache is F32, and flash attention is off."""
    call, pointer = llama_calls(tools / "libllama.so", "llama_")
    call("backend_init", None)
    model = pointer("model_load_from_file", bytes(path), call("model_default_params", Opaque))
    params = call("context_default_params", ContextParams)
    assert (params.flash_attn_type, params.type_k, params.type_v) == (-1, 1, 1), "llama.h has changed"
    params.flash_attn_type = params.type_k = params.type_v = 0
    params.n_threads = params.n_threads_batch = 1
    return model, pointer("init_from_model", model, params)


class LlamaCpp:
    def __init__(self, checkout, tools):
        sys.path[:0] = [str(checkout), str(checkout / "gguf-py")]
        self.tools = tools.resolve()

    def run(self, tool, *arguments, folder):
        """Names are relative to `folder`, because the tools record some of them in their output."""
        done = subprocess.run([self.tools / tool, *map(str, arguments)], cwd=folder, capture_output=True)
        if done.returncode != 0:
            raise RuntimeError(f"{tool}: {done.stderr.decode(errors='replace')[-2000:]}")

    def convert(self, path, config, tensors, *flags, outtype="bf16", side_files=None):
        """The converter keeps its flags in its classes, so each run has a process of its own."""
        named = {**config, "architectures": [ARCHITECTURES[config["model_type"]]]}
        with temporary_folder(named, tensors, side_files) as folder:
            add_merge(folder)
            arguments = [folder, "--outfile", HERE / path, "--outtype", outtype, *flags]
            process = multiprocessing.get_context("fork").Process(target=run_converter, args=[arguments])
            process.start()
            process.join()
        assert process.exitcode == 0, path

    def quantise(self, name, config, tensors, recipe, *flags):
        """Writes NAME.gguf with an importance matrix, and the logits of its weights widened to F32."""
        mix, types = recipe
        output = HERE / f"{name}.gguf"
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            self.convert(folder / "source.gguf", config, tensors, *flags, outtype="f32")
            (folder / "text.txt").write_text("".join(random.Random(0).choices(string.printable, k=1100)))
            measure = ["-m", "source.gguf", "-f", "text.txt", "-o", "imatrix.gguf", "-c", 256, "-t", 1]
            self.run("llama-imatrix", *measure, folder=folder)
            options = ["--allow-requantize", "--imatrix", "imatrix.gguf"]
            for tensor, kind in types.items():
                options += ["--tensor-type", f"{tensor}={kind}"]
            self.run("llama-quantize", *options, "source.gguf", output, mix, 1, folder=folder)
        self.write_logits(name)

    def write_logits(self, name):
        """Writes the logits of NAME.gguf with its weights widened to F32."""
        with tempfile.TemporaryDirectory() as scratch:
            wide = Path(scratch, "wide.gguf")
            self.run("llama-quantize", "--allow-requantize", f"{name}.gguf", wide, "F32", 1, folder=HERE)
            self.logits(wide).tofile(HERE / f"{name}.logits")

    def split(self, name, stem, most_tensors):
        self.run("llama-gguf-split", "--split-max-tensors", most_tensors, f"{name}.gguf", stem, folder=HERE)
        (HERE / f"{name}.gguf").unlink()

    def logits(self, path):
        call, _ = llama_calls(self.tools / "libllama.so", "llama_")
        model, context = open_context(self.tools, path)
        rows = []
        for part in TOKENS[: 1 - ROWS], *([token] for token in TOKENS[1 - ROWS :]):
            tokens = (ctypes.c_int32 * len(part))(*part)
            batch = call("batch_get_one", Opaque, tokens, len(part))
            assert call("decode", ctypes.c_int32, context, batch) == 0
            rows.append(call("get_logits_ith", ctypes.POINTER(ctypes.c_float), context, -1)[:VOCABULARY])
        call("free", None, context)
        call("model_free", None, model)
        return np.array(rows, np.float32)
