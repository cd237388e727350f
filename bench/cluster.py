#!/usr/bin/env python3
"""Measures clusters of network namespaces on emulated gigabit links. Needs Linux, root, iproute2 and two cores.

Prints Markdown tables, and fails if a target is missed. The targets are for the Llama-3-8B shape in Q4_0.
"""

import argparse
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from cluster_runs import CONTEXT, Cluster, Device, Setting, Timing, forget_weights, result_of
from distributed_llama import DistributedLlama
from engines import BenchError
from lab import INTERFACE, Lab, LabError, Process, Traffic
from report import figure, ratios

BOARD = Device(pace=6)
SWITCH_MS = 0.2
WIFI_MS = 5

ONE_CORE = Setting("1 node, one core", (Device(),))
BOTH_CORES = Setting("1 node, two cores", (Device(threads=2),))
PAIR = Setting("2 nodes, a core each", (Device(),) * 2)

PREDICTION_TOLERANCE = 0.2
MOST_BYTES_PER_TOKEN = 330_000
MOST_BYTES_AT_SECOND_START = 1_000_000
MEMORY_CAP = 2 * 2**30
COUNTED_TOKENS = 32


def spread(values: list[float]) -> str:
    extremes = f" ({figure(min(values))}–{figure(max(values))})" if len(values) > 1 else ""
    return figure(median(values)) + extremes


def print_table(head: tuple[str, ...], rows: list[tuple[str, ...]]) -> None:
    if rows:
        print(*(f"| {' | '.join(cells)} |" for cells in (head, ("---",) * len(head), *rows)), "", sep="\n", flush=True)


@dataclass(frozen=True)
class Check:
    what: str
    measured: str
    target: str
    met: bool


class Part:
    """The runs and the checks of one part."""

    def __init__(self, cluster: Cluster, arguments: argparse.Namespace) -> None:
        self.cluster = cluster
        self.arguments = arguments
        self.timings: dict[str, list[Timing]] = {}
        self.checks: list[Check] = []

    def time(self, setting: Setting, with_prefill: bool = False) -> None:
        print(f"== {setting.name}", file=sys.stderr, flush=True)
        sizes = (self.arguments.prefill if with_prefill else 0, self.arguments.decode, self.arguments.repeat)
        self.timings.setdefault(setting.name, []).append(self.cluster.time(setting, *sizes))

    def alternate(self, *settings: Setting, with_prefill: bool = False) -> None:
        for _ in range(self.arguments.rounds):
            for setting in settings:
                self.time(setting, with_prefill)

    def check_ratio(self, phase: str, top: str, bottom: str, least: float) -> None:
        paired = ratios(*([timing.measured[phase] for timing in self.timings[name]] for name in (top, bottom)))
        what = f"{phase.capitalize()}: {top}, over {bottom}"
        self.checks.append(Check(what, spread(paired), f"{least} or more", median(paired) >= least))

    def check_bytes(self, what: str, measured: float, most: int, unit: str = "kB") -> None:
        scale = {"kB": 1000, "MiB": 2**20}[unit]
        target = f"under {most / scale:,.0f} {unit}"
        self.checks.append(Check(what, f"{measured / scale:,.0f} {unit}", target, measured < most))

    def report(self) -> bool:
        """Whether every target is met."""
        rows: list[tuple[str, ...]] = []
        all_near = True
        for name, timings in self.timings.items():
            for phase in timings[0].measured:
                measured = [timing.measured[phase] for timing in timings]
                cells = ("", "")
                if timings[0].predicted:
                    predicted = [timing.predicted[phase] for timing in timings]
                    error = median(predicted) / median(measured) - 1
                    is_near = abs(error) <= PREDICTION_TOLERANCE
                    all_near = all_near and is_near
                    cells = (spread(predicted), f"{error:+.0%}" + ("" if is_near else ", **missed**"))
                rows.append((name, phase, spread(measured), *cells))
        print_table(("Setting", "Work", "Tokens/s", "Predicted", f"Error (target {PREDICTION_TOLERANCE:.0%})"), rows)
        print_table(
            ("What", "Measured", "Target", "Met"),
            [(check.what, check.measured, check.target, "yes" if check.met else "**no**") for check in self.checks],
        )
        return all_near and all(check.met for check in self.checks)


def prefill(part: Part) -> None:
    part.alternate(ONE_CORE, PAIR, with_prefill=True)
    part.check_ratio("prefill", PAIR.name, ONE_CORE.name, 1.7)


def decode(part: Part) -> None:
    part.alternate(BOTH_CORES, PAIR)
    part.check_ratio("decode", PAIR.name, BOTH_CORES.name, 0.9)


def peer(part: Part) -> None:
    arguments, cluster, name = part.arguments, part.cluster, "distributed-llama, likewise"
    program = DistributedLlama(*arguments.distributed_llama)
    for _ in range(arguments.rounds):
        part.time(PAIR, with_prefill=True)
        rates = program.rates(cluster.root, cluster.hosts[1], cluster.cores, arguments.prefill, arguments.decode)
        part.timings.setdefault(name, []).append(Timing(rates, {}))
    part.check_ratio("prefill", PAIR.name, name, 4)
    part.check_ratio("decode", PAIR.name, name, 2)


