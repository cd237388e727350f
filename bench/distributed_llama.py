"""Runs distributed-llama on two hosts of a lab, and reads its figures."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from engines import BenchError, Rates
from lab import Host

PORT = 9990


@dataclass(frozen=True)
class DistributedLlama:
    program: Path
    model: Path
    tokenizer: Path

    def rates(self, root: Host, other: Host, cores: list[int], prefill: int, decode: int) -> Rates:
        """Medians over its batches and over its tokens, by its own clock, which leaves sampling out."""
        # Into a file, it would hold back the line that says it is ready.
        listen = ("stdbuf", "-oL", self.program, "worker", "--host", other.address, "--port", PORT, "--nthreads", 1)
        worker = other.start(*listen, cores=cores[1])
        try:
            worker.wait_for("Listening on")
            printed = root.run(
                *(self.program, "inference", "--model", self.model, "--tokenizer", self.tokenizer),
                *("--buffer-float-type", "q80", "--nthreads", 1, "--max-seq-len", 2048, "--seed", 1),
                # A token each in the usual vocabularies.
                *("--prompt", ("1," * prefill)[:prefill], "--steps", prefill + decode),
                *("--workers", f"{other.address}:{PORT}"),
                cores=cores[0],
                timeout=None,
            ).stdout
        finally:
            worker.kill()
        batches = re.findall(r"Eval *(\d+) ms Sync *(\d+) ms .*\((\d+) tokens\)", printed)
        tokens = re.findall(r"Pred *(\d+) ms Sync *(\d+) ms", printed)
        if not batches or not tokens:
            raise BenchError(f"{self.program} printed no times:\n{printed[-2000:]}")
        return {
            "prefill": median(1000 * int(count) / (int(work) + int(sync)) for work, sync, count in batches),
            "decode": median(1000 / (int(work) + int(sync)) for work, sync in tokens),
        }
