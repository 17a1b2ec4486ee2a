"""Models with a vision tower in each layout, and their greedy replies to chats with pictures.

vision/NAME.json has, for each chat, the size of its prompt and each step's highest log-probabilities.
They are transformers' for Qwen, and llama.cpp's for Kimi K3. llama.cpp rounds two things to f16 even in an
f32 model, which moves these numbers by 4e-3. So build it without GGML_GELU_FP16, and with ggml_conv_2d's
im2col in f32.
"""

import ctypes
import json
import shutil
import tempfile
from pathlib import Path

import configs
import draft_head
import kimi_layout
import qwen4
import torch
import transformers
from folders import HERE, VOCABULARY, load, random_checkpoint, random_like, temporary_folder, write_checkpoint
from gguf_files import Opaque, llama_calls, open_context
from indexers import stable_ties
from mlx_folders import random_k3
from mlx_vlm.convert import convert
from PIL import Image

PICTURES = HERE.parent / "images"
STEPS = 6
TOP = 5
# A part with a dot in it names a picture.
CHATS = [
    ["small.png", "What is this?"],
    ["Compare ", "tall.jpg", " with ", "large.webp", "small-other.png", " and tell me all that differs"],
]
# The tests give this as --image-tokens.
MAX_TOKENS = 96

QWEN_MARKERS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
QWEN_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QWEN_TOWER = {
    "depth": 2,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_heads": 2,
    "patch_size": 16,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
    "num_position_embeddings": 36,
    "out_hidden_size": 32,
}
QWEN_PROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessorFast",
    "size": {"shortest_edge": 65536, "longest_edge": 16777216},
    "patch_size": 16,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.5, 0.4, 0.6],
    "image_std": [0.5, 0.3, 0.4],
}
# These sections are not the even division that other settings would give.
MROPE = {
    "rope_type": "default",
    "rope_theta": 50.0,
    "partial_rotary_factor": 0.75,
    "mrope_section": [3, 2, 1],
}

KIMI_MARKERS = ["<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"]
KIMI_MARKERS += ["<|media_begin|>", "<|media_content|>", "<|media_pad|>", "<|media_end|>"]
KIMI_PROMPT = (
    '<|open|>message role="user"<|sep|>{}<|close|>message<|sep|><|end_of_msg|>'
    '<|open|>message role="assistant"<|sep|><|open|>response<|sep|>'
)
# Moonshot counts the prompt's last tag, which opens the response, as part of the reply.
KIMI_OPENING_TOKENS = 2 + len("response")
KIMI_TOWER = {
    "patch_size": 14,
    "vt_hidden_size": 32,
    "mm_hidden_size": 32,
    "vt_num_hidden_layers": 3,
    "vt_num_attention_heads": 3,
    "qkv_hidden_size": 48,
    "vt_intermediate_size": 40,
    "init_pos_emb_height": 9,
    "init_pos_emb_width": 11,
    "merge_kernel_size": [2, 2],
    "norm_type": "rmsnorm",
    "mm_projector_type": "patchmergerv2",
    "text_hidden_size": 32,
}
KIMI_PROCESSOR = {
    "media_proc_cfg": {
        "in_patch_limit": 300,
        "patch_limit_on_one_side": 512,
        "patch_size": 14,
        "merge_kernel_size": 2,
        "image_mean": [0.5, 0.4, 0.6],
        "image_std": [0.5, 0.3, 0.4],
    }
}


def side_files(markers, processor):
    """Bytes that UTF-8 never uses give their ids to the markers."""
    with temporary_folder({}, {}) as folder:
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for byte, marker in zip(range(0xF5, 0xFE), markers, strict=False):
        own = {"id": tokenizer["model"]["vocab"].pop(chr(byte)), "content": marker}
        tokenizer["model"]["vocab"][marker] = own["id"]
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | own)
    return {
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {
            "eos_token": "<|im_end|>",
            "pad_token": "<|im_end|>",
            "chat_template": QWEN_TEMPLATE,
        },
        "preprocessor_config.json": processor,
    }


