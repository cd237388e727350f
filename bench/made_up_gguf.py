"""Random weights, already quantized, for shapes whose 16-bit form would be too large or need another converter."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

POOL_VALUES = 1 << 23
DEVIATION = 0.02

Tensors = dict[str, tuple[tuple[int, ...], Any]]


@dataclass(frozen=True)
class Design:
    architecture: str
    keys: dict[str, Any]
    tensors: Tensors

    @property
    def vocabulary(self) -> int:
        return self.tensors["token_embd.weight"][0][0]


def in_layer(index: int, tensors: Tensors) -> Tensors:
    return {f"blk.{index}.{name}": tensor for name, tensor in tensors.items()}


def vectors(lengths: dict[str, int]) -> Tensors:
    return {name: ((length,), Type.F32) for name, length in lengths.items()}


def attention_keys(layers: int, width: int, heads: int, kv_heads: int, head_size: int) -> dict[str, Any]:
    return {
        "block_count": layers,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
    }


def qwen35(width: int, channels: int) -> Design:
    """In Q4_0, with the tied embedding in Q6_K."""
    layers, heads, kv_heads, head_size, delta_heads, delta_size, taps = 24, 8, 2, 256, 16, 128, 4
    inner = delta_heads * delta_size

    def matrices(**shapes: tuple[int, int]) -> Tensors:
        return {f"{name}.weight": (shape, Type.Q4_0) for name, shape in shapes.items()}

    common = vectors({"attn_norm.weight": width, "post_attention_norm.weight": width})
    common |= matrices(ffn_gate=(channels, width), ffn_up=(channels, width), ffn_down=(width, channels))
    attention = matrices(attn_q=(2 * heads * head_size, width), attn_output=(width, heads * head_size))
    attention |= matrices(attn_k=(kv_heads * head_size, width), attn_v=(kv_heads * head_size, width))
    attention |= vectors({"attn_q_norm.weight": head_size, "attn_k_norm.weight": head_size})
    delta = matrices(attn_qkv=(3 * inner, width), attn_gate=(inner, width), ssm_out=(width, inner))
    delta |= matrices(ssm_alpha=(delta_heads, width), ssm_beta=(delta_heads, width))
    delta |= vectors({"ssm_a": delta_heads, "ssm_dt.bias": delta_heads, "ssm_norm.weight": delta_size})
    delta["ssm_conv1d.weight"] = ((3 * inner, taps), Type.F32)

    tensors: Tensors = {"token_embd.weight": ((248320, width), Type.Q6_K)} | vectors({"output_norm.weight": width})
    for index in range(layers):
        tensors |= in_layer(index, common | (attention if index % 4 == 3 else delta))
    keys = attention_keys(layers, width, heads, kv_heads, head_size) | {
        "context_length": 262144,
        "feed_forward_length": channels,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e7,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "full_attention_interval": 4,
        "ssm.conv_kernel": taps,
        "ssm.state_size": delta_size,
        "ssm.group_count": delta_heads,
        "ssm.time_step_rank": delta_heads,
        "ssm.inner_size": inner,
    }
    return Design("qwen35", keys, tensors)


def gpt_oss(layers: int, experts: int) -> Design:
    """With experts in MXFP4, and the rest in Q8_0."""
    width, heads, kv_heads, head_size = 2880, 64, 8, 64
    layer = vectors({"attn_norm.weight": width, "post_attention_norm.weight": width, "attn_sinks.weight": heads})
    for name, (shape, kind) in {
        "attn_q": ((heads * head_size, width), Type.Q8_0),
        "attn_k": ((kv_heads * head_size, width), Type.Q8_0),
        "attn_v": ((kv_heads * head_size, width), Type.Q8_0),
        "attn_output": ((width, heads * head_size), Type.Q8_0),
        "ffn_gate_inp": ((experts, width), Type.F32),
        **{f"ffn_{part}_exps": ((experts, width, width), Type.MXFP4) for part in ("gate", "up", "down")},
    }.items():
        layer |= {f"{name}.weight": (shape, kind), f"{name}.bias": (shape[:-1], Type.F32)}

    tensors: Tensors = {f"{name}.weight": ((201088, width), Type.Q8_0) for name in ("token_embd", "output")}
    tensors |= vectors({"output_norm.weight": width})
    for index in range(layers):
        tensors |= in_layer(index, layer)
    keys = attention_keys(layers, width, heads, kv_heads, head_size) | {
        "context_length": 131072,
        "feed_forward_length": width,
        "expert_feed_forward_length": width,
        "expert_count": experts,
        "expert_used_count": 4,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.sliding_window": 128,
        "rope.freq_base": 150000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
    }
    return Design("gpt-oss", keys, tensors)


DESIGNS = {"qwen3.5-0.8b": qwen35(1024, 3584), "qwen3.5-2b": qwen35(2048, 6144), "gpt-oss-20b": gpt_oss(24, 32)}


class Pools:
    """Tensors are runs from random places in one pool of blocks for each type."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.blocks: dict[Any, NDArray[np.uint8]] = {}

    def pool(self, kind: Any) -> NDArray[np.uint8]:
        values, size = gguf.GGML_QUANT_SIZES[kind]
        if kind != Type.Q6_K:
            floats = self.random.standard_normal((POOL_VALUES // 256, 256), np.float32) * np.float32(DEVIATION)
            blocks: NDArray[np.uint8] = gguf.quantize(floats, kind).view(np.uint8).reshape(-1, size)
            return blocks
        # The gguf package cannot make these. Any bytes will do before the last two, which are the scale.
        blocks = self.random.integers(256, size=(POOL_VALUES // values, size), dtype=np.uint8)
        blocks[:, -2:] = np.array([DEVIATION / 1400], np.float16).view(np.uint8)
        return blocks

    def tensor(self, name: str, shape: tuple[int, ...], kind: Any) -> NDArray[Any]:
        # Biases, and branches as strong as the embedding, would send every token to the same experts.
        if name.endswith(".bias"):
            return np.zeros(shape, np.float32)
        if len(shape) == 1:
            return np.full(shape, -0.1 if name.endswith("ssm_a") else 0.02 if "attn_norm" in name else 1, np.float32)
        if kind not in self.blocks:
            self.blocks[kind] = self.pool(kind)
        pool = self.blocks[kind]
        count = int(np.prod(shape)) // gguf.GGML_QUANT_SIZES[kind][0]
        starts = self.random.integers(len(pool) // 2, size=2 * count // len(pool) + 1)
        return np.concatenate([pool[start : start + len(pool) // 2] for start in starts])[:count]


def write(path: Path, design: Design, tokenizer: dict[str, Any], template: str) -> None:
    """`tokenizer` is a tokenizer.json whose last three tokens are control tokens: the first, the end, and another."""
    writer = gguf.GGUFWriter(path, design.architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string, list: writer.add_array}
    for key, value in design.keys.items():
        adders[type(value)](f"{design.architecture}.{key}", value)
    words = list(tokenizer["model"]["vocab"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(words + [token["content"] for token in tokenizer["added_tokens"]])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(words) + [gguf.TokenType.CONTROL] * 3)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(len(words))
    writer.add_eos_token_id(len(words) + 1)
    writer.add_chat_template(template)
    for name, (shape, kind) in design.tensors.items():
        values, size = gguf.GGML_QUANT_SIZES[kind]
        writer.add_tensor_info(name, shape, np.dtype(np.float32), int(np.prod(shape)) // values * size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    pools = Pools()
    for name, (shape, kind) in design.tensors.items():
        writer.write_tensor_data(pools.tensor(name, shape, kind))
    writer.close()
