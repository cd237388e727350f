"""SmolLM2-135M-Instruct and Granite 3.3 against transformers."""

import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from logits import agreement, caravan_logits, divergence, reference_logits
from transformers import AutoModelForCausalLM, AutoTokenizer


@pytest.fixture(scope="module")
def reference(smollm):
    return AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)


@pytest.fixture(scope="module")
def prose(smollm):
    ids = AutoTokenizer.from_pretrained(smollm).encode(Path(__file__).with_name("prose.txt").read_text())
    assert len(ids) >= 512
    return ids[:512]


@pytest.fixture(scope="module")
def truth(reference, prose):
    return reference_logits(reference, prose)


def test_unquantized_logits_match(caravan, smollm, prose, truth, tmp_path):
    ours = caravan_logits(caravan, smollm, prose, tmp_path, "--quantize", "none")
    print(f"KL {divergence(truth, ours):.2e}, top-1 {agreement(truth, ours):.4f}")
    assert divergence(truth, ours) < 0.001
    assert agreement(truth, ours) >= 0.98


@pytest.mark.parametrize(
    ("options", "limit"),
    [("--quantize q8_0", 0.006), ("--quantize q4_0", 0.25), ("--quantize none --kv q8_0", 0.003)],
)
def test_quantized_logits_stay_close(caravan, smollm, prose, truth, tmp_path, options, limit):
    ours = caravan_logits(caravan, smollm, prose, tmp_path, *options.split())
    print(f"KL {divergence(truth, ours):.2e}")
    assert divergence(truth, ours) < limit


def test_greedy_chat_gives_the_same_answer(caravan, smollm, reference):
    question = "Name three rivers in Europe."
    tokenizer = AutoTokenizer.from_pretrained(smollm)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    answer = reference.generate(**prompt, max_new_tokens=24, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    ours = caravan.json("run", smollm, question, "--quantize", "none", "--temperature", 0, "--max-tokens", 24)
    assert ours["prompt_ids"] == prompt["input_ids"][0].tolist()
    assert ours["text"] == tokenizer.decode(answer, skip_special_tokens=True)


@pytest.mark.parametrize("quantize", ["none", "q4_0"])
def test_logits_do_not_depend_on_batch_or_threads(caravan, smollm, prose, tmp_path, quantize):
    def run(batch, threads):
        options = ("--quantize", quantize, "--batch", batch, "--threads", threads)
        return caravan_logits(caravan, smollm, prose[:300], tmp_path, *options).tobytes()

    assert run(512, 1) == run(7, 2) == run(1, 2)


@pytest.mark.skipif(
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 18 << 30, reason="the reference needs 10 GB of memory"
)
def test_granite_matches_on_its_real_weights(caravan, tmp_path):
    folder = snapshot_download("ibm-granite/granite-3.3-2b-instruct", allow_patterns=["*.json", "*.safetensors"])
    ids = AutoTokenizer.from_pretrained(folder).encode(Path(__file__).with_name("prose.txt").read_text())[:256]
    ours = caravan_logits(caravan, folder, ids, tmp_path, "--quantize", "none")
    expected = reference_logits(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), ids)
    print(f"KL {divergence(expected, ours):.2e}, top-1 {agreement(expected, ours):.4f}")
    assert divergence(expected, ours) < 0.0001
    assert agreement(expected, ours) >= 0.98