def write_sides(folder, files):
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents) + "\n")


def write_published(name, config, tensors, files):
    write_checkpoint(f"vision/{name}", config, tensors)
    write_sides(HERE / f"vision/{name}", files)


def write_gguf_pair(name, llama_cpp, config, tensors, files, projector_type=None):
    (HERE / f"vision/{name}-gguf").mkdir()
    llama_cpp.convert(f"vision/{name}-gguf/model.gguf", config, tensors, side_files=files)
    config = config | {"model_type": projector_type or config["model_type"]}
    llama_cpp.convert(f"vision/{name}-gguf/mmproj-BF16.gguf", config, tensors, "--mmproj", side_files=files)


def write_mlx(name, config, tensors, files):
    """The conversion is not quantised, so it has the folder's replies."""
    folder = HERE / f"vision/{name}-mlx"
    with temporary_folder(config, tensors, files) as source:
        convert(str(source), folder)
    for file in folder.iterdir():
        if not file.name.startswith(("config.", "model.")):
            file.unlink()
    write_sides(folder, files)


def write_replies(name, reply_to):
    """`reply_to` gives a chat's number of prompt tokens, and the logits of each step."""
    chats = []
    for parts in CHATS:
        tokens, logits = reply_to(parts)
        top = torch.stack(logits).log_softmax(-1).topk(TOP).values
        chats.append(
            {"parts": parts, "prompt_tokens": tokens, "top": top.double().round(decimals=6).tolist()}
        )
    (HERE / f"vision/{name}.json").write_text(json.dumps(chats) + "\n")


def pictures_in(parts):
    return [Image.open(PICTURES / part) for part in parts if "." in part]


@torch.no_grad()
def write_qwen(name, text_config, random_head):
    files = side_files(QWEN_MARKERS, QWEN_PROCESSOR)
    ids = [files["tokenizer.json"]["model"]["vocab"][marker] for marker in QWEN_MARKERS]
    keys = ["vision_start_token_id", "image_token_id", "vision_end_token_id", "video_token_id"]
    text_config = text_config | {"rope_parameters": MROPE, "partial_rotary_factor": 0.75}
    settings = {"model_type": text_config["model_type"].removesuffix("_text"), "text_config": text_config}
    settings["tie_word_embeddings"] = text_config.get("tie_word_embeddings", False)
    config, tensors = random_checkpoint(
        settings | {"vision_config": QWEN_TOWER} | dict(zip(keys, ids, strict=True))
    )
    tensors["model.visual.patch_embed.proj.weight"] /= 8
    # mlx-vlm's converter adds 1 to the decoder's norms in bf16, which must not round them.
    tensors |= {
        key: (value * 32).round() / 32 for key, value in tensors.items() if key.endswith("norm.weight")
    }
    model = load(config, tensors)
    released = tensors | random_head(*random_checkpoint(text_config))
    write_published(name, config, released, files)

    folder = HERE / f"vision/{name}"
    processor = transformers.Qwen3VLProcessor(
        transformers.AutoImageProcessor.from_pretrained(folder),
        transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json")),
        transformers.Qwen3VLVideoProcessor(),
        chat_template=QWEN_TEMPLATE,
    )
    processor.image_processor.size.longest_edge = MAX_TOKENS * 32 * 32

    def reply_to(parts):
        content = [{"type": "image"} if "." in part else {"type": "text", "text": part} for part in parts]
        text = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = processor(text=[text], images=pictures_in(parts), return_tensors="pt")
        options = {"max_new_tokens": STEPS, "do_sample": False, "eos_token_id": None}
        output = model.generate(**inputs, **options, output_logits=True, return_dict_in_generate=True)
        return inputs["input_ids"].shape[1], [row[0] for row in output.logits]

    write_replies(name, reply_to)
    return config, released, files


class MtmdParams(ctypes.Structure):
    """mtmd_context_params, as of the commit that generate.py names."""

    _fields_ = (("before", ctypes.c_uint64 * 5), ("flash_attn_type", ctypes.c_int), ("rest", Opaque))


