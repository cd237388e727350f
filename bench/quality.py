#!/usr/bin/env python3
"""KL divergence of Caravan and of llama.cpp from a GGUF file's own values, run by transformers in float32."""

import argparse
import sys
import tempfile
from pathlib import Path

import llama_cpp
import numpy as np
import torch
from engines import BenchError, finished
from transformers import AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[1]
TOKENS = 512


def divergence(truth: torch.Tensor, logits: torch.Tensor) -> float:
    expected, actual = truth.double().log_softmax(-1), logits.double().log_softmax(-1)
    return float((expected.exp() * (expected - actual)).sum(-1).mean())


def peer_logits(model: Path, text: bytes) -> tuple[list[int], torch.Tensor]:
    peer = llama_cpp.Llama(str(model), n_ctx=TOKENS, n_batch=TOKENS, logits_all=True, verbose=False)
    ids = peer.tokenize(text)[:TOKENS]
    peer.eval(ids)
    return ids, torch.tensor(peer.scores[: len(ids)])


def our_logits(binary: Path, model: Path, ids: list[int]) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as folder:
        listed, logits = Path(folder, "ids"), Path(folder, "logits")
        listed.write_text(" ".join(map(str, ids)))
        finished(binary, "eval", model, "--quantize", "none", "--ids", listed, "--logits", logits)
        return torch.tensor(np.fromfile(logits, "<f4").reshape(len(ids), -1))


def true_logits(model: Path, ids: list[int]) -> torch.Tensor:
    reference = AutoModelForCausalLM.from_pretrained(model.parent, gguf_file=model.name, dtype=torch.float32)
    with torch.no_grad():
        return reference(torch.tensor([ids])).logits[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL.gguf")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--text", type=Path, default=ROOT / "tests/acceptance/prose.txt")
    arguments = parser.parse_args()
    print("| Model | Caravan | llama.cpp | Ratio |\n|---|---|---|---|")
    for model in arguments.models:
        ids, peer = peer_logits(model, arguments.text.read_bytes())
        truth = true_logits(model.resolve(), ids)
        ours = divergence(truth, our_logits(arguments.build / "caravan", model, ids))
        theirs = divergence(truth, peer)
        print(f"| {model.stem} | {ours:.5f} | {theirs:.5f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError, ValueError) as failure:
        sys.exit(str(failure))
