#!/usr/bin/env python3
"""Measures `caravan serve`: its speed for several clients, and whether it stays right under a crowd."""

import argparse
import itertools
import json
import random
import statistics
import string
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import LabError
from serve_client import Client, Json, held_pages, is_idle, started
from soak import soak

CLIENTS = 8
DECODE_TOKENS = 64
PREFIX_TOKENS = 2000
TAIL_TOKENS = 8
LONG_TOKENS = 4000
MIB = 1 << 20


class Speed:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.model = client.status()["default_model"]
        self.draw = random.Random(1)

    def words(self, count: int) -> str:
        """Each is one token of make_model.py's tokenizer."""
        return "".join(" " + "".join(self.draw.choices(string.ascii_lowercase, k=3)) for _ in range(count))

    def request(self, prompt: str, tokens: int) -> Json:
        usage = {"stream_options": {"include_usage": True}}
        return {"model": self.model, "prompt": prompt, "max_tokens": tokens, "seed": 1, **usage}

    def usage(self, prompt: str, tokens: int) -> Json:
        return dict(list(self.client.stream("/v1/completions", self.request(prompt, tokens)))[-1]["usage"])

    def crowd_rate(self) -> float:
        """Tokens a second, from before the first connection to after the last byte."""
        prompts = [self.words(1) for _ in range(CLIENTS)]
        began = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            usages = list(pool.map(self.usage, prompts, itertools.repeat(DECODE_TOKENS)))
        return int(sum(usage["completion_tokens"] for usage in usages)) / (time.perf_counter() - began)

    def first_token_seconds(self, prompt: str) -> float:
        began = time.perf_counter()
        read = self.usage(prompt, 1)["prompt_tokens"]
        if not PREFIX_TOKENS <= read <= PREFIX_TOKENS + 2 * TAIL_TOKENS:
            raise RuntimeError(f"the prompt has {read} tokens; give a model made by make_model.py")
        return time.perf_counter() - began

    def pauses(self) -> tuple[list[float], float]:
        """Between one stream's tokens while another client's prompt is read, and how long that takes."""
        times: list[float] = []
        with ThreadPoolExecutor(1) as pool:
            reading = None
            for count, _ in enumerate(self.client.stream("/v1/completions", self.request(self.words(1), 4000))):
                times.append(time.perf_counter())
                if count == TAIL_TOKENS:
                    del times[:-1]
                    reading = pool.submit(self.usage, self.words(LONG_TOKENS), 1)
                if reading and reading.done():
                    reading.result()
                    break
            else:
                raise RuntimeError("the stream ended before the long prompt was read")
        self.client.wait_until(is_idle)
        return [later - earlier for earlier, later in itertools.pairwise(times)], times[-1] - times[0]


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def bench_rate(arguments: argparse.Namespace) -> float:
    work = ["--sequences", CLIENTS, "--prefill", 0, "--decode", DECODE_TOKENS, "--repeat", 1]
    command = [arguments.program, "bench", arguments.model, *map(str, work), "--json", "--quiet"]
    return float(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["decode_tps"])


def measure_clients(speed: Speed, arguments: argparse.Namespace) -> bool:
    pairs = [(speed.crowd_rate(), bench_rate(arguments)) for _ in range(arguments.rounds)]
    shares = [served / benched for served, benched in pairs]
    print(f"{CLIENTS} clients, tokens/s: {spread([served for served, _ in pairs], '.0f')}")
    print(f"bench --sequences {CLIENTS}, tokens/s: {spread([benched for _, benched in pairs], '.0f')}")
    print(f"share of bench: {spread(shares, '.0%')}")
    return statistics.median(shares) >= 0.9


def measure_prefix(speed: Speed, arguments: argparse.Namespace) -> bool:
    prefixes = [speed.words(PREFIX_TOKENS) for _ in range(arguments.rounds)]
    pairs = [[speed.first_token_seconds(prefix + speed.words(TAIL_TOKENS)) for _ in range(2)] for prefix in prefixes]
    gains = [cold / cached for cold, cached in pairs]
    print(f"first token after a new prefix, ms: {spread([1000 * cold for cold, _ in pairs], '.0f')}")
    print(f"after a repeated one, ms: {spread([1000 * cached for _, cached in pairs], '.0f')}")
    print(f"times sooner: {spread(gains, '.0f')}")
    return statistics.median(gains) >= 20


def measure_pause(speed: Speed, arguments: argparse.Namespace) -> bool:
    rounds = [speed.pauses() for _ in range(arguments.rounds)]
    pauses = [1000 * pause for found, _ in rounds for pause in found]
    print(f"{len(pauses)} pauses of a stream, ms: {spread(pauses, '.0f')}")
    print(f"reading {LONG_TOKENS} tokens beside it, s: {spread([seconds for _, seconds in rounds], '.1f')}")
    return max(pauses) <= 250


MEASURES = {"clients": measure_clients, "prefix": measure_prefix, "pause": measure_pause}


def run_soak(arguments: argparse.Namespace) -> bool:
    outcome = soak(
        arguments.program,
        [arguments.model, "--parallel", arguments.parallel],
        requests=arguments.requests,
        clients=arguments.clients,
        max_memory=arguments.memory * MIB,
        seed=arguments.seed,
    )
    print(f"requests: {dict(outcome.kinds)} in {outcome.seconds:.0f} s")
    print(f"statuses: {dict(sorted(Counter(outcome.statuses).items()))}")
    print(f"different solo answers: {outcome.different_answers}")
    print(f"totals: {outcome.status['totals']}")
    print(f"peak resident memory: {outcome.peak_resident_bytes / MIB:.0f} of {arguments.memory} MiB")
    print(f"pages still held: {held_pages(outcome.status)}")
    print(f"faults: {len(outcome.faults)}", *(fault[:2000] for fault in outcome.faults[:10]), sep="\n")
    return not outcome.faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The exit status is 1 if a target is missed.")
    parser.add_argument("what", choices=[*MEASURES, "soak"])
    parser.add_argument("model")
    parser.add_argument("--program", default=Path(__file__).resolve().parents[1] / "build" / "caravan")
    parser.add_argument("--rounds", type=int, default=5, help="of a measure of speed")
    crowd = parser.add_argument_group("soak")
    crowd.add_argument("--requests", type=int, default=2000)
    crowd.add_argument("--clients", type=int, default=64)
    crowd.add_argument("--parallel", type=int, default=8, help="few enough that the clients fill the queue")
    crowd.add_argument("--memory", type=int, default=1024, metavar="MIB")
    crowd.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    if arguments.what == "soak":
        is_met = run_soak(arguments)
    else:
        # As in `caravan bench`: random weights repeat themselves, and drafts would flatter the server.
        with started(arguments.program, arguments.model, "--speculate", "off") as (_, client):
            speed = Speed(client)
            speed.crowd_rate()  # so that no timed run is the first to touch its memory
            is_met = MEASURES[arguments.what](speed, arguments)
    sys.exit(0 if is_met else "The target was missed.")


if __name__ == "__main__":
    try:
        main()
    except (LabError, OSError, RuntimeError, subprocess.CalledProcessError) as failure:
        sys.exit(str(failure))
