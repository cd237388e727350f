#!/usr/bin/env python3
"""Measures each refusal of docs/limits.md, and how the server's time and memory grow with a job. Needs Linux."""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from xml.etree import ElementTree

import numpy as np
from lab import LabError
from report import figure
from safetensors.numpy import save_file
from serve_client import Json, encoded, started

ROOT = Path(__file__).resolve().parents[1]
MOST_SECONDS = 1
MOST_BYTES = 200e6
GROWTH = 10
MOST_GROWTH = 15
# Pages come 2 MiB at a time, so a ratio of less says nothing.
LEAST_BYTES = 2 << 20
WIDTH = 64
WORDS = ["the", "camel", "crossed", "a", "desert", "before", "dawn", "with", "salt", "and", "water", "for", "nine"]
FIELDS = [
    {"type": "string", "maxLength": 40},
    {"type": "integer", "minimum": 0, "maximum": 1000},
    {"enum": ["low", "medium", "high"]},
    {"type": "array", "items": {"type": "number"}},
    {"type": "string", "format": "date"},
]


def measure_refusals(arguments: argparse.Namespace) -> bool:
    with tempfile.NamedTemporaryFile(suffix=".xml") as report:
        command = [sys.executable, "-m", "pytest", "-q", "tests/acceptance/test_limits.py::test_limit"]
        command += [f"--junitxml={report.name}", "-o", "junit_family=xunit1"]
        variables = os.environ | {"CARAVAN_BINARY": str(Path(arguments.program).resolve())}
        tests = subprocess.run(command, cwd=ROOT, env=variables, stdout=sys.stderr, check=False)
        cases = ElementTree.parse(report.name).iter("properties")
    noted = [{note.attrib["name"]: note.attrib["value"] for note in case} for case in cases]
    rows = sorted(((float(case["seconds"]), int(case["peak_bytes"]), case["row"]) for case in noted), reverse=True)
    print("| Refusal | Time, ms | Peak, MB |\n|---|---|---|")
    for seconds, peak, name in rows:
        print(f"| {name} | {seconds * 1e3:.0f} | {peak / 1e6:.0f} |")
    return tests.returncode == 0 and all(seconds < MOST_SECONDS and peak < MOST_BYTES for seconds, peak, _ in rows)


def write_light_model(source: Path, folder: Path) -> None:
    """The source's tokenizer and template on one narrow layer, whose window makes every token cost the same."""
    for file in [*source.glob("tokenizer*"), *source.glob("chat_template.*")]:
        shutil.copy(file, folder)
    vocabulary = json.loads((source / "config.json").read_text())["vocab_size"]
    config = {"model_type": "mistral", "vocab_size": vocabulary, "hidden_size": WIDTH, "intermediate_size": WIDTH}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1, "sliding_window": 64}
    config |= {"max_position_embeddings": 1 << 17, "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config))
    shapes: dict[str, tuple[int, ...]] = {"embed_tokens": (vocabulary, WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.0.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")}
    matrices = [*(f"self_attn.{name}" for name in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]
    shapes |= {f"layers.0.{name}_proj": (WIDTH, WIDTH) for name in matrices}
    draw = np.random.default_rng(1)
    tensors = {f"model.{name}.weight": draw.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")


def chat(words: int, turns: int = 1, seed: int = 0, **fields: object) -> Json:
    draw = random.Random(seed)
    roles = (["user", "assistant"] * turns)[:-1]
    messages = [{"role": role, "content": " ".join(draw.choices(WORDS, k=words))} for role in roles]
    return {"messages": messages, "max_tokens": 1, "seed": 1, **fields}


def record(properties: int) -> Json:
    fields = {f"field_{index}": FIELDS[index % len(FIELDS)] for index in range(properties)}
    return {"type": "object", "properties": fields, "required": list(fields)[::2]}


def tools(count: int) -> list[Json]:
    return [{"type": "function", "function": {"name": f"t{index}", "parameters": record(5)}} for index in range(count)]


# Each job's usual size, and the requests that are sent together for a size.
JOBS: dict[str, tuple[int, Callable[[int], list[Json]]]] = {
    "Prompt, words": (4000, lambda size: [chat(size)]),
    "Conversation, turns of 40 words": (100, lambda size: [chat(20, size)]),
    "Schema, properties": (50, lambda size: [chat(20, json_schema=record(size))]),
    "Tools of five parameters": (20, lambda size: [chat(20, tools=tools(size))]),
    "Clients, 200 words and 16 tokens each": (
        8,
        lambda size: [chat(200, 1, seed, max_tokens=16) for seed in range(size)],
    ),
}


def cost(program: str, model: Path, bodies: list[Json]) -> tuple[float, int]:
    """The processor time, and the rise of the peak memory, in a fresh server that has answered one small request."""
    contents = [encoded(body) for body in bodies]
    with started(program, model, "--quantize", "none", "--threads", 1, "--speculate", "off") as (server, client):
        ask = partial(client.call, "/v1/chat/completions")
        ask(chat(20, json_schema=record(1)))
        Path(f"/proc/{server.popen.pid}/clear_refs").write_text("5")  # forgets the peak of loading
        clock = ~server.popen.pid << 3 | 2  # as clock_getcpuclockid gives it
        seconds, peak = time.clock_gettime(clock), server.peak_resident_bytes()
        with ThreadPoolExecutor(len(contents)) as pool:
            for answer in pool.map(ask, contents):
                if answer.status != 200:
                    raise RuntimeError(f"the server answered {answer.status}: {answer.text}")
        return time.clock_gettime(clock) - seconds, server.peak_resident_bytes() - peak


def measure_growth(arguments: argparse.Namespace) -> bool:
    is_met = True
    print("| Job | Size | Time, ms | Ratio | Memory, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_light_model(arguments.folder, Path(folder))

        def usual_cost(bodies: list[Json]) -> tuple[float, float]:
            costs = [cost(arguments.program, Path(folder), bodies) for _ in range(arguments.rounds)]
            return median(seconds for seconds, _ in costs), median(peak for _, peak in costs)

        for name, (size, make) in JOBS.items():
            (seconds, peak), (more_seconds, more_peak) = usual_cost(make(size)), usual_cost(make(size * GROWTH))
            print(
                f"| {name} | {size:,} → {size * GROWTH:,} | {figure(seconds * 1e3)} → {figure(more_seconds * 1e3)} "
                f"| {more_seconds / seconds:.1f} | {peak / 1e6:.1f} → {more_peak / 1e6:.1f} |"
            )
            is_met &= more_seconds < MOST_GROWTH * seconds and more_peak < MOST_GROWTH * max(peak, LEAST_BYTES)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The exit status is 1 if a target is missed.")
    parser.add_argument("--program", default=ROOT / "build" / "caravan")
    measures = parser.add_subparsers(required=True)
    measures.add_parser("refusals", help="needs the tests' Python").set_defaults(measure=measure_refusals)
    growth = measures.add_parser("growth")
    growth.add_argument("folder", type=Path, help="of a chat model, for its tokenizer and template")
    growth.add_argument("--rounds", type=int, default=5)
    growth.set_defaults(measure=measure_growth)
    arguments = parser.parse_args()
    sys.exit(0 if arguments.measure(arguments) else "A target was missed.")


if __name__ == "__main__":
    try:
        main()
    except (LabError, OSError, RuntimeError) as failure:
        sys.exit(str(failure))
