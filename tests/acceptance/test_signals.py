"""The entropy sampler's six signals, against NumPy on transformers' logits and attention scores."""

import json
import re
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from cluster_models import PROMPT, save, wide_model
from cluster_nodes import SPLITS, Cluster, using
from tiny_families import VOCABULARY, save_byte_tokenizer
from transformers import AutoModelForCausalLM

NAMES = ("H", "V", "A", "W", "G", "I")
TOKENS = 24
SAMPLED = ("--sampler", "entropy", "--seed", 3, "--max-tokens", TOKENS, "--context", 512, "--quantize", "none")
# The 16-bit cache is the only rounding that matters.
LIMIT = 0.005
WINDOW = 20


def signals_of(answer):
    """[token][signal]"""
    fields = ("entropy", "spread", "disagreement", "strength")
    return np.array([[t["entropy"], t["varentropy"], *(t["attention"][f] for f in fields)] for t in answer["tokens"]])


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def bits(probabilities):
    return -np.log2(np.maximum(probabilities, 1e-300))


def plain_signals(logits, scores):
    """`scores` are [head][position], of the positions attended to."""
    p, a = softmax(logits), softmax(scores)
    entropy, heads = (p * bits(p)).sum(), (a * bits(a)).sum(-1)
    varentropy = (p * (bits(p) - entropy) ** 2).sum()
    return entropy, varentropy, heads.mean(), heads.var(), np.abs(a - a.mean(0)).mean(), np.abs(scores).mean()


def reference(model, answer):
    """The signals before each token of the answer, and how many positions each saw."""
    ids = answer["prompt_ids"] + answer["ids"][:-1]
    # The last softmax is the last layer's. It is given the scores scaled, capped and masked.
    with torch.no_grad(), mock.patch("torch.nn.functional.softmax", wraps=torch.nn.functional.softmax) as spy:
        logits = model(torch.tensor([ids])).logits[0].double().numpy()
    scores = spy.call_args.args[0][0].double().numpy()
    assert scores.shape == (model.config.num_attention_heads, len(ids), len(ids))
    rows = range(len(answer["prompt_ids"]) - 1, len(ids))
    seen = [scores[:, row, scores[0, row] > -1e30] for row in rows]
    signals = [plain_signals(logits[row], visible) for row, visible in zip(rows, seen, strict=True)]
    return np.array(signals), [visible.shape[1] for visible in seen]


def check(ours, expected, limit):
    """Each error is a share of its signal's mean over the answer."""
    assert ours.shape == expected.shape == (TOKENS, len(NAMES))
    errors = np.abs(ours - expected).max(0) / expected.mean(0)
    report = ", ".join(f"{name} {error:.1e}" for name, error in zip(NAMES, errors, strict=True))
    print(report)
    assert errors.max() < limit, report


class Case:
    def __init__(self, caravan, model, folder, prompt):
        self.model, self.folder = model, folder
        self.command = ("run", folder, prompt, "--raw", *SAMPLED)
        self.alone = caravan.json(*self.command)

    def check(self, answer, limit):
        expected, seen = reference(self.model, answer)
        check(signals_of(answer), expected, limit)
        return seen


@pytest.fixture(scope="module")
def real(caravan, smollm):
    """Its prompt is longer than a span of keys."""
    model = AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32, attn_implementation="eager")
    words = Path(__file__).with_name("prose.txt").read_text().split()
    return Case(caravan, model, smollm, " ".join(words[:230]))


@pytest.fixture(scope="module")
def windowed(caravan, tmp_path_factory):
    """A Gemma 2 whose last layer has a window and a low cap, and that never ends an answer."""
    changes = {"num_hidden_layers": 5, "vocab_size": VOCABULARY, "query_pre_attn_scalar": 20, "sliding_window": WINDOW}
    model = wide_model("gemma2", **changes, tie_word_embeddings=False)
    model.lm_head.weight.data[model.config.eos_token_id] = 0
    folder = save(model, tmp_path_factory.mktemp("gemma"))
    save_byte_tokenizer(folder)
    return Case(caravan, model, folder, 2 * PROMPT)


@pytest.fixture(scope="module")
def cluster(caravan, tmp_path_factory):
    """Paced, so that every node gets a share on a busy machine too."""
    with Cluster(caravan, tmp_path_factory.mktemp("cluster"), pace=0.5, loopback=True) as cluster:
        cluster.workers = [cluster.add_worker() for _ in range(2)]
        yield cluster


def test_a_real_model_gives_the_signals_of_transformers(real):
    seen = real.check(real.alone, LIMIT)
    assert seen[0] == len(real.alone["prompt_ids"]) > 256


def test_only_the_window_counts_and_scores_are_capped(windowed):
    assert set(windowed.check(windowed.alone, LIMIT)) == {WINDOW}


def test_a_quantized_cache_gives_nearly_the_same(caravan, windowed):
    windowed.check(caravan.json(*windowed.command, "--kv", "q8_0"), 0.1)


def test_batches_threads_and_drafts_change_no_signal(caravan, windowed):
    other = caravan.json(*windowed.command, "--batch", 7, "--threads", 1, "--speculate", "off")
    assert other["tokens"] == windowed.alone["tokens"]


def split_answer(cluster, case, split, *options):
    result = cluster.root(*case.command, *using(split, *cluster.workers), *options, "--json")
    answer = json.loads(result.stdout)
    assert (answer["split"], answer["nodes"]) == (split, 3)
    assert ": 0% of the weights" not in result.stderr
    return answer


@pytest.mark.parametrize("split", SPLITS)
def test_a_cluster_gives_the_signals_of_one_machine(cluster, windowed, split):
    answer = split_answer(cluster, windowed, split, "--wire", "f32")
    assert answer["ids"] == windowed.alone["ids"]
    if split == "pipeline":
        assert answer["tokens"] == windowed.alone["tokens"]
    check(signals_of(answer), signals_of(windowed.alone), LIMIT)


def test_sums_of_eight_bits_give_nearly_the_same(cluster, windowed):
    windowed.check(split_answer(cluster, windowed, "tensor", "--wire", "q8_0"), 0.1)


def test_the_bench_times_each_sampler_from_the_cache(caravan, windowed):
    command = [Path(caravan.binary).with_name("caravan-measure"), "sampler", windowed.folder, "64"]
    report = subprocess.run(command, env=caravan.environment, capture_output=True, text=True, check=True).stdout
    assert len(re.findall(r"^\| (Standard|Entropy)[^|]*\| \d+\.\d+ \|", report, re.MULTILINE)) == 3
    assert sum(map(int, re.findall(r"\d+", report.splitlines()[-1]))) == 500
