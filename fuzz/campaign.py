"""Runs fuzzers one after another, each until a rule ends it, and prints a table of what they did."""

import argparse
import json
import os
import re
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

# Each target's program, and its longest input.
TARGETS = {
    "gguf": ("model_files", 16384),
    "safetensors": ("model_files", 20000),
    "pytorch": ("model_files", 16384),
    "tokenizer": ("tokenizer", 12000),
    "jinja": ("jinja_template", 1500),
    "constraint": ("constraint", 1500),
    "api": ("api", 2500),
    "cluster": ("cluster", 4096),
}
QUIET_SECONDS = 90
PROGRESS = re.compile(r"^#(\d+)\s+\w+\s+cov: (\d+)", re.MULTILINE)


@dataclass
class Record:
    """Of all the runs of one target in a build folder."""

    seconds: float = 0
    executions: int = 0
    edges: int = 0
    ending: str = ""


def processor_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def start(build: Path, target: str, log: Path) -> subprocess.Popen[bytes]:
    program, longest = TARGETS[target]
    corpus, findings = build / "corpus" / target, build / "findings" / target
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    seeds = build / "seeds" / target
    command = [f"{build}/fuzz/fuzz_{program}", str(corpus), str(seeds), f"-artifact_prefix={findings}/"]
    options = [f"-dict={seeds}.dict", f"-max_len={longest}", "-malloc_limit_mb=200", "-reload=0", "-print_funcs=0"]
    sanitizers = {"ASAN_OPTIONS": "handle_abort=1:malloc_context_size=2:quarantine_size_mb=32"}
    environment = sanitizers | {"UBSAN_OPTIONS": "print_stacktrace=1", "TMPDIR": "/dev/shm"} | dict(os.environ)
    with log.open("wb") as output:
        return subprocess.Popen([*command, *options], stderr=output, env=environment)


def fuzz(build: Path, target: str, most_seconds: float) -> Record:
    log, kept = build / f"{target}.log", build / f"{target}.json"
    record = Record(**json.loads(kept.read_text())) if kept.exists() else Record()
    process = start(build, target, log)
    seconds = latest_gain = 0.0
    edges = executions = 0
    ending = ""
    while True:
        try:
            process.wait(1)
        except subprocess.TimeoutExpired:
            seconds = processor_seconds(process.pid)
        text = log.read_text(errors="replace")
        for count, covered in PROGRESS.findall(text[-20000:])[-1:]:
            latest_gain = seconds if int(covered) > edges else latest_gain
            executions, edges = int(count), int(covered)
        if process.returncode is not None:
            break
        if not ending and (seconds >= most_seconds or seconds - latest_gain >= QUIET_SECONDS):
            ending = "time" if seconds >= most_seconds else "no new edge"
            process.kill()  # libFuzzer can deadlock in its handler of SIGTERM
    ending = ending or ("an interruption" if "run interrupted" in text else f"a finding: see {log}")
    record = Record(record.seconds + seconds, record.executions + executions, edges or record.edges, ending)
    kept.write_text(json.dumps(asdict(record)))
    return record


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=float, default=600, help="of the processor, for each target")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    print("| Target | CPU seconds | Executions | Edges | Ended by |\n|---|---|---|---|---|")
    has_findings = False
    for target in arguments.targets or TARGETS:
        record = fuzz(arguments.build, target, arguments.seconds)
        print(f"| `{target}` | {record.seconds:.0f} | {record.executions:,} | {record.edges:,} | {record.ending} |")
        sys.stdout.flush()
        has_findings |= record.ending.startswith("a finding")
    return int(has_findings)


if __name__ == "__main__":
    sys.exit(main())
