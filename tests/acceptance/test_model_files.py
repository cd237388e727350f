"""Model files as people come by them: renamed, larger than memory, or at odds with their config."""

import pytest
from logits import caravan_logits, divergence, random_ids, reference_logits
from safetensors.torch import save_file
from tiny_models import SIZES, edit_config, tiny_llama
from transformers import LlamaForCausalLM

IDS = random_ids(100, SIZES["vocab_size"])
LIMIT = 0.0001
EMBEDDING, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


def gap(caravan, folder, name=""):
    """How far the program is from what transformers makes of the same folder."""
    truth = reference_logits(LlamaForCausalLM.from_pretrained(folder), IDS)
    return divergence(truth, caravan_logits(caravan, folder / name, IDS, folder, "--quantize", "none"))


@pytest.mark.parametrize("stored", ["output alone", "both, equal", "both, different"])
def test_a_tied_config_with_an_output_matrix(caravan, tmp_path, stored):
    model = tiny_llama()
    model.save_pretrained(tmp_path)
    edit_config(tmp_path, tie_word_embeddings=True)
    tensors = model.state_dict()
    if stored == "output alone":
        del tensors[EMBEDDING]
    elif stored == "both, equal":
        tensors[OUTPUT] = tensors[EMBEDDING].clone()
    save_file(tensors, tmp_path / "model.safetensors")
    assert gap(caravan, tmp_path) < LIMIT
    note = caravan("eval", tmp_path, "--ids", tmp_path / "ids.txt").stderr
    assert ("hold their own" in note) == (stored == "both, different")


def test_empty_rope_scaling_does_not_hide_rope_parameters(caravan, tmp_path):
    tiny_llama(rope_parameters={"rope_type": "default", "rope_theta": 50.0}).save_pretrained(tmp_path)
    edit_config(tmp_path, rope_scaling={})
    assert gap(caravan, tmp_path) < LIMIT


def test_a_file_stands_for_its_folder_only_if_the_folder_would_load_it(caravan, tmp_path):
    model = tiny_llama()
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    shard = min(tmp_path.glob("model-*.safetensors")).name
    for name in (shard, "model.safetensors.index.json", "config.json"):
        assert gap(caravan, tmp_path, name) < LIMIT

    for name in ("model.safetensors", "tuned.safetensors"):
        save_file(model.state_dict(), tmp_path / name)
    assert gap(caravan, tmp_path, "model.safetensors") < LIMIT
    for name in ("tuned.safetensors", shard):
        error = caravan("eval", tmp_path / name, "--ids", tmp_path / "ids.txt", status=1).stderr
        assert f"{name} is not what its folder would load" in error


def test_quantizing_never_holds_the_original_weights(caravan, smollm):
    """This process, with torch loaded, is above the limit too, so the peak must be the program's own."""
    result = caravan.json("bench", smollm, "--quantize", "q4_0", "--prefill", 0, "--decode", 1, "--threads", 2)
    assert result["peak_rss_bytes"] < 0.6 * (smollm / "model.safetensors").stat().st_size
