"""Write the tiny random checkpoints in this folder, and their logits according to other libraries.

Needs torch, transformers, compressed-tensors, gguf and mlx-lm. No gain, bias or decay rate is left at its
default. NAME.logits holds float32 [positions, vocabulary] for the last positions of tokens.json.
"""

import json

import configs
from compressed_folders import write_compressed
from draft_head import as_last_layer, random_head, write_head_logits
from folders import HERE, TOKENS, publish_as_multimodal, write_logits, write_original
from gguf_files import write_kimi_gguf, write_llama_gguf, write_qwen_gguf
from mlx_folders import write_k3, write_mlx


def main():
    (HERE / "tokens.json").write_text(json.dumps(TOKENS) + "\n")
    write_kimi_gguf(*write_original("kimi", configs.KIMI))
    write_mlx("kimi-mlx", "kimi", 4)
    write_mlx("kimi-mlx-joined", "kimi", 3, joined=True)
    write_k3("k3", configs.K3, configs.MXFP4)
    write_mlx("k3-mlx", "k3", 5)

    config, tensors = write_original("llama", {**configs.LLAMA, "rope_scaling": configs.LLAMA3_SCALING})
    write_llama_gguf(config, tensors)
    write_logits("llama-yarn", {**config, "rope_scaling": configs.YARN_SCALING}, tensors)
    write_compressed("qwen3-compressed", *write_original("qwen3", configs.QWEN3))
    write_original("afmoe", configs.AFMOE)
    write_mlx("afmoe-mlx", "afmoe", 2)

    write_qwen_gguf("qwen3-next", "qwen3next", *write_original("qwen3-next", configs.QWEN3_NEXT))
    write_original("qwen3.5", configs.QWEN35)
    config, tensors = write_original("qwen3.5-moe", configs.QWEN35_MOE)
    head = random_head(config, tensors)
    write_head_logits("qwen3.5-moe-head", config, tensors, head)
    write_qwen_gguf("qwen3.5-moe", "qwen35moe", config, tensors | as_last_layer(config, head))
    publish_as_multimodal("qwen3.5-moe", config, tensors, head)
    write_mlx("qwen3.5-moe-mlx", "qwen3.5-moe", 6)


if __name__ == "__main__":
    main()
