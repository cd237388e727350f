"""Turns the arguments of `Llama(...)` into the library's options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ._warnings import warn, warn_ignored

GGML_TYPE_F16 = 1
GGML_TYPE_Q8_0 = 8
LLAMA_POOLING_TYPE_MEAN = 1
LLAMA_POOLING_TYPE_CLS = 2
LLAMA_POOLING_TYPE_LAST = 3
POOLING_TYPES = {"mean": LLAMA_POOLING_TYPE_MEAN, "first": LLAMA_POOLING_TYPE_CLS, "last": LLAMA_POOLING_TYPE_LAST}

_USUAL_BATCH = 512
_LANGCHAIN_BATCH = 8
_LANGCHAIN_ROPE = (10000.0, 1.0)

# Caravan's own options, which pass as they are.
_OWN = ("quantize", "max_memory", "from_disk", "chat_template", "workers", "split", "wire", "speculate", "draft")

# Whether these ask for anything depends on the model.
_OF_THE_MODEL = ("pooling_type", "attention_type")

# Any value will do: these unlock what always works here, choose between ways to one result, only qualify an argument
# below, or mean nothing in llama-cpp-python either.
_INERT = (
    *("embedding", "logits_all", "use_mmap", "flash_attn", "swa_full", "no_perf"),
    *("lora_base", "lora_scale", "f16_kv", "n_parts"),
)

_ROPE = "the model's own RoPE settings are used"
_PLACEMENT = 'one GPU holds whole layers with their caches, and device="vulkan:N" chooses it'
_TEMPLATE = "the model's own chat template is used, or the Jinja file that chat_template names"

# For each, the values that ask for nothing, and what happens whatever it is.
_LACKED: dict[str, tuple[tuple[object, ...], str]] = {
    "rope_freq_base": ((0,), _ROPE),
    "rope_freq_scale": ((0,), _ROPE),
    "rope_scaling_type": ((-1,), _ROPE),
    "yarn_ext_factor": ((-1,), _ROPE),
    "yarn_attn_factor": ((1,), _ROPE),
    "yarn_beta_fast": ((32,), _ROPE),
    "yarn_beta_slow": ((1,), _ROPE),
    "yarn_orig_ctx": ((0,), _ROPE),
    "split_mode": ((0, 1), _PLACEMENT),
    "main_gpu": ((0,), _PLACEMENT),
    "tensor_split": (([],), _PLACEMENT),
    "offload_kqv": ((True,), _PLACEMENT),
    "op_offload": ((False,), _PLACEMENT),
    "chat_format": (("chat_template.default",), _TEMPLATE),
    "chat_handler": ((), _TEMPLATE),
    "lora_path": (("",), "the model runs WITHOUT the adapter; merge it into the weights first"),
    "kv_overrides": (({},), "the file's own metadata is used"),
    "tokenizer": ((), "the model's own tokenizer is used"),
    "vocab_only": ((False,), "the weights are loaded too"),
    "use_mlock": ((False,), "the weights are read into memory that is not locked"),
    "numa": ((False,), "memory is not placed by NUMA node"),
    "pooling_type": ((-1,), "the model's own pooling is used, or else the mean over the text's tokens"),
    "attention_type": ((-1,), "attention is causal unless the model is an encoder"),
    "spm_infill": ((False,), "the model's tokens decide the order of prefix and suffix"),
    "draft_model": ((), "Caravan drafts by lookup unasked, and with the model that draft names"),
}


def load_options(n_ctx: int | None, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Warns of each argument that it leaves out. None counts as not given."""
    left = {name: value for name, value in arguments.items() if value is not None and name not in _INERT}
    options = {name: left.pop(name) for name in _OWN if name in left}
    options["max_context"] = n_ctx or None
    for take in (_take_device, _take_threads, _take_batch, _take_cache_type):
        options.update(take(left))

    if (left.get("rope_freq_base"), left.get("rope_freq_scale")) == _LANGCHAIN_ROPE:
        del left["rope_freq_base"], left["rope_freq_scale"]
        warn(f"rope_freq_base=10000 with rope_freq_scale=1 is LangChain's default, and counts as unset: {_ROPE}")
    for name, value in left.items():
        if name not in _OF_THE_MODEL:
            _warn_unless_idle(name, value)
    return options


def check_against_model(arguments: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
    """Warns of the arguments that ask for something other than the loaded model does."""
    own = (POOLING_TYPES[facts["pooling"]], int(facts["family"] in ("bert", "nomic_bert")))
    for name, usual in zip(_OF_THE_MODEL, own):
        if arguments.get(name) not in (None, usual):
            _warn_unless_idle(name, arguments[name])


def _warn_unless_idle(name: str, value: object) -> None:
    idle, reason = _LACKED.get(name, ((), "there is no such argument"))
    if not any(isinstance(value, (int, float, str, list, dict)) and value == one for one in idle):
        warn_ignored(name, value, reason)


def _take_device(left: dict[str, Any]) -> dict[str, Any]:
    layers, device = left.pop("n_gpu_layers", -1), left.pop("device", None)
    # LangChain's embeddings pass on PyTorch's names.
    if device is not None and str(device).lower().partition(":")[0] not in ("auto", "cpu", "vulkan"):
        warn_ignored("device", device, "Caravan's devices are auto, cpu and vulkan[:N]")
        device = None
    if layers == 0 and device is None:
        return {"device": "cpu"}
    return {"device": device, "gpu_layers": layers if layers >= 0 else None}


def _take_threads(left: dict[str, Any]) -> dict[str, Any]:
    threads, for_prompts = (max(left.pop(name, 0), 0) for name in ("n_threads", "n_threads_batch"))
    if for_prompts and for_prompts != threads:
        warn_ignored("n_threads_batch", for_prompts, "n_threads holds for prompts too")
    return {"threads": threads or None}


def _take_batch(left: dict[str, Any]) -> dict[str, Any]:
    """llama.cpp's step is the smaller of the two."""
    batch, step = left.pop("n_batch", _USUAL_BATCH), left.pop("n_ubatch", _USUAL_BATCH)
    if batch == _LANGCHAIN_BATCH:
        warn("n_batch=8 is LangChain's default, and counts as unset: it would slow prompts, and change no result")
        batch = _USUAL_BATCH
    step = min(batch, step)
    return {} if step == _USUAL_BATCH else {"batch": step}


def _take_cache_type(left: dict[str, Any]) -> dict[str, Any]:
    types = {name: left.pop(name, GGML_TYPE_F16) for name in ("type_k", "type_v")}
    if set(types.values()) == {GGML_TYPE_Q8_0}:
        return {"kv": "q8_0"}
    for name, value in types.items():
        if value != GGML_TYPE_F16:
            warn_ignored(name, value, "the cache is F16, unless type_k and type_v are both GGML_TYPE_Q8_0")
    return {}
