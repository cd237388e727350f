"""Each comparison runs two sides in turn, several times, and gives rows of paired figures."""

import math
import sys
from dataclasses import dataclass, field
from pathlib import Path

import gguf
from engines import PREFILL_TOKENS, Caravan, Peer, Work, seconds_of

PHASES = ("prefill", "decode")


@dataclass
class Row:
    model: str
    work: str
    against: str
    unit: str = "tokens/s"
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    limit: list[float] = field(default_factory=list)  # in tokens per second, measured beside each pair

    def add(self, ours: float, theirs: float) -> None:
        self.ours.append(ours)
        self.theirs.append(theirs)
        print(f"{self.model}, {self.work}: {ours:.4g} against {theirs:.4g} {self.unit}", file=sys.stderr)


@dataclass(frozen=True)
class Costs:
    weight_bytes: int
    bytes_per_token: int  # the weights that decoding reads
    products_per_token: int  # the multiply-adds with weights that prefill cannot skip
    kv_bytes_per_token: int

    @staticmethod
    def of(model: Path) -> "Costs":
        tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(model).tensors}
        total = sum(int(tensor.n_bytes) for tensor in tensors.values())
        unread = int(tensors["token_embd.weight"].n_bytes) if "output.weight" in tensors else 0
        layers = {name: tensor for name, tensor in tensors.items() if name.startswith("blk.")}
        last = f"blk.{max(int(name.split('.')[1]) for name in layers)}."
        skipped = (last + "ffn_", last + "attn_output")
        return Costs(
            weight_bytes=total,
            bytes_per_token=total - unread,
            products_per_token=sum(int(t.n_elements) for name, t in layers.items() if not name.startswith(skipped)),
            kv_bytes_per_token=sum(4 * int(t.shape[1]) for name, t in layers.items() if name.endswith("attn_k.weight")),
        )


def best_figures(contenders: dict[str, list[Peer]], work: Work) -> dict[str, tuple[float, Peer]]:
    """Runs each peer once, for the phases in which it contends."""
    best: dict[str, tuple[float, Peer]] = {}
    for peer in dict.fromkeys(peer for peers in contenders.values() for peer in peers):
        phases = {phase for phase, peers in contenders.items() if peer in peers}
        rates = peer.rates(work, phases)
        print(f"  {peer.name}: {rates}", file=sys.stderr)
        for phase in phases:
            if phase not in best or rates[phase] > best[phase][0]:
                best[phase] = (rates[phase], peer)
    return best


def against_peers(ours: Caravan, peers: list[Peer], work: Work, pairs: int, label: str = "") -> list[Row]:
    """The first round tries every peer and setting; the later ones only the winner of each phase."""
    costs = Costs.of(work.model)
    contenders = dict.fromkeys(PHASES, peers)
    rows = {phase: Row(work.model.stem, phase + label, "") for phase in PHASES}
    for _ in range(pairs):
        limits = ours.limits(work.threads)
        result = ours.bench(work, set(PHASES), "--repeat", 1)
        for phase, (rate, winner) in best_figures(contenders, work).items():
            contenders[phase] = [winner]
            rows[phase].against = winner.name
            rows[phase].add(result[f"{phase}_tps"], rate)
        decode_bytes = costs.bytes_per_token + work.depth * costs.kv_bytes_per_token
        rows["decode"].limit.append(limits["bytes_per_second"] / decode_bytes)
        if not label:  # the int8 limit counts neither attention nor a narrower instruction set
            rows["prefill"].limit.append(limits["products_per_second"] / costs.products_per_token)
    return list(rows.values())


def sequences_together(ours: Caravan, work: Work, pairs: int) -> list[Row]:
    rows = {n: Row(work.model.stem, f"{n} sequences", f"min({n} × decode, 0.8 × prefill)") for n in (4, 16)}
    for _ in range(pairs):
        alone = ours.bench(work, set(PHASES), "--repeat", 1)
        for count, row in rows.items():
            together = ours.bench(work, {"decode"}, "--repeat", 1, "--sequences", count)
            row.add(together["decode_tps"], min(count * alone["decode_tps"], 0.8 * alone["prefill_tps"]))
    return list(rows.values())


def run_against_bench(ours: Caravan, work: Work, pairs: int) -> list[Row]:
    row = Row(work.model.stem, "decode in run", "bench")
    for _ in range(pairs):
        row.add(ours.streamed_rate(work), ours.bench(work, {"decode"}, "--repeat", 1)["decode_tps"])
    return [row]


def first_token(ours: Caravan, llama_cpp: Path, work: Work, pairs: int) -> list[Row]:
    """Whole processes, from start to exit."""
    prompt = prompt_of_length(ours, work, 16)
    options = ("--raw", "--max-tokens", 1, "--quantize", "none", "--threads", work.threads)
    row = Row(work.model.stem, "start to first token", "llama.cpp", "s")
    for _ in range(pairs):
        row.add(
            seconds_of(ours.build / "caravan", "run", work.model, prompt, *options),
            seconds_of(llama_cpp / "llama-simple", "-m", work.model, "-n", 1, prompt),
        )
    return [row]


def prompt_of_length(ours: Caravan, work: Work, tokens: int) -> str:
    prompt = "x"
    while missing := max(0, tokens - len(ours.json("run", work, prompt, "--raw", "--max-tokens", 1)["prompt_ids"])):
        prompt += "!x" * math.ceil(missing / 2) if missing > 1 else "!"
    return prompt


def peak_memory(ours: Caravan, work: Work) -> list[Row]:
    costs = Costs.of(work.model)
    row = Row(work.model.stem, "peak memory", "1.1 × (weights + KV) + 100 MB", "MB")
    allowed = 1.1 * (costs.weight_bytes + PREFILL_TOKENS * costs.kv_bytes_per_token) + 100e6
    row.add(ours.bench(work, set(PHASES), "--repeat", 1)["peak_rss_bytes"] / 1e6, allowed / 1e6)
    return [row]
