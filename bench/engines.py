"""Runs Caravan and its peers once, and reads their figures."""

import json
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

PREFILL_TOKENS = 512

# With this, a peer that reads its weights into memory gets huge pages, as Caravan does.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}

Rates = dict[str, float]  # tokens per second by phase: "prefill" or "decode"


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Work:
    model: Path
    threads: int
    decode_tokens: int
    depth: int = 0

    def tokens(self, phase: str, phases: set[str]) -> int:
        if phase not in phases:
            return 0
        return PREFILL_TOKENS if phase == "prefill" else self.decode_tokens


def finished(
    *command: object, environment: dict[str, str] | None = None, folder: str | None = None
) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, **(environment or {})},
            cwd=folder,
            check=False,
        )
    except OSError as error:
        raise BenchError(f"Cannot run {words[0]}: {error.strerror}") from error
    if result.returncode != 0:
        raise BenchError(f"{' '.join(words)} failed with status {result.returncode}:\n{result.stderr[-2000:]}")
    return result


def seconds_of(*command: object, environment: dict[str, str] | None = None) -> float:
    start = time.perf_counter()
    finished(*command, environment=environment)
    return time.perf_counter() - start


@dataclass(frozen=True)
class Caravan:
    build: Path
    environment: dict[str, str] = field(default_factory=dict)

    def json(self, command: str, work: Work, *options: object) -> Any:
        arguments = (command, work.model, "--quantize", "none", "--threads", work.threads, "--json", *options)
        return json.loads(finished(self.build / "caravan", *arguments, environment=self.environment).stdout)

    def bench(self, work: Work, phases: set[str], *options: object) -> Any:
        sizes = ("--prefill", work.tokens("prefill", phases), "--decode", work.tokens("decode", phases))
        return self.json("bench", work, *sizes, "--depth", work.depth, *options)

    def streamed_rate(self, work: Work) -> float:
        """With no --json, so that each token is printed as it comes."""
        options = ("--raw", "--quantize", "none", "--threads", work.threads, "--max-tokens", work.decode_tokens + 1)
        prompt = "1, 2, 3, 4, 5, 6,"
        figures = finished(self.build / "caravan", "run", work.model, prompt, "--seed", 1, *options).stderr
        found = re.search(r"decode ([\d.]+) tokens/s \((\d+)\)", figures)
        if not found or int(found[2]) < work.decode_tokens:
            raise BenchError(f"{work.model} ended its text before {work.decode_tokens} tokens. Lower --decode.")
        return float(found[1])

    def matrices(self, threads: int) -> str:
        return finished(self.build / "caravan-measure", "matrices", threads).stdout

    def limits(self, threads: int) -> dict[str, float]:
        return dict(json.loads(finished(self.build / "caravan-measure", "limits", threads).stdout))


class Peer(Protocol):
    @property
    def name(self) -> str: ...

    def rates(self, work: Work, phases: set[str]) -> Rates: ...


def llama_bench(folder: Path, work: Work, phases: set[str], *options: object) -> Rates:
    sizes = ("-p", work.tokens("prefill", phases), "-n", work.tokens("decode", phases))
    arguments = ("-m", work.model, "-t", work.threads, *sizes, "-r", 1, "-o", "json", *options)
    printed = finished(folder / "llama-bench", *arguments, environment=HUGE_PAGES).stdout
    if "avg_ts" not in printed:
        raise BenchError(f"{folder / 'llama-bench'} printed no rates:\n{printed[-2000:]}")
    # Some builds print notes before the list.
    tests = json.loads(printed[printed.index("[\n") :])
    return {"prefill" if test["n_prompt"] else "decode": test["avg_ts"] for test in tests}


@dataclass(frozen=True)
class LlamaCpp:
    folder: Path
    flash_attention: str

    @property
    def name(self) -> str:
        return f"llama.cpp -fa {self.flash_attention}"

    def rates(self, work: Work, phases: set[str]) -> Rates:
        return llama_bench(self.folder, work, phases, "-fa", self.flash_attention, "-d", work.depth, "-lm", "none")


@dataclass(frozen=True)
class IkLlamaCpp:
    folder: Path
    repack: int

    @property
    def name(self) -> str:
        return f"ik_llama.cpp -rtr {self.repack}"

    def rates(self, work: Work, phases: set[str]) -> Rates:
        if work.depth == 0:
            return llama_bench(self.folder, work, phases, "-fa", 1, "-mmp", 0, "-mqkv", 1, "-rtr", self.repack)
        # Its llama-bench cannot time a prompt at a depth.
        with tempfile.TemporaryDirectory() as folder_for_its_log:
            printed = finished(
                self.folder.resolve() / "llama-sweep-bench",
                *("-m", work.model.resolve(), "-t", work.threads, "-n", work.decode_tokens, "-ub", PREFILL_TOKENS),
                *("-c", work.depth + PREFILL_TOKENS, "--sweep-stride", work.depth // PREFILL_TOKENS),
                *("--output-format", "jsonl", "--no-mmap", "-mqkv", *["-rtr"] * self.repack),
                environment=HUGE_PAGES,
                folder=folder_for_its_log,
            ).stderr
        rows = [json.loads(line) for line in printed.splitlines() if '"speed_pp"' in line]
        if not rows or rows[-1]["n_kv"] != work.depth:
            raise BenchError(f"llama-sweep-bench printed no rates at {work.depth} tokens:\n{printed[-2000:]}")
        return {"prefill": rows[-1]["speed_pp"], "decode": rows[-1]["speed_tg"]}
