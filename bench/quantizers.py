#!/usr/bin/env python3
"""Time, peak memory, size and KL divergence of Caravan's quantizer and of llama-quantize.

Both start with their input out of the page cache, and are timed until their output is on the disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from engines import BenchError, finished

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor_seconds: float
    peak_bytes: int


def settle(path: Path) -> None:
    """Puts a file, or a folder's files, on the disk and out of the page cache."""
    for file in filter(Path.is_file, [path, *path.glob("*")]):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cost_of(command: list[object], source: Path, output: Path) -> Cost:
    settle(source)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            raise BenchError(f"{command[0]} failed with status {process.returncode}:\n{log.read()[-2000:]}")
    with output.open("rb") as written:
        os.fsync(written.fileno())
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def quality(binary: Path, model: Path, original: Path, text: Path) -> str:
    options = ("--text", text, "--against", original, "--quantize", "none", "--context", 1024, "--json")
    scores = json.loads(finished(binary, "eval", model, *options).stdout)
    return f"{scores['kl_divergence']:.4f} | {scores['top1_agreement']:.1%}"


def compare(arguments: argparse.Namespace, scratch: Path) -> None:
    binary, model, threads = arguments.build / "caravan", arguments.model, arguments.threads
    output = scratch / "quantized.gguf"
    peer_input = arguments.peer_input
    if peer_input is None:
        peer_input = scratch / "bf16.gguf"
        finished(binary, "quantize", model, peer_input, "--type", "bf16")

    print("| Type | Quantizer | Time | Processor time | Peak memory | Bytes | KL divergence | Same top token |")
    print("|---" * 8 + "|")
    for kind in arguments.types:
        runs: dict[str, tuple[Path, list[object]]] = {
            "Caravan": (model, [binary, "quantize", model, output, "--type", kind, "--threads", threads]),
            "llama-quantize": (peer_input, [arguments.llama_quantize, peer_input, output, kind, threads]),
        }
        for name, (source, command) in runs.items():
            cost = cost_of(command, source, output)
            scores = quality(binary, output, model, arguments.text) if arguments.text else " | "
            print(
                f"| {kind} | {name} | {cost.seconds:.1f} s | {cost.processor_seconds:.1f} s "
                f"| {cost.peak_bytes / 1e6:,.0f} MB | {output.stat().st_size:,} | {scores} |",
                flush=True,
            )
            output.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder of 16-bit weights")
    parser.add_argument("llama_quantize", type=Path, metavar="llama-quantize", help="the program")
    parser.add_argument("--types", nargs="+", default=["q4_k_m"])
    parser.add_argument("--peer-input", type=Path, help="the model as a 16-bit GGUF file; default: Caravan writes one")
    parser.add_argument("--text", type=Path, help="prose on which to measure the KL divergence")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--scratch", type=Path, default=Path(), help="a folder on a disk; default: this one")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()
    if not hasattr(os, "posix_fadvise"):
        raise BenchError("This needs Linux, to empty the page cache.")
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        compare(arguments, Path(scratch).resolve())


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as failure:
        sys.exit(str(failure))
