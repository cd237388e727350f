"""Every family on tiny random models, against transformers and llama.cpp."""

import copy
import functools
import json
import struct
import subprocess

import gguf
import numpy as np
import pytest
import torch
from converters import converted_tensors
from logits import caravan_logits, divergence, random_ids, reference_logits
from safetensors.torch import load_file, save_file
from tiny_families import (
    COMMON_FORMS,
    FORMS,
    FULL,
    GEMMA3_ROPE,
    SLIDING,
    VOCABULARY,
    YARN,
    family_tensors,
    long_rope,
    save_byte_tokenizer,
    tiny_config,
    tiny_model,
    write_family_gguf,
)
from tiny_models import edit_config, randomized
from transformers import AutoConfig, AutoModelForImageTextToText, Gemma3Config, Gemma3ForConditionalGeneration
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

LIMIT = 0.0001
IDS = random_ids(200, VOCABULARY)
model_of = functools.cache(tiny_model)


def router_logits(model, ids):
    """Gemma 4's routers give probabilities."""
    found = []
    routers = [module for module in model.modules() if type(module).__name__ == "Gemma4TextRouter"]
    if not routers:
        return model(torch.tensor([ids]), output_router_logits=True).router_logits
    hooks = [router.register_forward_hook(lambda _, __, output: found.append(output[0].log())) for router in routers]
    model(torch.tensor([ids]))
    for hook in hooks:
        hook.remove()
    return found


@functools.cache
def decisive_ids(model, count=200, vocabulary=VOCABULARY):
    """Random ids, less those at which a router nearly ties: the 16-bit cache could tip that either way."""
    ids = random_ids(count, vocabulary)
    used = getattr(model.config, "num_experts_per_tok", 0) or getattr(model.config, "top_k_experts", 0)
    while used:
        with torch.no_grad():
            scores = torch.stack(router_logits(model, ids))
        best = scores.topk(used + 1).values
        ties = ((best[..., -2] - best[..., -1]).min(0).values < 0.01).nonzero()
        if len(ties) == 0:
            break
        ids[ties[0]] = (ids[ties[0]] + 1) % vocabulary
    return ids


@pytest.fixture
def gap(caravan, tmp_path):
    def measure(model, path):
        ids = decisive_ids(model)
        truth = reference_logits(model, ids)
        assert truth.std() >= 1
        return divergence(truth, caravan_logits(caravan, path, ids, tmp_path, "--quantize", "none", "--batch", 48))

    return measure


@pytest.fixture
def saved(tmp_path):
    def save(form, **options):
        model_of(form).save_pretrained(tmp_path / "model", **options)
        return tmp_path / "model"

    return save


@pytest.mark.parametrize("form", FORMS)
def test_a_folder_and_the_gguf_made_from_it_match_transformers(caravan, gap, saved, tmp_path, form):
    folder = saved(form)
    assert gap(model_of(form), folder) < LIMIT
    caravan("quantize", folder, tmp_path / "m.gguf", "--type", "f16")
    assert gap(model_of(form), tmp_path / "m.gguf") < LIMIT


@pytest.mark.parametrize("form", COMMON_FORMS)
def test_a_gguf_from_the_gguf_package_matches_transformers(gap, tmp_path, form):
    assert gap(model_of(form), write_family_gguf(tmp_path / "m.gguf", model_of(form))) < LIMIT


def llama_cpp_scores(programs, model, ids, scratch):
    """Log-probabilities after each id of the second half but the last. The ids must be those of '!' to 'Z'."""
    text, out, context = scratch / "text.txt", scratch / "scores.bin", len(ids)
    text.write_text("".join(chr(ord("!") + id) for id in ids) * 2)
    options = f"-c {context} -b {context} --chunks 1 -t 1 -fa off --no-warmup".split()
    command = [programs / "llama-perplexity", "-m", model, "-f", text, "--save-all-logits", out, *options]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, timeout=120)
    assert result.returncode == 0, result.stderr
    data = out.read_bytes()
    head = struct.pack(f"<8s{3 + context}i", b"_logits_", context, VOCABULARY, 1, *ids)
    assert data.startswith(head)
    row = np.dtype([("step", "<f4"), ("least", "<f4"), ("levels", "<u2", VOCABULARY + VOCABULARY % 2)])
    rows = np.frombuffer(data, row, offset=len(head))
    return rows["least"][:, None] + rows["step"][:, None] * rows["levels"][:, :VOCABULARY]


