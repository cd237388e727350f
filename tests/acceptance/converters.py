"""Qwen3.5, Gemma 4 and gpt-oss as GGUF files, in the gguf package's names and the conventions of published files."""

import gguf
import numpy as np
from tiny_models import finish_gguf


def qwen35_tensor(config, name, values):
    heads, size = config.linear_num_key_heads, config.linear_value_head_dim

    def in_rounds(rows, size):
        return rows.reshape(heads, -1, size, *rows.shape[1:]).swapaxes(0, 1).reshape(rows.shape)

    if name.endswith(("in_proj_qkv.weight", "conv1d.weight")):
        others, own = np.split(values.squeeze(), [2 * heads * config.linear_key_head_dim])
        return {name: np.concatenate([others, in_rounds(own, size)])}
    if name.endswith(("in_proj_z.weight", "in_proj_a.weight", "in_proj_b.weight")):
        return {name: in_rounds(values, size if "_z" in name else 1)}
    if name.endswith("out_proj.weight"):
        return {name: in_rounds(values.T, size).T}
    if name.endswith("A_log"):
        return {name: -np.exp(in_rounds(values, 1))}
    if name.endswith("dt_bias"):
        return {"ssm_dt.bias": in_rounds(values, 1)}
    if name.endswith("shared_expert_gate.weight"):
        return {name: values[0]}
    if name.endswith("post_attention_layernorm.weight"):
        return {"post_attention_norm.weight": values + 1}
    if name.endswith("experts.gate_up_proj"):
        return dict(zip(["ffn_gate_exps.weight", "ffn_up_exps.weight"], np.split(values, 2, axis=1), strict=True))
    if name.endswith("experts.down_proj"):
        return {"ffn_down_exps.weight": values}
    return {name: values + (name.endswith("norm.weight") and "linear_attn" not in name)}


def qwen35_keys(writer, config):
    write_uniform_keys(writer, config)
    writer.add_rope_dimension_count(int(config.head_dim * config.rope_parameters["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([*config.rope_parameters["mrope_section"], 0])
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_group_count(config.linear_num_key_heads)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
    if "moe" not in config.model_type:
        writer.add_feed_forward_length(config.intermediate_size)
        return
    write_experts(writer, config.num_experts, config.num_experts_per_tok, config.moe_intermediate_size)
    writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)


def gemma4_tensor(config, name, values):
    names = {
        "router.scale": "ffn_gate_inp.scale",
        "router.per_expert_scale": "ffn_down_exps.scale",
        "experts.gate_up_proj": "ffn_gate_up_exps.weight",
        "experts.down_proj": "ffn_down_exps.weight",
        "layer_scalar": "layer_output_scale.weight",
    }
    return {names.get(name.split(".", 3)[-1], name): values}


def gemma4_keys(writer, config):
    layers = [config.per_layer_config[index] for index in range(config.num_hidden_layers)]
    local, whole = layers[0].head_dim, layers[-1].head_dim
    first_shared = len(layers) - config.num_kv_shared_layers
    widths = [2 if config.use_double_wide_mlp and index >= first_shared else 1 for index in range(len(layers))]
    writer.add_feed_forward_length([config.intermediate_size * width for width in widths])
    writer.add_head_count_kv([layer.num_key_value_heads for layer in layers])
    writer.add_key_length(whole)
    writer.add_key_length_swa(local)
    writer.add_rope_dimension_count(whole)
    writer.add_rope_dimension_count_swa(local)
    writer.add_rope_freq_base(config.rope_parameters["full_attention"]["rope_theta"])
    writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    writer.add_tensor("rope_freqs.weight", np.where(np.arange(whole // 2) < whole // 8, 1, 1e30).astype(np.float32))
    writer.add_sliding_window(config.sliding_window)
    writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config.layer_types])
    writer.add_shared_kv_layers(config.num_kv_shared_layers)
    writer.add_embedding_length_per_layer_input(config.hidden_size_per_layer_input)
    if config.final_logit_softcapping:
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
    if config.enable_moe_block:
        write_experts(writer, config.num_experts, config.top_k_experts, config.moe_intermediate_size)


def gpt_oss_tensor(config, name, values):
    if name.endswith("sinks"):
        return {"attn_sinks.weight": values}
    if name.endswith("post_attention_layernorm.weight"):
        return {"post_attention_norm.weight": values}
    if ".experts." not in name:
        return {name: values}
    kind, values = ("bias", values) if name.endswith("bias") else ("weight", values.swapaxes(1, 2))
    if "down_proj" in name:
        return {f"ffn_down_exps.{kind}": values}
    return {f"ffn_gate_exps.{kind}": values[:, 0::2], f"ffn_up_exps.{kind}": values[:, 1::2]}


def gpt_oss_keys(writer, config):
    rope = config.rope_parameters
    write_uniform_keys(writer, config)
    write_experts(writer, config.num_local_experts, config.num_experts_per_tok, config.intermediate_size)
    writer.add_sliding_window(config.sliding_window)
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(rope["factor"])
    writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["truncate"]:
        writer.add_bool("gpt-oss.rope.scaling.yarn_truncate", True)


def write_uniform_keys(writer, config):
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def write_experts(writer, count, used, channels):
    writer.add_expert_count(count)
    writer.add_expert_used_count(used)
    writer.add_expert_feed_forward_length(channels)


# A tensor's function gives transformers' name, which the package translates, or GGUF's name within the layer.
CONVERTERS = {
    "qwen3_5_text": (gguf.MODEL_ARCH.QWEN35, qwen35_tensor, qwen35_keys),
    "qwen3_5_moe_text": (gguf.MODEL_ARCH.QWEN35MOE, qwen35_tensor, qwen35_keys),
    "gemma4_text": (gguf.MODEL_ARCH.GEMMA4, gemma4_tensor, gemma4_keys),
    "gpt_oss": (gguf.MODEL_ARCH.GPT_OSS, gpt_oss_tensor, gpt_oss_keys),
}


def converted_tensors(model):
    config = model.config
    architecture, convert, _ = CONVERTERS[config.model_type]
    names, tensors = gguf.get_tensor_name_map(architecture, config.num_hidden_layers), {}
    for name, tensor in model.state_dict().items():
        if name == "lm_head.weight" and config.tie_word_embeddings:
            continue
        for part, values in convert(config, name, tensor.numpy()).items():
            known = names.get_name(name, (".weight", ".bias")) if part == name else f"blk.{name.split('.')[2]}.{part}"
            tensors[known] = np.ascontiguousarray(values, np.float32)
    return tensors


def write_converted(path, model, tensors, edit):
    config = model.config
    architecture, _, write_keys = CONVERTERS[config.model_type]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    write_keys(writer, config)
    edit(writer)
    finish_gguf(writer, tensors or converted_tensors(model))
    return path
