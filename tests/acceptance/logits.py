"""Getting logits from the program and from transformers, and comparing them."""

import numpy as np
import torch


def caravan_logits(caravan, model, ids, scratch, *options, env=None):
    (scratch / "ids.txt").write_text(" ".join(map(str, ids)))
    caravan("eval", model, "--ids", scratch / "ids.txt", "--logits", scratch / "logits.bin", *options, env=env)
    return np.fromfile(scratch / "logits.bin", dtype="<f4").reshape(len(ids), -1)


def reference_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


def divergence(truth, other):
    """Mean KL divergence of `other` from `truth`."""
    p, q = (torch.log_softmax(torch.tensor(logits, dtype=torch.float64), -1) for logits in (truth, other))
    return (p.exp() * (p - q)).sum(-1).mean().item()


def agreement(truth, other):
    return (truth.argmax(-1) == other.argmax(-1)).mean()


def random_ids(count, vocabulary):
    return np.random.default_rng(1).integers(vocabulary, size=count).tolist()