def paced(part: Part) -> None:
    one = Setting("1 paced node", (BOARD,))
    two = Setting("2 paced nodes", (BOARD,) * 2, SWITCH_MS)
    four = Setting("4 paced nodes", (BOARD,) * 4, SWITCH_MS)
    # At half speed, half a core does for a node what a whole one would.
    slowed = replace(four, name="4 paced nodes in slow motion", slowdown=2)
    fours = [four] if len(part.cluster.cores) >= 4 else [four, slowed]
    part.alternate(one, two, *fours)
    part.check_ratio("decode", two.name, one.name, 1.8)
    for setting in fours:
        part.check_ratio("decode", setting.name, one.name, 3.1)


def unequal(part: Part) -> None:
    half = BOARD.pace / 2
    fitted = Setting("6 and 3 GB/s, shares by speed", (BOARD, Device(pace=half)), SWITCH_MS)
    equal = Setting("6 and 3 GB/s, equal shares", (BOARD, replace(BOARD, hidden_pace=half)), SWITCH_MS)
    part.alternate(fitted, equal)
    # Its planner was misled on purpose.
    part.timings[equal.name] = [replace(timing, predicted={}) for timing in part.timings[equal.name]]
    part.check_ratio("decode", fitted.name, equal.name, 1.25)


def delayed(part: Part) -> None:
    roomy = Setting("2 nodes 5 ms apart", PAIR.devices, WIFI_MS, "auto")
    tight = replace(roomy, name=f"{roomy.name}, 3G each", devices=(Device(max_memory="3G"),) * 2)
    part.alternate(roomy, tight)
    for setting, wanted in ((roomy, "none"), (tight, "pipeline")):
        chosen = {timing.split for timing in part.timings[setting.name]}
        part.checks.append(Check(f"Split: {setting.name}", ", ".join(sorted(chosen)), wanted, chosen == {wanted}))


def traffic(part: Part) -> None:
    cluster = part.cluster
    forget_weights(cluster.hosts[1:2])
    for host in cluster.hosts[:2]:
        # Or the counters would see one header where a cable carries several.
        host.ip("link", "set", INTERFACE, "gso_max_segs", 1)

    def answer(tokens: int, *sampling: object) -> tuple[Traffic, Process]:
        before = cluster.root.traffic()
        root = cluster.start_root(PAIR, workers, "run", "Hi", "--raw", "--seed", 1, "--max-tokens", tokens, *sampling)
        if len(result_of(root)["ids"]) < tokens:
            raise BenchError(f"{cluster.model} ended its text before {tokens} tokens.")
        return cluster.root.traffic() - before, root

    with cluster.workers(PAIR) as workers:
        first, _ = answer(1)
        start, root = answer(1)
        if weights := re.search(r"sent .* of weights", root.stderr):
            raise BenchError(f"The second start {weights[0]}.")
        what = f"All that a second start sends, with one token (the first: {first.sent / 1e9:.2f} GB)"
        part.check_bytes(what, start.sent, MOST_BYTES_AT_SECOND_START)
        for name, sampling in (("greedy", ("--temperature", 0)), ("default sampler", ())):
            counted = answer(1 + COUNTED_TOKENS, *sampling)[0] - start
            part.check_bytes(f"Sent for a token, {name}", counted.sent / COUNTED_TOKENS, MOST_BYTES_PER_TOKEN)
            part.check_bytes(f"Received for a token, {name}", counted.received / COUNTED_TOKENS, MOST_BYTES_PER_TOKEN)
    for host in cluster.hosts[:2]:
        host.ip("link", "set", INTERFACE, "gso_max_segs", 65535)


def memory(part: Part) -> None:
    """From the sending of the weights to the end of the context."""
    cluster = part.cluster
    setting = Setting("3 nodes under 2G", (Device(max_memory="2G"),) * 3)
    forget_weights(cluster.hosts[1:3])
    with cluster.workers(setting) as workers:
        sizes = ("--depth", CONTEXT - 6, "--prefill", 0, "--decode", 4, "--repeat", 1)
        peaks = {"the root": result_of(cluster.start_root(setting, workers, "bench", *sizes))["peak_rss_bytes"]}
        peaks |= {f"worker {number}": worker.process.peak_resident_bytes() for number, worker in enumerate(workers, 1)}
    for name, peak in peaks.items():
        part.check_bytes(f"Peak resident memory of {name}", peak, MEMORY_CAP, "MiB")


PARTS: dict[str, Callable[[Part], None]] = {
    run.__name__: run for run in (prefill, decode, peer, paced, unequal, delayed, traffic, memory)
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all that can run")
    parser.add_argument("--rounds", type=int, default=5, help="starts of each setting, in turn with its rival")
    parser.add_argument("--repeat", type=int, default=1, help="timed runs in a start, whose median counts")
    parser.add_argument("--prefill", type=int, default=128, help="tokens")
    parser.add_argument("--decode", type=int, default=12, help="tokens")
    parser.add_argument("--homes", type=Path, help="a folder in which the workers keep their weights for next time")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--distributed-llama", type=Path, nargs=3, metavar=("DLLAMA", "MODEL", "TOKENIZER"))
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.repeat, arguments.prefill, arguments.decode) < 1:
        parser.error("--rounds, --repeat, --prefill and --decode must be 1 or more")
    arguments.part = arguments.part or [name for name in PARTS if name != "peer" or arguments.distributed_llama]
    if "peer" in arguments.part and not arguments.distributed_llama:
        parser.error("--part peer needs --distributed-llama")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    passed = True
    try:
        with Lab(arguments.homes) as lab:
            cluster = Cluster(lab, arguments.build, arguments.model)
            for name in arguments.part:
                part = Part(cluster, arguments)
                PARTS[name](part)
                print(f"## {name.capitalize()}\n")
                passed = part.report() and passed
    except (BenchError, LabError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
