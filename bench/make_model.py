#!/usr/bin/env python3
"""Writes a Hugging Face folder with a real model's shape, random BF16 weights and a made-up tokenizer.

The shapes qwen3.5-0.8b, qwen3.5-2b and gpt-oss-20b give a quantized GGUF file instead, and need the gguf package.
Speed and memory depend on the shape alone. The model's answers are noise, and say nothing about quality.
"""

import argparse
import itertools
import json
import math
import shutil
import string
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SHARD_BYTES = 5_000_000_000
POOL_VALUES = 1 << 23
RUN_VALUES = 1 << 20
DEVIATION = 0.02

Tensors = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    channels: int
    heads: int
    kv_heads: int
    vocabulary: int
    context: int
    tied: bool = False
    rope_factor: float | None = None  # of Llama 3's scaling


SHAPES = {
    "tiny": Shape(8, 256, 768, 4, 2, 2048, 4096),
    "llama-3.2-1b": Shape(16, 2048, 8192, 32, 8, 128256, 131072, tied=True, rope_factor=32),
    "llama-3.2-3b": Shape(28, 3072, 8192, 24, 8, 128256, 131072, tied=True, rope_factor=32),
    "llama-3-8b": Shape(32, 4096, 14336, 32, 8, 128256, 8192),
    "llama-3.1-70b": Shape(80, 8192, 28672, 64, 8, 128256, 131072, rope_factor=8),
}
GGUF_SHAPES = ("qwen3.5-0.8b", "qwen3.5-2b", "gpt-oss-20b")

BEGIN, END = "<|begin_of_text|>", "<|eot_id|>"
CONTROL_TOKENS = [BEGIN, END, "<|role|>"]
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|role|>{{ message.role }}\n{{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<|role|>assistant\n{% endif %}"
)
# Llama 3's, since a GGUF file can name only the patterns of known models.
WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


def config(shape: Shape) -> dict[str, Any]:
    scaling = {
        "rope_type": "llama3",
        "factor": shape.rope_factor,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    }
    first_control = shape.vocabulary - len(CONTROL_TOKENS)
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "intermediate_size": shape.channels,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "vocab_size": shape.vocabulary,
        "max_position_embeddings": shape.context,
        "tie_word_embeddings": shape.tied,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "rope_scaling": scaling if shape.rope_factor else None,
        "bos_token_id": first_control + CONTROL_TOKENS.index(BEGIN),
        "eos_token_id": first_control + CONTROL_TOKENS.index(END),
    }


def byte_letters() -> list[str]:
    """How byte-level tokenizers spell each byte: as itself if it is visible, and else as a letter from U+0100 on."""
    spare = map(chr, itertools.count(256))
    return [chr(byte) if chr(byte).isprintable() and byte != 32 else next(spare) for byte in range(256)]


def words(space: str) -> Iterator[str]:
    """Every run of small letters, with and without a space before it, shortest first."""
    for length in itertools.count(2):
        for letters in itertools.product(space + string.ascii_lowercase, *[string.ascii_lowercase] * (length - 1)):
            yield "".join(letters)


def tokenizer(vocabulary: int) -> dict[str, Any]:
    letters = byte_letters()
    merged = list(itertools.islice(words(letters[32]), vocabulary - len(letters) - len(CONTROL_TOKENS)))
    flags = {"special": True, "normalized": False, "single_word": False, "lstrip": False, "rstrip": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": WORD_PATTERN}, "behavior": "Isolated", "invert": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": text, **flags}
            for number, text in enumerate(CONTROL_TOKENS, len(letters) + len(merged))
        ],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "post_processor": None,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "ignore_merges": True,
            "vocab": {token: number for number, token in enumerate(letters + merged)},
            "merges": [f"{word[:-1]} {word[-1]}" for word in merged],
        },
    }


