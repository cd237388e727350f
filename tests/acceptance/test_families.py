"""Every family on tiny random models, against transformers and llama.cpp."""

import functools
import json
import struct
import subprocess

import numpy as np
import pytest
import torch
from logits import caravan_logits, divergence, random_ids, reference_logits
from safetensors.torch import load_file, save_file
from tiny_families import (
    COMMON_FORMS,
    FORMS,
    GEMMA3_ROPE,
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
from transformers import Gemma3Config, Gemma3ForConditionalGeneration

LIMIT = 0.0001
IDS = random_ids(200, VOCABULARY)
model_of = functools.cache(tiny_model)


@functools.cache
def decisive_ids(model, count=200, vocabulary=VOCABULARY):
    """Random ids, less those at which a router nearly ties: the 16-bit cache could tip that either way."""
    ids, used = random_ids(count, vocabulary), getattr(model.config, "num_experts_per_tok", 0)
    while used:
        with torch.no_grad():
            scores = torch.stack(model(torch.tensor([ids]), output_router_logits=True).router_logits)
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
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_a_wrong_rope_window_router_or_cap_would_be_caught(gap, saved, form, wrong):
    folder = saved(form)
    edit_config(folder, **wrong)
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
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_configs_as_older_tools_wrote_them(gap, saved, form, written):
    folder = saved(form)
    edit_config(folder, remove=["rope_parameters", "layer_types"], **written)
    assert gap(model_of(form), folder) < LIMIT


@pytest.mark.parametrize("form", ["mixtral", "qwen3 experts", "granite experts"])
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


@pytest.mark.parametrize("form", ["qwen3 experts", "gemma3", "phi3 long"])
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
    tensors = load_file(folder / "model.safetensors")
    del tensors["model.layers.2.block_sparse_moe.experts.4.w3.weight"]
    save_file(tensors, folder / "model.safetensors")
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
    ],
)
def test_what_cannot_run_is_refused_with_the_nearest_that_can(refusal, tmp_path, model_type, named, nearest):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    message = refusal(tmp_path)
    assert named in message
    assert nearest in message
