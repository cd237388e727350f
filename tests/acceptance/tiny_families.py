"""A tiny random model of each family and of each form that real ones take, as a folder and as a GGUF file."""

import copy

import gguf
import numpy as np
import torch
from converters import CONVERTERS, write_converted
from tiny_models import finish_gguf, randomized
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY = 259
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": 258,
    "eos_token_id": 258,
    "pad_token_id": None,
}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "head_dim": 32}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 20}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.4, "logits_scaling": 0.8}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 20}
GEMMA2 = GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
GEMMA3 = GEMMA | {"num_hidden_layers": 7, "rope_parameters": GEMMA3_ROPE}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 128}
QWEN35 = {
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
}
LINEAR, SLIDING, FULL = "linear_attention", "sliding_attention", "full_attention"
GEMMA4 = {"head_dim": 32, "global_head_dim": 64, "sliding_window": 20, "layer_types": [SLIDING, FULL] * 2}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0}
GEMMA4_SMALL = GEMMA4 | {
    "num_hidden_layers": 7,
    "layer_types": [SLIDING, FULL, SLIDING, FULL, SLIDING, SLIDING, FULL],
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCABULARY,
    "final_logit_softcapping": 5.0,
}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}
GPT_OSS = EXPERTS | {"head_dim": 32, "sliding_window": 20}


def long_rope(original, pairs=8, **more):
    factors = {"short_factor": np.linspace(1, 2, pairs).tolist(), "long_factor": np.linspace(1.5, 9, pairs).tolist()}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors, **more}
    return {"original_max_position_embeddings": original, "rope_parameters": rope}