class MtmdText(ctypes.Structure):
    _fields_ = (
        ("text", ctypes.c_char_p),
        ("size", ctypes.c_size_t),
        ("add_special", ctypes.c_bool),
        ("parse_special", ctypes.c_bool),
    )


def llama_cpp_reply(tools, folder, parts):
    call, _ = llama_calls(tools / "libllama.so", "llama_")
    mtmd_call, mtmd_pointer = llama_calls(tools / "libmtmd.so", "mtmd_")
    model, context = open_context(tools, folder / "model.gguf")
    params = mtmd_call("context_params_default", MtmdParams)
    assert params.flash_attn_type == -1, "mtmd.h has changed"
    params.flash_attn_type = 0
    tower = mtmd_pointer("init_from_file", bytes(folder / "mmproj.gguf"), model, params)
    bitmaps = [mtmd_pointer("bitmap_init", *each.size, each.tobytes()) for each in pictures_in(parts)]
    text = KIMI_PROMPT.format("".join("<__media__>" if "." in part else part for part in parts)).encode()
    chunks = mtmd_pointer("input_chunks_init")
    given = ctypes.byref(MtmdText(text, len(text), False, True)), (ctypes.c_void_p * len(bitmaps))(*bitmaps)
    assert mtmd_call("tokenize", ctypes.c_int, tower, chunks, *given, ctypes.c_size_t(len(bitmaps))) == 0
    end = ctypes.c_int32()
    assert (
        mtmd_call(
            "helper_eval_chunks", ctypes.c_int, tower, context, chunks, 0, 0, 512, True, ctypes.byref(end)
        )
        == 0
    )
    logits = []
    for _ in range(STEPS):
        logits.append(
            torch.tensor(call("get_logits_ith", ctypes.POINTER(ctypes.c_float), context, -1)[:VOCABULARY])
        )
        token = ctypes.c_int32(int(logits[-1].argmax()))
        assert (
            call("decode", ctypes.c_int, context, call("batch_get_one", Opaque, ctypes.byref(token), 1)) == 0
        )
    return end.value - KIMI_OPENING_TOKENS, logits


def write_kimi(llama_cpp):
    """llama.cpp converts this tower under K3.1's name only. K3.1 has K3's tower unchanged."""
    files = side_files(KIMI_MARKERS, KIMI_PROCESSOR)
    config, tensors = random_k3(configs.NARROW["k3"], configs.MXFP4)
    config["vision_config"] = KIMI_TOWER
    for key, _, shape in kimi_layout.vision_tower(KIMI_TOWER):
        tensors[key] = random_like(key, torch.empty(shape)).bfloat16()
    tensors["vision_tower.patch_embed.proj.weight"] /= 8
    write_published("k3", config, tensors, files)
    write_gguf_pair("k3", llama_cpp, config, tensors, files, "kimi_k31")
    write_mlx("k3", config, tensors, files)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        options = {"outtype": "f32", "side_files": files}
        llama_cpp.convert(
            folder / "mmproj.gguf", config | {"model_type": "kimi_k31"}, tensors, "--mmproj", **options
        )
        source = HERE / "vision/k3-gguf/model.gguf"
        llama_cpp.run("llama-quantize", "--allow-requantize", source, "model.gguf", "F32", 1, folder=folder)
        write_replies("k3", lambda parts: llama_cpp_reply(llama_cpp.tools, folder, parts))


@stable_ties("qwen4_exp")
def write_vision(llama_cpp):
    shutil.rmtree(HERE / "vision", ignore_errors=True)
    (HERE / "vision").mkdir()
    released = write_qwen("qwen3.5", configs.NARROW["qwen3.5"], draft_head.random_head)
    write_gguf_pair("qwen3.5", llama_cpp, *released)
    write_mlx("qwen3.5", *released)
    write_qwen("qwen4", configs.FLASH_NEXT, qwen4.random_head)
    write_kimi(llama_cpp)