def tensors(shape: Shape) -> Tensors:
    kv_width = shape.width // shape.heads * shape.kv_heads
    layer: Tensors = {
        "input_layernorm": (shape.width,),
        "self_attn.q_proj": (shape.width, shape.width),
        "self_attn.k_proj": (kv_width, shape.width),
        "self_attn.v_proj": (kv_width, shape.width),
        "self_attn.o_proj": (shape.width, shape.width),
        "post_attention_layernorm": (shape.width,),
        "mlp.gate_proj": (shape.channels, shape.width),
        "mlp.up_proj": (shape.channels, shape.width),
        "mlp.down_proj": (shape.width, shape.channels),
    }
    found: Tensors = {"model.embed_tokens.weight": (shape.vocabulary, shape.width)}
    for index in range(shape.layers):
        found |= {f"model.layers.{index}.{name}.weight": lengths for name, lengths in layer.items()}
    found["model.norm.weight"] = (shape.width,)
    if not shape.tied:
        found["lm_head.weight"] = (shape.vocabulary, shape.width)
    return found


def bytes_of(*shapes: tuple[int, ...]) -> int:
    return sum(2 * math.prod(lengths) for lengths in shapes)


def shards(whole: Tensors) -> list[Tensors]:
    parts: list[Tensors] = [{}]
    for name, lengths in whole.items():
        if bytes_of(*parts[-1].values(), lengths) > SHARD_BYTES:
            parts.append({})
        parts[-1][name] = lengths
    return parts


def as_bf16(values: NDArray[np.float32]) -> NDArray[np.uint16]:
    return (values.view(np.uint32) >> 16).astype("<u2")


class Weights:
    """Matrices are runs from random places in one pool, which is as fast as the disk."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.pool = as_bf16(self.random.standard_normal(POOL_VALUES, np.float32) * np.float32(DEVIATION))

    def runs(self, lengths: tuple[int, ...]) -> Iterator[NDArray[np.uint16]]:
        if len(lengths) == 1:
            yield as_bf16(np.ones(lengths, np.float32))
            return
        for left in range(math.prod(lengths), 0, -RUN_VALUES):
            start = self.random.integers(POOL_VALUES - RUN_VALUES)
            yield self.pool[start : start + min(left, RUN_VALUES)]


def write_shard(path: Path, shard: Tensors, weights: Weights) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, lengths in shard.items():
        start, end = end, end + bytes_of(lengths)
        header[name] = {"dtype": "BF16", "shape": lengths, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for lengths in shard.values():
            for run in weights.runs(lengths):
                file.write(run.data)


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, indent=1), "utf-8")


def write_weights(folder: Path, shape: Shape) -> None:
    whole = tensors(shape)
    parts = shards(whole)
    weights = Weights()
    places: dict[str, str] = {}
    for number, shard in enumerate(parts, 1):
        name = f"model-{number:05}-of-{len(parts):05}.safetensors"
        write_shard(folder / name, shard, weights)
        places |= dict.fromkeys(shard, name)
    index = {"metadata": {"total_size": bytes_of(*whole.values())}, "weight_map": places}
    write_json(folder / "model.safetensors.index.json", index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=[*SHAPES, *GGUF_SHAPES])
    parser.add_argument("folder", type=Path, help="new or empty; or the new GGUF file")
    parser.add_argument("--no-weights", action="store_true", help="only the config and the tokenizer")
    arguments = parser.parse_args()
    if arguments.shape in GGUF_SHAPES:
        import made_up_gguf

        if arguments.folder.exists() or arguments.no_weights:
            sys.exit("This shape is written whole, as a GGUF file. Name a new file, and leave out --no-weights.")
        design = made_up_gguf.DESIGNS[arguments.shape]
        return made_up_gguf.write(arguments.folder, design, tokenizer(design.vocabulary), TEMPLATE)
    folder, shape = arguments.folder, SHAPES[arguments.shape]

    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        sys.exit(f"{folder} is not empty. Name a new folder.")
    needed, free = bytes_of(*tensors(shape).values()), shutil.disk_usage(folder).free
    if not arguments.no_weights and needed > free:
        sys.exit(f"The weights take {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free. Try --no-weights.")

    write_json(folder / "config.json", config(shape))
    write_json(folder / "tokenizer.json", tokenizer(shape.vocabulary))
    settings = {"bos_token": BEGIN, "eos_token": END, "chat_template": TEMPLATE}
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **settings})
    if not arguments.no_weights:
        write_weights(folder, shape)


if __name__ == "__main__":
    try:
        main()
    except OSError as failure:
        sys.exit(str(failure))
