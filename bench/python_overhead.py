#!/usr/bin/env python3
"""Times a decode step with and without Python, and against llama-cpp-python on the same GGUF file.

All take turns in each round, in a shuffled order, and ratios are taken within a round.
"""

import argparse
import asyncio
import json
import math
import random
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from engines import PREFILL_TOKENS, BenchError, finished

# The checkout's package, so that it and the command line are of one build.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import caravan

ROOT = Path(__file__).resolve().parents[1]
PROMPT = "1, 2, 3, 4, 5, 6,"
SEED = 1
FLASH_ATTENTION = {"on": True, "off": False}

Round = dict[str, float]  # seconds by measure


def step_seconds(arrivals: list[float], steps: int) -> float:
    if len(arrivals) != steps + 1:
        raise BenchError(f"The model ended its text before {steps} tokens. Lower --decode.")
    return (arrivals[-1] - arrivals[0]) / steps


def arrivals_of(pieces: Iterable[object]) -> list[float]:
    return [time.perf_counter() for _ in pieces]


def fresh_prompt() -> list[int]:
    """No cache holds it."""
    return random.choices(range(256, 2000), k=PREFILL_TOKENS)


class Ours:
    def __init__(self, path: Path, threads: int, steps: int) -> None:
        self.path, self.threads, self.steps = path, threads, steps
        self.model = caravan.Model(path, threads=threads, context=1024, device="cpu", speculate="off")
        self.first = self.model.generate(PROMPT, max_tokens=steps + 1, seed=SEED)

    def stream(self) -> caravan.Stream:
        return self.model.generate(PROMPT, max_tokens=self.steps + 1, seed=SEED, stream=True)

    def command_line(self) -> Round:
        loading = ("--threads", self.threads, "--context", 1024, "--device", "cpu", "--speculate", "off")
        asking = (PROMPT, "--raw", "--max-tokens", self.steps + 1, "--seed", SEED, "--json")
        printed = json.loads(finished(ROOT / "build" / "caravan", "run", self.path, *loading, *asking).stdout)
        if printed["ids"] != self.first.ids:
            raise BenchError("The command line and Python wrote different tokens.")
        return {"command": 1 / printed["decode_tps"]}

    def unread(self) -> Round:
        """Python sleeps while the library writes, and the figure is the engine's own."""
        stream = self.stream()
        time.sleep(1.3 * (self.steps + 2) / self.first.decode_tps)
        step_seconds(arrivals_of(stream), self.steps)
        return {"unread": 1 / stream.reply.decode_tps}

    def streamed(self) -> Round:
        stream = self.stream()
        start = time.thread_time()
        step = step_seconds(arrivals_of(stream), self.steps)
        return {"for": step, "processor": (time.thread_time() - start) / (self.steps + 1)}

    def awaited(self) -> Round:
        async def read() -> list[float]:
            return [time.perf_counter() async for _ in self.stream()]

        return {"async for": step_seconds(asyncio.run(read()), self.steps)}

    def prefill(self) -> Round:
        prompt, start = fresh_prompt(), time.perf_counter()
        self.model.generate(prompt, max_tokens=1)
        return {"prefill": (time.perf_counter() - start) / PREFILL_TOKENS}


class Peer:
    """Through Llama.generate, which spares it the work of making text."""

    def __init__(self, path: Path, threads: int, steps: int, flash: str) -> None:
        import llama_cpp

        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": FLASH_ATTENTION[flash]}
        self.model = llama_cpp.Llama(str(path), n_ctx=1024, use_mmap=False, verbose=False, **options)
        self.steps, self.flash = steps, flash
        arrivals_of(islice(self.model.generate([300, 301]), 2))

    def decode(self) -> Round:
        tokens = self.model.generate(self.model.tokenize(PROMPT.encode()), temp=0.7)
        return {f"peer decode {self.flash}": step_seconds(arrivals_of(islice(tokens, self.steps + 1)), self.steps)}

    def prefill(self) -> Round:
        prompt, start = fresh_prompt(), time.perf_counter()
        next(self.model.generate(prompt))
        return {f"peer prefill {self.flash}": (time.perf_counter() - start) / PREFILL_TOKENS}


def median_and_interval(values: list[float]) -> tuple[float, float, float]:
    """The 95% interval comes from the sign test. With under six values it is their range."""
    ordered, count = sorted(values), len(values)
    cut = 0
    while sum(math.comb(count, below) for below in range(cut + 2)) <= 0.025 * 2**count:
        cut += 1
    return median(ordered), ordered[cut], ordered[-1 - cut]


def report(rounds: list[Round]) -> None:
    def middle(name: str) -> float:
        return median(round[name] for round in rounds if name in round)

    def ratios(top: str, bottom: str) -> list[float]:
        return [round[top] / round[bottom] for round in rounds if top in round and bottom in round]

    for base in ("unread", "command"):
        for name in ("for", "async for"):
            if paired := ratios(name, base):
                added, low, high = (ratio - 1 for ratio in median_and_interval(paired))
                times = f"{middle(name) * 1e3:.2f} ms against {middle(base) * 1e3:.2f}"
                print(f"{name} over {base}: {added:+.1%} ({low:+.1%} to {high:+.1%}); {times}; {len(paired)} rounds")
    if shares := ratios("processor", "for"):
        print(f"the reading thread computes {middle('processor') * 1e6:.0f} µs a token, {median(shares):.2%} of a step")
    for phase, ours in (("decode", "for"), ("prefill", "prefill")):
        for flash in FLASH_ATTENTION:
            theirs = f"peer {phase} {flash}"
            if paired := ratios(theirs, ours):
                lead, low, high = median_and_interval(paired)
                rates = f"{1 / middle(ours):.1f} tokens/s against {1 / middle(theirs):.1f}; {len(paired)} rounds"
                print(f"{phase}, llama-cpp-python's flash_attn {flash}: {lead:.2f}x ({low:.2f} to {high:.2f}); {rates}")


def measures(arguments: Any) -> list[Callable[[], Round]]:
    sizes = (arguments.model, arguments.threads, arguments.decode)
    ours = Ours(*sizes)
    if arguments.work == "overhead":
        return [ours.unread, ours.streamed, ours.awaited]
    if arguments.work == "command":
        return [ours.command_line, ours.streamed]
    peers = list(map(partial(Peer, *sizes), FLASH_ATTENTION))
    if arguments.work == "decode":
        return [ours.streamed, *(peer.decode for peer in peers)]
    return [ours.prefill, *(peer.prefill for peer in peers)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    works = ["overhead", "command", "decode", "prefill"]
    parser.add_argument("work", choices=works, help="the last two need llama-cpp-python")
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--decode", type=int, default=8, help="steps in each reply; few keep a pair close in time")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--record", type=Path, help="adds the rounds to this file, and reports all that it holds")
    arguments = parser.parse_args()
    caravan.set_verbosity(0)
    record = arguments.record
    rounds: list[Round] = json.loads(record.read_text()) if record and record.exists() else []
    turns = measures(arguments)
    for _ in range(arguments.rounds):
        rounds.append({})
        for turn in random.sample(turns, len(turns)):
            time.sleep(0.05)  # the last one's threads stop spinning
            rounds[-1] |= turn()
        if record:
            record.write_text(json.dumps(rounds))
    report(rounds)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, caravan.Error, ImportError) as error:
        sys.exit(str(error))
