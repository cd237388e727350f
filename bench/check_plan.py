"""Compares what `caravan doctor` plans and predicts with what `run` and `bench` then do. Needs GNU time.

Prints a Markdown table, and fails if a peak is outside 90 to 100% of the plan or a prediction is 30% off.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from engines import BenchError, finished

ANSWER_TOKENS = 16
REPEATS = 5
UNMEASURED = {"peak_rss_bytes": 0, "decode_tps": 0}


class Checker:
    def __init__(self, binary: Path, model: str, context: int) -> None:
        self.binary = binary
        self.model = model
        self.context = context

    def command(self, name: str, *options: object) -> tuple[object, ...]:
        return (self.binary, name, self.model, *options, "--context", self.context, "--json")

    def json(self, name: str, *options: object) -> Any:
        return json.loads(finished(*self.command(name, *options)).stdout)

    def bench(self, depth: int, prefill: int) -> Any:
        return self.json(
            "bench", "--depth", depth, "--prefill", prefill, "--decode", ANSWER_TOKENS, "--repeat", REPEATS
        )

    def peak_of_run(self) -> int:
        """The system's figure for a prompt that, with its answer, reaches the context's last page."""
        words = self.context - 2 * ANSWER_TOKENS
        with tempfile.NamedTemporaryFile("r") as figure:
            run = self.command("run", " a" * words, "--raw", "--max-tokens", ANSWER_TOKENS, "--seed", 1)
            reply = json.loads(finished("/usr/bin/time", "-f", "%M", "-o", figure.name, *run).stdout)
            if len(reply["prompt_ids"]) < words:
                raise BenchError(f"The prompt did not fill the context of {self.model}.")
            return int(figure.read()) * 1024


def check(checker: Checker, skipped: list[str]) -> tuple[list[str], bool]:
    checker.json("bench", "--prefill", 0, "--decode", 1, "--repeat", 1)  # so that any copy is made before the plan
    plan = checker.json("doctor")
    full = UNMEASURED if "full" in skipped else checker.bench(checker.context - ANSWER_TOKENS - 2, 0)
    empty = checker.bench(0, 0 if "prefill" in skipped else 512)
    peaks = [0 if "run" in skipped else checker.peak_of_run(), full["peak_rss_bytes"]]
    rates = [
        (plan["predicted_decode_tps"], empty["decode_tps"]),
        (plan["predicted_full_decode_tps"], full["decode_tps"]),
        (plan["predicted_prefill_tps"], empty["prefill_tps"]),
    ]
    shares = [peak / plan["planned_bytes"] for peak in peaks]
    cells = [
        Path(checker.model).name,
        plan["type"],
        f"{plan['planned_bytes'] / 2**20:,.0f} MiB",
        *(f"{share:.1%}" if share else "" for share in shares),
        *(f"{predicted:.1f} / {measured:.1f}" if measured else "" for predicted, measured in rates),
    ]
    within_plan = all(0.9 <= share <= 1 for share in shares if share)
    return cells, within_plan and all(
        abs(predicted / measured - 1) <= 0.3 for predicted, measured in rates[:2] if measured
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--context", type=int, default=4096)
    parser.add_argument("--skip", action="append", default=[], choices=["run", "full", "prefill"], help="to save time")
    parser.add_argument("--caravan", type=Path, default=Path(__file__).parents[1] / "build" / "caravan")
    arguments = parser.parse_args()

    print("| Model | Type | Planned | Peak of `run` | Peak of `bench` | Decode, empty | Decode, full | Prefill |")
    print("|---" * 8 + "|")
    passed = True
    for model in arguments.models:
        try:
            cells, good = check(Checker(arguments.caravan, model, arguments.context), arguments.skip)
        except BenchError as error:
            print(error, file=sys.stderr)
            return 1
        print(f"| {' | '.join(cells)} |", flush=True)
        passed = passed and good
    print("\nRates are tokens/s, predicted / measured.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