@pytest.mark.parametrize("form", COMMON_FORMS)
def test_llama_cpp_runs_our_gguf_with_the_same_result(caravan, llama_cpp, saved, tmp_path, form):
    folder = saved(form)
    save_byte_tokenizer(folder)
    caravan("quantize", folder, tmp_path / "m.gguf", "--type", "f16")
    ids = decisive_ids(model_of(form), 256, ord("Z") - ord("!") + 1)
    theirs = llama_cpp_scores(llama_cpp, tmp_path / "m.gguf", ids, tmp_path)
    ours = caravan_logits(caravan, tmp_path / "m.gguf", ids, tmp_path, "--quantize", "none")
    assert divergence(theirs, ours[len(ids) // 2 : -1]) < LIMIT


@pytest.mark.parametrize(
    ("form", "wrong"),
    [
        ("mistral window", {"sliding_window": 21}),
        ("qwen2 window", {"layer_types": None, "max_window_layers": 2}),
        ("qwen2 yarn", {"rope_parameters": YARN | {"attention_factor": 1.0}}),
        ("qwen2 yarn", {"rope_parameters": YARN | {"original_max_position_embeddings": 512}}),
        ("phi3 long", long_rope(512)),
        ("mixtral", {"num_experts_per_tok": 3}),
        ("qwen3 experts", {"norm_topk_prob": False}),
        ("granite", {"residual_multiplier": 0.45}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("gemma3", {"rope_parameters": GEMMA3_ROPE | {"sliding_attention": GEMMA3_ROPE["full_attention"]}}),
        ("gemma4 unified", {"num_kv_shared_layers": 2}),
        ("gpt-oss untruncated", {"rope_parameters": YARN}),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_a_wrong_rope_window_router_or_cap_would_be_caught(gap, saved, form, wrong):
    folder = saved(form)
    edit_config(folder, **wrong)
    assert gap(model_of(form), folder) > 10 * LIMIT


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("form", "part"),
    [
        ("qwen3.5", "A_log"),
        ("qwen3.5", "dt_bias"),
        ("qwen3.5 experts", "shared_expert_gate"),
        ("gpt-oss", "sinks"),
        ("gemma4 small", "embed_tokens_per_layer"),
        ("gemma4 experts", "per_expert_scale"),
    ],
)
def test_a_wrong_decay_gate_sink_or_scale_would_be_caught(gap, saved, form, part):
    folder = saved(form)
    edit_tensors(folder, lambda tensors: tensors.update({k: v.roll(1) for k, v in tensors.items() if part in k}))
    assert gap(model_of(form), folder) > 10 * LIMIT


@pytest.mark.parametrize(
    ("form", "written"),
    [
        ("qwen2", {"rope_theta": 1e4, "sliding_window": 20, "max_window_layers": 0, "use_sliding_window": False}),
        ("llama", {"sliding_window": 20, "logits_scaling": 3}),
        ("qwen2 window", {}),
        ("qwen2 yarn", {"max_position_embeddings": 128, "rope_scaling": {"type": "yarn", "factor": 8}}),
        ("phi3 long", {"rope_scaling": long_rope(64, type="su", rope_type=None)["rope_parameters"]}),
        ("gemma2", {"hidden_act": "gelu"}),
        ("gemma3", {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
        ("gemma3 pairs", {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "sliding_window_pattern": 2}),
        ("qwen3.5", {"partial_rotary_factor": 0.5}),
        ("gpt-oss untruncated", {"rope_theta": 1e4, "rope_scaling": YARN | {"truncate": False}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_configs_as_older_tools_wrote_them(gap, saved, form, written):
    folder = saved(form)
    edit_config(folder, remove=["rope_parameters", "layer_types"], **written)
    assert gap(model_of(form), folder) < LIMIT


def test_gemma_4_as_released_with_global_sizes_and_unused_keys(gap, saved):
    folder = saved("gemma4")
    sizes = {"global_head_dim": 64, "num_global_key_value_heads": 1, "layer_types": [SLIDING, FULL, SLIDING, SLIDING]}
    edit_config(folder, remove=["per_layer_config", "rope_parameters"], use_bidirectional_attention="vision", **sizes)
    assert gap(model_of("gemma4"), folder) < LIMIT
    unused = {f"model.layers.5.self_attn.{part}.weight": torch.ones(2) for part in ("k_proj", "v_proj", "k_norm")}
    edit_tensors(saved("gemma4 small"), lambda tensors: tensors.update(unused))
    assert gap(model_of("gemma4 small"), folder) < LIMIT


@pytest.mark.parametrize("form", ["mixtral", "qwen3 experts", "granite experts", "qwen3.5 experts"])
def test_experts_as_transformers_holds_them_in_memory(gap, saved, form):
    folder = saved(form, save_original_format=False)
    assert any(name.endswith("experts.gate_up_proj") for name in load_file(folder / "model.safetensors"))
    assert gap(model_of(form), folder) < LIMIT


def test_an_early_mixtral_gguf_with_a_tensor_for_each_expert(gap, tmp_path):
    tensors = {}
    for name, values in family_tensors(model_of("mixtral")).items():
        apart = {name.replace("_exps", f".{expert}"): part for expert, part in enumerate(values)}
        tensors |= apart if "_exps" in name else {name: values}
    assert gap(model_of("mixtral"), write_family_gguf(tmp_path / "m.gguf", model_of("mixtral"), tensors)) < LIMIT


@pytest.mark.parametrize("original_format", [True, False])
def test_gemma_3_with_a_vision_tower_runs_as_text(gap, tmp_path, original_format):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(text_config=tiny_config("gemma3"), vision_config=vision | {"image_size": 32, "patch_size": 2})
    model = randomized(Gemma3ForConditionalGeneration(config), torch.float16)
    model.save_pretrained(tmp_path / "model", save_original_format=original_format)
    assert gap(model, tmp_path / "model") < LIMIT


@pytest.mark.parametrize(
    ("form", "vision"),
    [
        ("qwen3.5 experts", {"depth": 1, "num_heads": 1, "out_hidden_size": 64, "num_position_embeddings": 4}),
        ("gemma4 small", {"num_hidden_layers": 1, "head_dim": 8, "position_embedding_size": 4}),
    ],
    ids=["qwen3.5", "gemma4"],
)
def test_a_checkpoint_with_a_vision_tower_runs_as_text(gap, tmp_path, form, vision):
    text = model_of(form)
    config = AutoConfig.for_model(
        text.config.model_type.removesuffix("_text"),
        text_config=copy.deepcopy(text.config),
        vision_config=vision | {"hidden_size": 8, "intermediate_size": 8, "patch_size": 2},
    )
    whole = AutoModelForImageTextToText.from_config(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.lm_head.load_state_dict(text.lm_head.state_dict())
    whole.save_pretrained(tmp_path / "model")
    edit_tensors(tmp_path / "model", lambda tensors: tensors.update({"mtp.fc.weight": torch.ones(2, 2)}))
    assert any("vis" in name for name in load_file(tmp_path / "model" / "model.safetensors"))
    assert gap(text, tmp_path / "model") < LIMIT


def test_qwen_3_5_with_merged_tensors_and_a_layer_that_guesses_ahead(caravan, gap, tmp_path):
    model, tensors = model_of("qwen3.5"), converted_tensors(model_of("qwen3.5"))
    for layer, whole, parts in [
        (0, "attn_qkv_gate", ["attn_qkv", "attn_gate"]),
        (1, "ssm_beta_alpha", ["ssm_beta", "ssm_alpha"]),
        (3, "attn_qkv", ["attn_q", "attn_k", "attn_v"]),
    ]:
        tensors[f"blk.{layer}.{whole}.weight"] = np.concatenate([tensors.pop(f"blk.{layer}.{p}.weight") for p in parts])
    tensors["blk.2.ssm_dt"] = tensors.pop("blk.2.ssm_dt.bias")
    tensors |= {f"blk.4.{part}.weight": np.ones(64, np.float32) for part in ("attn_norm", "nextn.enorm")}

    def count_it(writer):
        writer.add_block_count(5)
        writer.add_nextn_predict_layers(1)
        writer.add_head_count_kv([0, 0, 0, 2, 2])

    assert gap(model, write_family_gguf(tmp_path / "m.gguf", model, tensors, count_it)) < LIMIT
    caravan("quantize", tmp_path / "m.gguf", tmp_path / "again.gguf", "--type", "f16")
    assert gguf.GGUFReader(tmp_path / "again.gguf").fields["qwen35.block_count"].contents() == 4
    assert gap(model, tmp_path / "again.gguf") < LIMIT


def test_a_gpt_oss_gguf_that_does_not_say_leaves_yarn_untruncated(gap, tmp_path):
    model = model_of("gpt-oss untruncated")
    assert gap(model, write_family_gguf(tmp_path / "m.gguf", model)) < LIMIT


def test_gpt_oss_as_released_keeps_its_mxfp4_experts(caravan, refusal, saved, tmp_path):
    model, folder = copy.deepcopy(model_of("gpt-oss")), saved("gpt-oss")

    def pack(tensors):
        torch.manual_seed(2)
        for name in [name for name in tensors if name.endswith("_proj")]:
            experts, inputs, outputs = tensors.pop(name).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            model.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)

    edit_tensors(folder, pack)
    edit_config(folder, quantization_config={"quant_method": "mxfp4"})
    caravan("quantize", folder, tmp_path / "m.gguf", "--type", "q8_0")
    written = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "m.gguf").tensors}
    assert written["blk.1.attn_q.weight"].tensor_type.name == "Q8_0"
    for name, values in converted_tensors(model).items():
        if values.ndim == 3:
            assert written[name].tensor_type.name == "MXFP4"
            assert np.array_equal(gguf.dequantize(written[name].data, written[name].tensor_type), values)
    logits = caravan_logits(caravan, folder, IDS, tmp_path, "--quantize", "auto")
    assert np.array_equal(logits, caravan_logits(caravan, tmp_path / "m.gguf", IDS, tmp_path))
    # Quantized matrices round their inputs to eight bits.
    assert divergence(reference_logits(model, IDS), logits) < 0.02

    planned = caravan.json("doctor", folder, "--quantize", "none")["planned_bytes"]
    edit_tensors(folder, lambda tensors: tensors.pop("model.layers.1.mlp.experts.down_proj_scales"))
    assert "down_proj_scales" in refusal(folder)
    (folder / "model.safetensors").unlink()
    assert caravan.json("doctor", folder, "--quantize", "none")["planned_bytes"] == planned


def test_gemma_3_as_ollama_converted_it(gap, tmp_path):
    def as_ollama(writer):
        for key in list(writer.kv_data[0]):
            if ".rope." in key or key.endswith("epsilon"):
                del writer.kv_data[0][key]
        writer.add_uint32("gemma3.vision.block_count", 1)
        writer.add_final_logit_softcapping(30)

    model = model_of("gemma3")
    tensors = family_tensors(model) | {"v.blk.0.attn_q.weight": np.ones((4, 4), np.float32)}
    assert gap(model, write_family_gguf(tmp_path / "m.gguf", model, tensors, as_ollama)) < LIMIT


@pytest.mark.parametrize(
    "form", ["qwen3 experts", "gemma3", "phi3 long", "qwen3.5 experts", "gemma4 small", "gemma4 experts", "gpt-oss"]
)
def test_quantized_logits_do_not_depend_on_batch_or_threads(caravan, saved, tmp_path, form):
    folder = saved(form)

    def run(batch, threads):
        options = ("--quantize", "q4_k_m", "--batch", batch, "--threads", threads)
        return caravan_logits(caravan, folder, IDS, tmp_path, *options).tobytes()

    assert run(512, 1) == run(7, 2) == run(1, 2)


def test_mistral_with_layer_types_is_ministral(gap, saved):
    folder = saved("ministral")
    edit_config(folder, model_type="mistral")
    assert gap(model_of("ministral"), folder) < LIMIT


def test_long_rope_keeps_to_its_short_factors_unless_asked(caravan, saved):
    folder = saved("phi3 short")
    assert caravan.json("doctor", folder)["context"] == 512
    assert caravan.json("doctor", folder, "--context", 1024)["context"] == 1024


def test_bench_keeps_its_depth_under_a_window(caravan, saved):
    assert "lost" not in caravan("bench", saved("gemma3"), "--depth", 400, "--prefill", 200, "--decode", 100).stderr


def test_windows_free_their_old_pages(caravan, saved):
    def planned(form):
        folder = saved(form)
        edit_config(folder, max_position_embeddings=1 << 20)
        return caravan.json("doctor", folder, "--context", 1 << 20)["planned_bytes"]

    full_cache = (1 << 20) * 4 * 2 * 2 * 32 * 2
    assert planned("mistral") - planned("mistral window") > 0.99 * full_cache


def test_a_missing_expert_is_named(refusal, saved):
    folder = saved("mixtral")
    edit_tensors(folder, lambda tensors: tensors.pop("model.layers.2.block_sparse_moe.experts.4.w3.weight"))
    assert "model.layers.2.block_sparse_moe.experts.4.w3.weight" in refusal(folder)


@pytest.mark.parametrize(
    ("form", "changes", "named"),
    [
        ("mixtral", {"num_experts_per_tok": 7}, "7 experts"),
        ("mixtral", {"num_local_experts": 5}, "gate.weight is 6 x 64"),
        (
            "qwen3",
            {"layer_types": ["linear_attention"] * 4, "use_sliding_window": True, "sliding_window": 9},
            "linear_",
        ),
        ("phi3 long", long_rope(64, pairs=5), "8 values each"),
        ("gemma3", {"use_bidirectional_attention": True}, "encoder"),
        ("llama", {"rope_parameters": {"rope_theta": float("inf")}}, "RoPE base"),
        ("granite", {"logits_scaling": 0}, "logit scaling"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"quantization": {"bits": 4, "group_size": 64}}, "MLX"),
        ("mixtral", {"quantization_config": {"quant_method": "mxfp4"}}, "mxfp4"),
        ("qwen3.5", {"linear_num_value_heads": 5}, "5 value heads"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "encoder"),
        ("gemma4", {"num_kv_shared_layers": 3}, "no earlier layer"),
        ("gemma4", {"per_layer_config": {"1": {"sliding_window": 4}}}, "vary by layer"),
        ("gemma4", {"per_layer_config": {"4": {}}}, "which the model lacks"),
        ("gpt-oss", {"swiglu_limit": 10}, "swiglu_limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_that_cannot_be_right_is_refused_by_name(refusal, saved, form, changes, named):
    folder = saved(form)
    edit_config(folder, **changes)
    assert named in refusal(folder)


@pytest.mark.parametrize(
    ("model_type", "named", "nearest"),
    [
        ("llava", "LLaVA", "llama3.1:8b"),
        ("llava_next", "LLaVA", "llama3.1:8b"),
        ("mllama", "Llama 3.2 Vision", "llama3.1:8b"),
        ("deepseek_v3", "DeepSeek", "deepseek-r1:8b"),
        ("gpt_bigcode", "Granite Code", "granite-code:8b"),
        ("qwen3_next", "Qwen", "qwen3.5:4b"),
    ],
)
def test_what_cannot_run_is_refused_with_the_nearest_that_can(refusal, tmp_path, model_type, named, nearest):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    message = refusal(tmp_path)
    assert named in message
    assert nearest in message
