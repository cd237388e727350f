"""Drafts change the speed, and never the text."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster_nodes import SPLITS, Cluster, using
from serve_client import held_pages, is_idle, started

VERSE = "The camels walk at night across the cold white sand, and rest by day beside the well. "
OFF = ("--speculate", "off")
SAMPLERS = {
    "greedy": ("--temperature", 0),
    "warm": ("--temperature", 0.7),
    "hot": ("--temperature", 1.3, "--top-k", 0, "--top-p", 1, "--repeat-penalty", 1.02),
    "entropy": ("--sampler", "entropy", "--entropy", "branches=2"),
}


def copying(model):
    return ("run", model, VERSE * 3 + "The", "--raw", "--seed", 1, "--max-tokens", 32, "--context", 256)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_lookup_leaves_the_text_as_it_is(caravan, smollm, sampler):
    command = (*copying(smollm), *SAMPLERS[sampler])
    plain, drafted = caravan.json(*command, *OFF), caravan.json(*command)
    assert drafted["ids"] == plain["ids"]
    assert drafted.get("tokens") == plain.get("tokens")
    assert plain["drafted_tokens"] == 0 < drafted["drafted_tokens"]


def test_a_stop_string_or_a_limit_inside_a_draft_ends_the_text_there(caravan, smollm):
    command = (*copying(smollm), "--temperature", 0)
    assert caravan.json(*command, "--stop", " beside")["text"] == VERSE[3 : VERSE.index(" beside")]
    assert len(caravan.json(*command, "--max-tokens", 11)["ids"]) == 11


def test_a_draft_model_leaves_the_text_as_it_is(caravan, smollm):
    command = ("run", smollm, "Why do camels have humps?", "--seed", 1, "--max-tokens", 16, "--context", 256)
    drafted = caravan.json(*command, "--draft", smollm)
    assert drafted["ids"] == caravan.json(*command, *OFF)["ids"]
    assert drafted["drafted_tokens"] > 0


def test_a_draft_model_with_other_tokens_is_refused(caravan, smollm, tmp_path):
    shutil.copy(smollm / "config.json", tmp_path)
    tokenizer = json.loads((smollm / "tokenizer.json").read_text("utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert 'is "b" in it and "a" in the model' in caravan(*copying(smollm), "--draft", tmp_path, status=1).stderr
    assert "--speculate off" in caravan(*copying(smollm), "--draft", smollm, *OFF, status=2).stderr


def test_batched_and_constrained_requests_get_the_same_texts(caravan, smollm):
    body = {"prompt": VERSE * 3 + "The", "max_tokens": 24}
    bodies = [body | {"seed": 1, "n": 2}, body | {"seed": 3, "grammar": "root ::= [^w]*"}, body | {"temperature": 0}]

    def texts(*options):
        with started(caravan.binary, smollm, "--context", 256, *options, environment=caravan.environment) as (
            _,
            client,
        ):
            with ThreadPoolExecutor() as pool:
                answers = list(pool.map(lambda one: client.call("/v1/completions", one).json(), bodies))
            assert held_pages(client.wait_until(is_idle)) == 0
        return [[choice["text"] for choice in answer["choices"]] for answer in answers]

    drafted = texts()
    assert drafted == texts(*OFF)
    assert "w" not in drafted[1][0]
    assert "walk" in drafted[2][0]


@pytest.mark.parametrize("split", SPLITS)
def test_drafts_on_a_cluster(caravan, smollm, tmp_path, split):
    command = (*copying(smollm), "--temperature", 0, "--quantize", "q8_0")
    with Cluster(caravan, tmp_path, loopback=True) as cluster:
        drafted = cluster.root.json(*command, *using(split, cluster.add_worker("--max-disk", 0)))
    assert drafted["ids"] == caravan.json(*command, *OFF)["ids"]
    assert drafted["drafted_tokens"] > 0
