"""Runs Caravan on the hosts of a lab, as devices of a given kind."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engines import BenchError, Rates
from lab import Host, Lab, Process, Worker, listening_port

MOST_NODES = 4
CONTEXT = 2048
LINK_MBIT = 1000


@dataclass(frozen=True)
class Device:
    threads: int = 1
    pace: float = 0  # GB/s
    hidden_pace: float = 0
    max_memory: str | None = None


@dataclass(frozen=True)
class Setting:
    name: str
    devices: tuple[Device, ...]  # the root first
    delay_ms: float = 0
    split: str = "tensor"
    slowdown: int = 1  # of paces, delays and links alike; rates are scaled back

    @property
    def is_emulated(self) -> bool:
        return self.delay_ms > 0 or any(device.pace for device in self.devices)


@dataclass(frozen=True)
class Timing:
    measured: Rates
    predicted: Rates
    split: str = "none"


class Cluster:
    def __init__(self, lab: Lab, build: Path, model: Path) -> None:
        self.hosts = [lab.add_host() for _ in range(MOST_NODES)]
        self.root = self.hosts[0]
        self.build = build
        self.model = model
        self.cores = sorted(os.sched_getaffinity(0))
        if len(self.cores) < 2:
            raise BenchError("The cluster's measurements need two cores.")
        self.key = json.loads(self.root.run(build / "caravan", "cluster", "init", "--json").stdout)["key"]

    def start(self, setting: Setting, node: int, command: str, *options: object) -> Process:
        device = setting.devices[node]
        environment = {
            "CARAVAN_CLUSTER_KEY": self.key,
            "CARAVAN_EMULATE_PACE": device.pace / setting.slowdown,
            "CARAVAN_EMULATE_HIDDEN_PACE": device.hidden_pace / setting.slowdown,
            "CARAVAN_EMULATE_SHARED_CORE": int(len(setting.devices) > len(self.cores)),
            "CARAVAN_EMULATE_DELAY_MS": setting.delay_ms * setting.slowdown,
        }
        cores = ",".join(str(self.cores[(node + thread) % len(self.cores)]) for thread in range(device.threads))
        program = self.build / ("caravan-emulated" if setting.is_emulated else "caravan")
        limits = ("--threads", device.threads, *(("--max-memory", device.max_memory) if device.max_memory else ()))
        return self.hosts[node].start(program, command, *options, *limits, environment=environment, cores=cores)

    @contextmanager
    def workers(self, setting: Setting) -> Iterator[list[Worker]]:
        for host in self.hosts:
            host.limit_rate(f"{LINK_MBIT // setting.slowdown}mbit")
        processes = [self.start(setting, node, "worker") for node in range(1, len(setting.devices))]
        try:
            yield [Worker(self.hosts[node], each, listening_port(each)) for node, each in enumerate(processes, 1)]
        finally:
            for process in processes:
                process.kill()

    def start_root(self, setting: Setting, workers: list[Worker], command: str, *options: object) -> Process:
        endpoints = ",".join(worker.endpoint for worker in workers)
        cluster = ("--workers", endpoints, "--split", setting.split) if workers else ()
        return self.start(setting, 0, command, self.model, *options, "--context", CONTEXT, "--json", *cluster)

    def time(self, setting: Setting, prefill: int, decode: int, repeat: int) -> Timing:
        with self.workers(setting) as workers:
            sizes = ("--prefill", prefill, "--decode", decode, "--repeat", repeat)
            result = result_of(self.start_root(setting, workers, "bench", *sizes, "--verbose"))
        plan = result if workers else result_of(self.start_root(setting, [], "doctor"))
        phases = ("prefill", "decode") if prefill else ("decode",)
        return Timing(
            {phase: result[f"{phase}_tps"] * setting.slowdown for phase in phases},
            {phase: plan[f"predicted_{phase}_tps"] * setting.slowdown for phase in phases},
            result.get("split", "none"),
        )


def result_of(root: Process) -> Any:
    """Its JSON. Its log is passed on."""
    if root.wait(timeout=None) != 0:
        raise root.failure("failed")
    print(root.stderr, end="", file=sys.stderr, flush=True)
    if "Planning again" in root.stderr:
        raise root.failure("lost a worker, so its figures are of another setting")
    return json.loads(root.stdout)


def forget_weights(hosts: list[Host]) -> None:
    for host in hosts:
        shutil.rmtree(host.home / "shards", ignore_errors=True)
