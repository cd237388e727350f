"""Each form of config and file, on tiny random models, against transformers."""

import copy

import numpy as np
import pytest
import torch
from logits import caravan_logits, divergence, random_ids, reference_logits
from tiny_models import SIZES, edit_config, gguf_tensors, tiny_llama, write_gguf

LIMIT = 0.0001
IDS = random_ids(300, SIZES["vocab_size"])
LONG_IDS = random_ids(9000, SIZES["vocab_size"])
LLAMA3 = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500000.0, **LLAMA3}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 20000.0, "factor": 4.0}


@pytest.fixture
def gap(caravan, tmp_path):
    def measure(model, path, ids=IDS):
        truth = reference_logits(model, ids)
        assert truth.std() >= 1
        return divergence(truth, caravan_logits(caravan, path, ids, tmp_path, "--quantize", "none"))

    return measure


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_key_value_heads": 4},
        {"num_key_value_heads": 1},
        {"tie_word_embeddings": True},
        {"attention_bias": True},
        {"mlp_bias": True},
        {"head_dim": 48},
        {"hidden_size": 72, "intermediate_size": 101},
        {"rms_norm_eps": 0.1},
    ],
    ids=str,
)
def test_folder_forms(gap, tmp_path, settings):
    model = tiny_llama(**settings)
    model.save_pretrained(tmp_path)
    assert gap(model, tmp_path) < LIMIT


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sharded_sixteen_bit_weights(gap, tmp_path, dtype):
    model = tiny_llama(dtype, attention_bias=True)
    copy.deepcopy(model).to(dtype).save_pretrained(tmp_path / "my modèle", max_shard_size="40KB")
    assert len(list(tmp_path.glob("*/*.safetensors"))) > 2
    assert gap(model, tmp_path / "my modèle") < LIMIT


@pytest.mark.parametrize(
    ("rope", "written"),
    [
        ({"rope_type": "default", "rope_theta": 10000.0}, {}),
        ({"rope_type": "default", "rope_theta": 500.0}, {"rope_theta": 500, "rope_scaling": None}),
        (LINEAR_ROPE, {"rope_theta": 20000.0, "rope_scaling": {"type": "linear", "factor": 4.0}}),
        (LINEAR_ROPE, {"rope_parameters": LINEAR_ROPE}),
        (LLAMA3_ROPE, {"rope_theta": 500000.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
        (LLAMA3_ROPE, {"rope_parameters": LLAMA3_ROPE}),
    ],
)
def test_rope_forms_at_long_positions(gap, tmp_path, rope, written):
    model = tiny_llama(rope_parameters=dict(rope))
    model.save_pretrained(tmp_path)
    edit_config(tmp_path, remove=["rope_parameters"], **written)
    assert gap(model, tmp_path, LONG_IDS) < LIMIT


@pytest.mark.parametrize("wrong", [{"rope_type": "default"}, {"factor": 8.0}, {"rope_theta": 400000.0}], ids=str)
def test_a_wrong_rope_would_be_caught(gap, tmp_path, wrong):
    model = tiny_llama(rope_parameters=dict(LLAMA3_ROPE))
    model.save_pretrained(tmp_path)
    edit_config(tmp_path, rope_parameters=LLAMA3_ROPE | wrong)
    assert gap(model, tmp_path, LONG_IDS) > 10 * LIMIT


@pytest.mark.parametrize("settings", [{}, {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}])
def test_gguf_forms(gap, tmp_path, settings):
    model = tiny_llama(**settings)
    assert gap(model, write_gguf(tmp_path / "m.gguf", model.config, gguf_tensors(model))) < LIMIT


def test_gguf_with_llama3_divisors(gap, tmp_path):
    model = tiny_llama(rope_parameters=dict(LLAMA3_ROPE))
    plain = 500000.0 ** -(np.arange(0, 16, 2) / 16)
    divisors = (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32)
    path = write_gguf(tmp_path / "m.gguf", model.config, gguf_tensors(model) | {"rope_freqs.weight": divisors})
    assert gap(model, path, LONG_IDS) < LIMIT


def test_gguf_with_linear_scaling(gap, tmp_path):
    def scaling(writer):
        writer.add_string("llama.rope.scaling.type", "linear")
        writer.add_rope_scaling_factor(4.0)

    model = tiny_llama(rope_parameters=dict(LINEAR_ROPE))
    assert gap(model, write_gguf(tmp_path / "m.gguf", model.config, gguf_tensors(model), extra=scaling)) < LIMIT


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"rope_parameters": {"rope_type": "spiral"}}, "spiral"),
        ({"model_type": "mamba"}, "mamba"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
        ({"intermediate_size": 128}, "mlp.gate_proj.weight"),
        ({"num_hidden_layers": 1}, "model.layers.1."),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "3 key-value heads"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
    ],
)
def test_a_folder_that_cannot_run_is_refused_by_name(refusal, tmp_path, changes, named):
    tiny_llama(tie_word_embeddings=True).save_pretrained(tmp_path)
    edit_config(tmp_path, **changes)
    assert named in refusal(tmp_path)


def test_a_gguf_that_cannot_run_is_refused_by_name(refusal, tmp_path):
    model = tiny_llama()
    tensors = gguf_tensors(model)

    def written(tensors=tensors, **options):
        return write_gguf(tmp_path / "m.gguf", model.config, tensors, **options)

    assert "rwkv6" in refusal(written(architecture="rwkv6"))
    assert "spiral" in refusal(written(extra=lambda writer: writer.add_string("llama.rope.scaling.type", "spiral")))
    assert "blk.0.surprise" in refusal(written(tensors | {"blk.0.surprise": np.ones(4, np.float32)}))
    assert "output_norm.weight" in refusal(written({k: v for k, v in tensors.items() if k != "output_norm.weight"}))
