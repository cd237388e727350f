#!/usr/bin/env python3
"""Times Caravan and its peers in alternating pairs, and prints a table of ratios. See docs/performance.md."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import comparisons
import report
from comparisons import Row
from engines import BenchError, Caravan, IkLlamaCpp, LlamaCpp, Peer, Work

DEPTH = 8192
PARTS = ("speed", "depth", "kv", "avx2", "sequences", "run", "start", "memory", "matrices")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL.gguf")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--llama-cpp", type=Path, help="folder with llama.cpp's llama-bench and llama-simple")
    parser.add_argument("--ik", type=Path, help="folder with ik_llama.cpp's llama-bench and llama-sweep-bench")
    parser.add_argument("--ik-avx2", type=Path, help="the same, built for AVX2 alone")
    parser.add_argument("--only", action="append", choices=PARTS, help="default: all that the given peers allow")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--decode", type=int, default=64, help="tokens to decode")
    parser.add_argument("--results", type=Path, help="JSON lines file that gathers rows over several calls")
    parser.add_argument("--chart", type=Path, help="SVG file to draw")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.pairs, arguments.decode) < 1:
        parser.error("--threads, --pairs and --decode must be 1 or more")
    needs = {
        "speed": ("--llama-cpp or --ik", arguments.llama_cpp or arguments.ik),
        "depth": ("--llama-cpp or --ik", arguments.llama_cpp or arguments.ik),
        "avx2": ("--ik-avx2", arguments.ik_avx2),
        "start": ("--llama-cpp", arguments.llama_cpp),
    }
    lacking = {part: option for part, (option, given) in needs.items() if not given}
    for part in lacking.keys() & set(arguments.only or ()):
        parser.error(f"--only {part} needs {lacking[part]}")
    arguments.only = arguments.only or [part for part in PARTS if part not in lacking]
    check_files(parser, arguments)
    return arguments


def check_files(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """Before any timing, which may take an hour."""
    if not (arguments.models or arguments.only == ["matrices"] or (arguments.results and arguments.results.is_file())):
        parser.error("give a model to time, or a --results file to report")
    programs = {
        arguments.llama_cpp: ["llama-bench"] + ["llama-simple"] * ("start" in arguments.only),
        arguments.ik_avx2: ["llama-bench"],
        arguments.ik: ["llama-bench"] + ["llama-sweep-bench"] * ("depth" in arguments.only),
    }
    for path in [*arguments.models, *(folder / name for folder in programs if folder for name in programs[folder])]:
        if not path.is_file():
            parser.error(f"there is no file {path}")
    for model in arguments.models:
        with model.open("rb") as file:
            if file.read(4) != b"GGUF":
                parser.error(f"{model} is not a GGUF file")
    for path in (arguments.results, arguments.chart):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    if not all((arguments.build / name).is_file() for name in ("caravan", "caravan-measure")):
        parser.error(f"{arguments.build} lacks caravan or caravan-measure; ./test.sh quick builds both")


def read_rows(path: Path | None) -> list[Row]:
    if not path or not path.exists():
        return []
    try:
        return [Row(**json.loads(line)) for line in path.read_text().splitlines() if line.strip()]
    except (ValueError, TypeError) as error:
        raise BenchError(f"{path} is not a results file, or is damaged: {error}") from error


def ik_settings(folder: Path | None) -> list[Peer]:
    return [IkLlamaCpp(folder, repack) for repack in (0, 1)] if folder else []


def measure(arguments: argparse.Namespace) -> Iterator[Row]:
    ours = Caravan(arguments.build)
    peers = ik_settings(arguments.ik)
    if arguments.llama_cpp:
        peers += [LlamaCpp(arguments.llama_cpp, flash_attention) for flash_attention in ("on", "off")]
    pairs = arguments.pairs
    for model in arguments.models:
        work = Work(model, arguments.threads, arguments.decode)
        deep = dataclasses.replace(work, depth=DEPTH)
        if "speed" in arguments.only:
            yield from comparisons.against_peers(ours, peers, work, pairs)
        if "depth" in arguments.only:
            yield from comparisons.against_peers(ours, peers, deep, pairs, f" at {DEPTH:,}")
        if "kv" in arguments.only:
            yield from comparisons.quantized_cache(ours, deep, pairs)
        if "avx2" in arguments.only:
            narrow = Caravan(arguments.build, {"CARAVAN_ISA": "avx2"})
            yield from comparisons.against_peers(narrow, ik_settings(arguments.ik_avx2), work, pairs, ", AVX2")
        if "sequences" in arguments.only:
            yield from comparisons.sequences_together(ours, work, pairs)
        if "run" in arguments.only:
            yield from comparisons.run_against_bench(ours, work, pairs)
        if "start" in arguments.only:
            yield from comparisons.first_token(ours, arguments.llama_cpp, work, pairs)
        if "memory" in arguments.only:
            yield from comparisons.peak_memory(ours, work)


def compare(arguments: argparse.Namespace) -> None:
    ours = Caravan(arguments.build)
    rows = read_rows(arguments.results)
    setting = (
        ours.bench(Work(arguments.models[0], arguments.threads, 1), {"decode"})["device"] if arguments.models else ""
    )
    if setting and rows and rows[0].setting != setting:
        raise BenchError(f"{arguments.results} holds figures for {rows[0].setting}, and this is {setting}.")
    try:
        for row in measure(arguments):
            row.setting = setting
            rows.append(row)
            if arguments.results:
                with arguments.results.open("a") as results:
                    print(json.dumps(dataclasses.asdict(row)), file=results)
    finally:
        latest = list({(row.model, row.work): row for row in rows}.values())
        if latest:
            print(f"{latest[0].setting}\n\n{report.table(latest)}\n")
    if arguments.chart:
        report.draw_chart(latest, arguments.chart)
    if "matrices" in arguments.only and (arguments.models or arguments.only == ["matrices"]):
        print(ours.matrices(arguments.threads), end="")


if __name__ == "__main__":
    try:
        compare(parse_arguments())
    except BenchError as failure:
        sys.exit(str(failure))
