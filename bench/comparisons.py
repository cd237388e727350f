"""Each comparison runs two sides in turn, several times, and gives rows of paired figures."""

import math
import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import gguf
from engines import PREFILL_TOKENS, Caravan, Peer, Work, seconds_of

PHASES = ("prefill", "decode")
STILL_CONTENDING = 0.8  # of the best peer's rate


def progress(line: str) -> None:
    print(line, file=sys.stderr)


@dataclass
class Row:
    model: str
    work: str
    against: str
    unit: str = "tokens/s"  # with any other, less is better
    setting: str = ""  # the device and the threads
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    limit: list[float] = field(default_factory=list)  # in tokens per second, measured beside each pair

    def add(self, ours: float, theirs: float) -> None:
        self.ours.append(ours)
        self.theirs.append(theirs)
        progress(f"{self.model}, {self.work}: {ours:.4g} against {theirs:.4g} {self.unit}")


@dataclass(frozen=True)
class Costs:
    weight_bytes: int
    bytes_per_token: int  # the weights that decoding reads
    products_per_token: int  # the multiply-adds with weights that prefill cannot skip
    kv_bytes_per_token: int

    @staticmethod
    def of(model: Path) -> "Costs":
        reader = gguf.GGUFReader(model)
        tensors = {tensor.name: tensor for tensor in reader.tensors}
        used = [field.contents() for key, field in reader.fields.items() if key.endswith(".expert_used_count")]

        def met(name: str, amount: int) -> int:
            """Of a stack of experts, a token meets only some."""
            return int(amount * used[0] // tensors[name].shape[-1]) if "_exps" in name else int(amount)

        total = sum(int(tensor.n_bytes) for tensor in tensors.values())
        unread = int(tensors["token_embd.weight"].n_bytes) if "output.weight" in tensors else 0
        layers = {name: tensor for name, tensor in tensors.items() if name.startswith("blk.")}
        last = f"blk.{max(int(name.split('.')[1]) for name in layers)}."
        skipped = (last + "ffn_", last + "attn_output")
        return Costs(
            weight_bytes=total,
            bytes_per_token=sum(met(name, tensor.n_bytes) for name, tensor in tensors.items()) - unread,
            products_per_token=sum(
                met(name, t.n_elements) for name, t in layers.items() if not name.startswith(skipped)
            ),
            kv_bytes_per_token=sum(4 * int(t.shape[1]) for name, t in layers.items() if name.endswith("attn_k.weight")),
        )


def against_peers(ours: Caravan, peers: list[Peer], work: Work, pairs: int, label: str = "") -> list[Row]:
    """Every peer and setting starts. One that falls far behind in a phase drops out, and the best median counts."""
    costs = Costs.of(work.model)
    decode_bytes = costs.bytes_per_token + work.depth * costs.kv_bytes_per_token
    rows = {phase: Row(work.model.stem, phase + label, "") for phase in PHASES}
    contenders: dict[str, dict[Peer, list[float]]] = {phase: {peer: [] for peer in peers} for phase in PHASES}
    for _ in range(pairs):
        limits = ours.limits(work.threads)
        rows["decode"].limit.append(limits["bytes_per_second"] / decode_bytes)
        if not label:  # the int8 limit counts neither attention nor a narrower instruction set
            rows["prefill"].limit.append(limits["products_per_second"] / costs.products_per_token)
        result = ours.bench(work, set(PHASES), "--repeat", 1)
        for phase, row in rows.items():
            row.ours.append(result[f"{phase}_tps"])
            progress(f"{row.model}, {row.work}: Caravan {row.ours[-1]:.4g}")
        for peer in peers:
            phases = {phase for phase in PHASES if peer in contenders[phase]}
            rates = peer.rates(work, phases) if phases else {}
            for phase in phases:
                contenders[phase][peer].append(rates[phase])
                progress(f"  {phase}: {peer.name} {rates[phase]:.4g}")
        for phase, row in rows.items():
            winner, row.theirs = max(contenders[phase].items(), key=lambda entry: median(entry[1]))
            row.against = winner.name
            least = STILL_CONTENDING * median(row.theirs)
            contenders[phase] = {peer: rates for peer, rates in contenders[phase].items() if max(rates) >= least}
    return list(rows.values())


def quantized_cache(ours: Caravan, work: Work, pairs: int) -> list[Row]:
    rows = {phase: Row(work.model.stem, f"{phase} at {work.depth:,}, --kv q8_0", "--kv f16") for phase in PHASES}
    for _ in range(pairs):
        small, large = (ours.bench(work, set(PHASES), "--repeat", 1, "--kv", kv) for kv in ("q8_0", "f16"))
        for phase, row in rows.items():
            row.add(small[f"{phase}_tps"], large[f"{phase}_tps"])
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
    threads = {"OMP_THREAD_LIMIT": str(work.threads)}  # llama-simple has no option for it
    row = Row(work.model.stem, "start to first token", "llama.cpp", "s")
    for _ in range(pairs):
        row.add(
            seconds_of(ours.build / "caravan", "run", work.model, prompt, *options),
            seconds_of(llama_cpp / "llama-simple", "-m", work.model, "-n", 1, prompt, environment=threads),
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
