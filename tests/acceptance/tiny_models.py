"""Tiny random Llama models, as transformers saves them and as GGUF files."""

import json

import gguf
import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

SIZES = {
    "vocab_size": 211,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 16384,
}
# The mean and deviation of weights that would otherwise do too little, or too much, by model type and name.
SPREADS = {
    "qwen3_5": {"A_log": (-3, 1.5), "linear_attn.norm.weight": (1, 0.3)},
    "gemma4": {
        "q_norm.weight": (0.5, 0.15),
        "k_norm.weight": (0.5, 0.15),
        "router.scale": (8, 2),
        "per_expert_scale": (1, 0.3),
        "layer_scalar": (0.9, 0.1),
    },
    "gpt_oss": {"sinks": (3, 1), "gate_up_proj": (0, 0.45), "down_proj": (0, 0.02)},
}


def randomized(model, dtype=torch.float32):
    """At the default initialisation attention is uniform, and a model with no RoPE would pass."""
    torch.manual_seed(1)
    kind = model.config.model_type
    usual_norm = 0 if kind.startswith(("gemma2", "gemma3", "qwen3_5")) else 1
    spreads = next((spreads for start, spreads in SPREADS.items() if kind.startswith(start)), {})
    scalars = [(name, tensor) for name, tensor in model.named_buffers() if name.endswith("layer_scalar")]
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *scalars]:
            if spread := next((spread for end, spread in spreads.items() if name.endswith(end)), None):
                tensor.normal_(*spread)
            elif tensor.ndim >= 2:
                tensor.normal_(0, 1.4 / tensor.shape[-1] ** 0.5)
            else:
                tensor.normal_(usual_norm if "norm" in name else 0, 0.3)
            tensor.copy_(tensor.to(dtype))
    return model.eval()


def tiny_llama(dtype=torch.float32, **settings):
    return randomized(LlamaForCausalLM(LlamaConfig(**{**SIZES, **settings})), dtype)


def edit_config(folder, remove=(), **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if k not in remove} | changes))


def gguf_tensors(model):
    """The model's tensors in GGUF's names, with each head's two halves interleaved."""
    config = model.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = {}
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if "q_proj" in name or "k_proj" in name:
            values = values.reshape(-1, 2, config.head_dim // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = np.ascontiguousarray(values)
    return tensors


def finish_gguf(writer, tensors):
    """A tensor is an array of floats, or a pair of raw bytes and their type."""
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(path, config, tensors, architecture="llama", extra=lambda writer: None):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    extra(writer)
    finish_gguf(writer, tensors)
    return path
