"""A root and its workers as real processes: each in a network namespace, or on loopback where none can be made."""

import functools
import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pytest
from lab import PATIENCE_S, Lab, Process, listening_port, why_unavailable

SPLITS = ("tensor", "pipeline")
REPEATS = int(os.environ.get("CARAVAN_TEST_REPEATS", "1"))

why_no_namespaces = functools.cache(why_unavailable)


def need_namespaces():
    if why_no_namespaces():
        pytest.skip(f"no network namespaces: {why_no_namespaces()}")


class Node:
    """A machine with a home folder of its own. Calling it runs the program, as the `caravan` fixture does."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.host = cluster.lab.add_host() if cluster.lab else None
        self.home = cluster.folder / f"node{len(cluster.nodes)}"
        self.environment = {"CARAVAN_HOME": str(self.home), "CARAVAN_CLUSTER_KEY": cluster.key}
        if cluster.pace:
            self.environment["CARAVAN_EMULATE_PACE"] = str(cluster.pace)
        self.worker = self.port = None

    def command(self, *words):
        return self.host.command(*words) if self.host else list(map(str, words))

    def start(self, *args, env=None, under=()):
        command = self.command(*under, self.cluster.program, *args)
        return self.cluster.cleanup.enter_context(Process(*command, environment=self.environment | (env or {})))

    def __call__(self, *args, status=0, **options):
        process = self.start(*args, **options)
        assert process.wait() == status, process.stderr
        return subprocess.CompletedProcess(args, status, process.stdout, process.stderr)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def start_worker(self, *args, **options):
        """Started again, it has the port that it had."""
        place = ("--port", self.port) if self.port else ()
        if not self.host:
            place = ("--host", "127.0.0.1", "--no-discovery", "--port", self.port or 0)
        self.worker = self.start("worker", "--threads", 1, *place, *args, **options)
        self.port = listening_port(self.worker)
        return self

    @property
    def address(self):
        return self.host.address if self.host else "127.0.0.1"

    @property
    def endpoint(self):
        return f"{self.address}:{self.port}"

    def blocks(self):
        return sorted(path for path in (self.home / "shards" / "v1").rglob("*") if path.is_file())

    def devices(self, *workers):
        """What `cluster status` says of these workers."""
        return self.json("cluster", "status", "--workers", endpoints(workers))["devices"][1:]


def endpoints(workers):
    return ",".join(worker.endpoint for worker in workers)


def using(split, *workers):
    return ("--threads", 1, "--split", split, "--workers", endpoints(workers))


class Cluster:
    """With `pace`, in GB/s, every node runs bench's slowed build of the program.

    Shares follow measured speeds, so only paced nodes get the same ones at every start on a busy machine.
    """

    def __init__(self, caravan, folder, pace=None, loopback=False):
        self.program = Path(caravan.binary + ("-emulated" if pace else ""))
        self.pace = pace
        self.folder = folder
        self.loopback = loopback or why_no_namespaces()
        self.key = new_key(caravan, folder / "first")
        self.nodes = []
        self.cleanup = ExitStack()

    def __enter__(self):
        self.lab = None if self.loopback else self.cleanup.enter_context(Lab())
        self.root = self.add_node()
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def add_node(self):
        self.nodes.append(Node(self))
        return self.nodes[-1]

    def add_worker(self, *args, **options):
        return self.add_node().start_worker(*args, **options)


def new_key(caravan, home):
    return caravan.json("cluster", "init", env={"CARAVAN_HOME": str(home)})["key"]


class Chat:
    """`run` at a terminal."""

    def __init__(self, node, *args):
        program, *words = node.command(node.cluster.program, *args)
        environment = os.environ | node.environment | {"TERM": "xterm"}
        self.child = pexpect.spawn(program, words, env=environment, encoding="utf-8", timeout=PATIENCE_S)
        node.cluster.cleanup.callback(self.child.close, force=True)
        self.opening = self.until_prompt()

    def until_prompt(self):
        self.child.expect("\n> ")
        self.child.waitnoecho()
        return self.child.before

    def say(self, line):
        """All that is shown before the next prompt."""
        self.child.send(line + "\r")
        return self.until_prompt()
