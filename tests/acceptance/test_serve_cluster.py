"""What needs more than the best few logits, through a server whose model lies on several devices."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import openai
import pytest
from cluster_nodes import SPLITS, Cluster, using
from serving import serving

# Long enough for a tensor split to run it as two halves.
PROMPT = "The caravan crossed the desert by night, and rested by day. " * 8
LOADING = ("--quantize", "none", "--context", 512)


@contextmanager
def client_of(caravan, *arguments, env):
    with serving(caravan.binary, *arguments, *LOADING, env=env) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="any", max_retries=0)


def results(client):
    model = client.models.list().data[0].id
    complete = {"model": model, "prompt": PROMPT, "temperature": 0, "max_tokens": 6}
    with ThreadPoolExecutor() as pool:
        vectors = pool.submit(client.embeddings.create, model=model, input=[PROMPT, "Sand"])
        scored = pool.submit(client.completions.create, **complete, echo=True, logprobs=2)
        forced = pool.submit(client.completions.create, **complete, extra_body={"grammar": 'root ::= "zq" [0-9]'})
    return (
        np.array([item.embedding for item in vectors.result().data]),
        np.array(scored.result().choices[0].logprobs.token_logprobs[1:]),
        forced.result().choices[0].text,
    )


@pytest.fixture(scope="module")
def alone(caravan, smollm):
    with client_of(caravan, smollm, env=caravan.environment) as client:
        return results(client)


@pytest.mark.parametrize("split", SPLITS)
def test_embeddings_scores_and_grammars_are_those_of_one_device(caravan, smollm, tmp_path, alone, split):
    with Cluster(caravan, tmp_path, loopback=True) as cluster:
        options = (*using(split, cluster.add_worker("--max-disk", 0)), "--wire", "f32")
        with client_of(caravan, smollm, *options, env=cluster.root.environment) as client:
            vectors, scores, text = results(client)
    exact = split == "pipeline"
    np.testing.assert_allclose(vectors, alone[0], rtol=0, atol=0 if exact else 1e-3)
    np.testing.assert_allclose(scores, alone[1], rtol=0, atol=0 if exact else 0.05)
    assert text == alone[2]
    assert text.startswith("zq")