# Forms that llama.cpp runs too.
COMMON_FORMS = {
    "llama": ("llama", {}),
    "codellama": ("llama", {"num_key_value_heads": 4, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
    "granite code": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "llama 3": (
        "llama",
        {"rope_parameters": YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    ),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 32}),
    "mixtral": ("mixtral", EXPERTS),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen2 yarn": ("qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3 experts": ("qwen3_moe", QWEN_EXPERTS | {"norm_topk_prob": True}),
    "granite": ("granite", GRANITE | {"tie_word_embeddings": True}),
    "granite experts": ("granitemoe", GRANITE | EXPERTS),
    "phi3": ("phi3", {}),
    "phi3 long": ("phi3", long_rope(64)),
    "phi3 short": ("phi3", long_rope(512)),
    "phi4 mini": ("phi3", long_rope(64, pairs=6, partial_rotary_factor=0.75) | {"tie_word_embeddings": True}),
    "gemma2": ("gemma2", GEMMA2),
    "gemma3": ("gemma3_text", GEMMA3),
    "qwen3.5": ("qwen3_5_text", QWEN35 | {"tie_word_embeddings": True}),
    "qwen3.5 experts": ("qwen3_5_moe_text", QWEN35 | QWEN_EXPERTS | {"shared_expert_intermediate_size": 64}),
    "gemma4": ("gemma4_text", GEMMA4_LARGE),
    "gemma4 small": ("gemma4_text", GEMMA4_SMALL),
    "gemma4 experts": ("gemma4_text", GEMMA4_LARGE | GEMMA4_EXPERTS),
    "gpt-oss": ("gpt_oss", GPT_OSS | {"rope_parameters": YARN | {"truncate": True}}),
}
# Forms of which llama.cpp ignores a part.
FORMS = COMMON_FORMS | {
    "mistral window": ("mistral", {"sliding_window": 20}),
    "ministral": (
        "ministral",
        {"sliding_window": 20, "head_dim": 16, "layer_types": ["full_attention"] + 3 * ["sliding_attention"]},
    ),
    "qwen2 window": ("qwen2", QWEN_WINDOW | {"max_window_layers": 1}),
    "qwen3 tuned yarn": (
        "qwen3",
        {"attention_bias": True, "rope_parameters": YARN | {"beta_fast": 4, "beta_slow": 0.3, "truncate": False}},
    ),
    "qwen3 yarn magnitude": ("qwen3", {"rope_parameters": YARN | {"attention_factor": 0.9}}),
    "qwen3 some experts": (
        "qwen3_moe",
        QWEN_EXPERTS | QWEN_WINDOW | {"decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "phi3 window": ("phi3", {"sliding_window": 20}),
    "gemma2 other scale": ("gemma2", GEMMA2 | {"query_pre_attn_scalar": 12, "attn_logit_softcapping": None}),
    "gemma3 pairs": ("gemma3_text", GEMMA3 | {"sliding_window_pattern": 2, "final_logit_softcapping": 5.0}),
    "qwen3.5 odd sizes": (
        "qwen3_5_text",
        QWEN35
        | {"linear_value_head_dim": 24, "linear_conv_kernel_dim": 3, "layer_types": [FULL, LINEAR, LINEAR, FULL]},
    ),
    "gemma4 unified": ("gemma4_unified_text", GEMMA4_LARGE),
    "gpt-oss untruncated": ("gpt_oss", GPT_OSS | {"rope_parameters": YARN | {"truncate": False}}),
}


def tiny_config(form):
    family, settings = FORMS[form]
    return AutoConfig.for_model(family, **copy.deepcopy(SIZES | settings))


def tiny_model(form):
    """Its weights are exact in 16 bits. Only the eager attention applies Gemma 2's cap."""
    return randomized(AutoModelForCausalLM.from_config(tiny_config(form), attn_implementation="eager"), torch.float16)


def save_byte_tokenizer(folder):
    letters = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "th", "he"]
    tokenizer = Tokenizer(models.BPE({text: id for id, text in enumerate(letters)}, [("t", "h"), ("h", "e")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|end|>").save_pretrained(folder)


def architecture_of(config):
    names = {"mistral": "llama", "mixtral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}
    return names.get(config.model_type, config.model_type)


def family_tensors(model):
    """In GGUF's names, as the gguf package gives them, and its conventions."""
    config, architecture = model.config, architecture_of(model.config)
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    tensors = {}
    for name, parameter in model.named_parameters():
        values, layer = parameter.detach().numpy(), name.split(".")[2:3]
        if name.endswith("experts.gate_up_proj"):
            parts = dict(zip(["ffn_gate_exps", "ffn_up_exps"], np.split(values, 2, axis=1), strict=True))
        elif name.endswith(("experts.down_proj", "mlp.gate.weight", "router.weight")):
            parts = {"ffn_down_exps" if values.ndim == 3 else "ffn_gate_inp": values}
        else:
            if architecture.startswith(("llama", "granite")) and ("q_proj" in name or "k_proj" in name):
                pairs = model.model.layers[0].self_attn.head_dim // 2
                values = values.reshape(-1, 2, pairs, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
            offset = 1 if architecture.startswith("gemma") and "norm" in name else 0
            tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values + offset
            continue
        tensors |= {f"blk.{layer[0]}.{part}.weight": np.ascontiguousarray(data) for part, data in parts.items()}
    return tensors


def write_rope(writer, config, inverse_frequencies):
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    pairs = len(inverse_frequencies)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(2 * pairs)
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(pairs) / pairs)
        writer.add_tensor("rope_freqs.weight", (plain / inverse_frequencies).astype(np.float32))
    if rope["rope_type"] == "longrope":
        original = rope["original_max_position_embeddings"]
        writer.add_rope_scaling_attn_factors((np.log(config.max_position_embeddings) / np.log(original)) ** 0.5)
        for length in ("long", "short"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32))


def write_family_gguf(path, model, tensors=None, edit=lambda keys: None):
    """Writes one of COMMON_FORMS with the keys that llama.cpp's converter gives it. `edit` may change them."""
    config = model.config
    if config.model_type in CONVERTERS:
        return write_converted(path, model, tensors, edit)
    writer = gguf.GGUFWriter(path, architecture_of(config))
    writer.add_key_length(model.model.layers[0].self_attn.head_dim)
    for setting, add in {
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_hidden_layers": writer.add_block_count,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "sliding_window": writer.add_sliding_window,
        "num_local_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
        "embedding_multiplier": writer.add_embedding_scale,
        "residual_multiplier": writer.add_residual_scale,
        "attention_multiplier": writer.add_attention_scale,
        "logits_scaling": writer.add_logit_scale,
        "attn_logit_softcapping": writer.add_attn_logit_softcapping,
        "final_logit_softcapping": writer.add_final_logit_softcapping,
    }.items():
        if getattr(config, setting, None):
            add(getattr(config, setting))
    write_rope(writer, config, next(model.model.rotary_emb.buffers()).numpy())
    edit(writer)
    finish_gguf(writer, tensors or family_tensors(model))
    return path
