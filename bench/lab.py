"""Several hosts on one Linux machine: network namespaces on a bridge, and processes in them. Needs root and iproute2.

The bridge has a namespace of its own, so nothing that a host sends can reach the machine's network.

    with Lab() as lab:
        root, other = lab.add_host(), lab.add_host()
        worker = other.start_worker("build/caravan", environment={"CARAVAN_CLUSTER_KEY": key})
        root.run("build/caravan", "cluster", "status", "--workers", worker.endpoint)
"""

import itertools
import json
import os
import re
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

SUBNET = "10.84.0"
INTERFACE = "eth0"  # of every host
GIGABIT = "1gbit"
PATIENCE_S = 60.0

Environment = Mapping[str, object]


class LabError(Exception):
    pass


def _tool(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        result = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    except OSError as error:
        raise LabError(f"Cannot run {words[0]}: {error.strerror}. Install iproute2.") from error
    if result.returncode != 0:
        raise LabError(f"{' '.join(words)} failed: {result.stderr.strip()}")
    return result.stdout


class Process:
    """A running program, as a context manager that kills it. Its output goes to files, to be read at any time."""

    def __init__(self, *command: object, environment: Environment | None = None) -> None:
        self.words = [str(word) for word in command]
        self._folder = tempfile.TemporaryDirectory(prefix="caravan-process-")
        self._out, self._err = Path(self._folder.name, "out"), Path(self._folder.name, "err")
        variables = {**os.environ, **{name: str(value) for name, value in (environment or {}).items()}}
        with self._out.open("wb") as out, self._err.open("wb") as err:
            # Not in a new session: Linux shares a core equally between sessions, whatever their priorities.
            self.popen = subprocess.Popen(
                self.words, stdin=subprocess.PIPE, stdout=out, stderr=err, env=variables, process_group=0
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()

    @property
    def stdout(self) -> str:
        return self._out.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def type(self, text: str) -> None:
        assert self.popen.stdin
        self.popen.stdin.write(text.encode())
        self.popen.stdin.flush()

    def signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def kill(self) -> None:
        """With its children, and even if it is stopped."""
        if self.running:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.wait()

    def wait(self, timeout: float | None = PATIENCE_S) -> int:
        """Ends its input, and returns its exit status."""
        assert self.popen.stdin
        with suppress(BrokenPipeError):
            self.popen.stdin.close()
        try:
            return self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not end in {timeout} s") from None

    def wait_for(self, pattern: str, count: int = 1, timeout: float = PATIENCE_S) -> re.Match[str]:
        """The count-th match in its standard error, or else in its standard output. ^ and $ match at each line."""
        deadline = time.monotonic() + timeout
        while True:
            was_running = self.running
            for text in (self.stderr, self.stdout):
                matches = list(re.finditer(pattern, text, re.MULTILINE))
                if len(matches) >= count:
                    return matches[count - 1]
            if not was_running:
                raise self.failure(f"ended with status {self.popen.returncode} before it printed {pattern!r}")
            if time.monotonic() > deadline:
                raise self.failure(f"did not print {pattern!r} in {timeout} s")
            time.sleep(0.005)

    def peak_resident_bytes(self) -> int:
        """The kernel's figure, while it runs."""
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.popen.pid}/status").read_text())
        if not found:
            raise self.failure("has ended")
        return int(found[1]) * 1024

    def failure(self, what: str) -> LabError:
        return LabError(f"{' '.join(self.words)} {what}:\n{self.stderr[-2000:]}")


def listening_port(worker: Process) -> int:
    """Waits until a `caravan worker` is ready."""
    return int(worker.wait_for(r"listening on \S+:(\d+)\D")[1])


@dataclass(frozen=True)
class Worker:
    host: "Host"
    process: Process
    port: int

    @property
    def endpoint(self) -> str:
        return f"{self.host.address}:{self.port}"


@dataclass(frozen=True)
class Traffic:
    """Bytes of Ethernet frames."""

    sent: int
    received: int

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(self.sent - earlier.sent, self.received - earlier.received)


class Host:
    """Made by `Lab.add_host`. Its processes get `home` as CARAVAN_HOME, and end with the lab."""

    def __init__(self, lab: "Lab", name: str, home: Path) -> None:
        self.lab = lab
        self.name = name  # also that of its port on the bridge
        self.home = home
        self.namespace = lab.add_namespace(name)
        lab.ip("link", "add", name, "type", "veth", "peer", "name", INTERFACE, "netns", self.namespace)
        lab.ip("link", "set", name, "master", "bridge0", "up")
        self.ip("link", "set", "lo", "up")
        self.ip("link", "set", INTERFACE, "up")
        self.change_address()

    def ip(self, *words: object) -> str:
        return _tool("ip", "-n", self.namespace, *words)

    def command(self, *command: object, cores: str | int | None = None) -> list[str]:
        """The words that run a command here, on `cores` (as 0 or "0,1"). It keeps the process id."""
        pinning = () if cores is None else ("taskset", "-c", cores)
        return [str(word) for word in ("ip", "netns", "exec", self.namespace, *pinning, *command)]

    def start(
        self, *command: object, environment: Environment | None = None, cores: str | int | None = None
    ) -> Process:
        variables = {"CARAVAN_HOME": self.home, **(environment or {})}
        return self.lab.cleanup.enter_context(Process(*self.command(*command, cores=cores), environment=variables))

    def run(
        self,
        *command: object,
        environment: Environment | None = None,
        cores: str | int | None = None,
        timeout: float | None = PATIENCE_S,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        process = self.start(*command, environment=environment, cores=cores)
        status = process.wait(timeout)
        if check and status != 0:
            raise process.failure(f"failed with status {status}")
        return subprocess.CompletedProcess(process.words, status, process.stdout, process.stderr)

    def start_worker(
        self, program: object, *options: object, environment: Environment | None = None, cores: str | int | None = None
    ) -> Worker:
        process = self.start(program, "worker", *options, environment=environment, cores=cores)
        return Worker(self, process, listening_port(process))

    def limit_rate(self, rate: str = GIGABIT) -> None:
        """Each way, as a cable would. Adds no latency."""
        bucket = ("root", "tbf", "rate", rate, "burst", "16kb", "latency", "10ms")
        _tool("tc", "-n", self.namespace, "qdisc", "replace", "dev", INTERFACE, *bucket)
        _tool("tc", "-n", self.lab.namespace, "qdisc", "replace", "dev", self.name, *bucket)

    def traffic(self) -> Traffic:
        counters = json.loads(self.ip("-json", "-statistics", "link", "show", INTERFACE))[0]["stats64"]
        return Traffic(counters["tx"]["bytes"], counters["rx"]["bytes"])

    def partition(self) -> None:
        """Its packets vanish, while its link stays up."""
        self.lab.ip("link", "set", self.name, "nomaster")

    def heal(self) -> None:
        self.lab.ip("link", "set", self.name, "master", "bridge0")

    def change_address(self) -> None:
        """To one that no host has had."""
        self.address = self.lab.new_address()
        self.ip("-4", "address", "flush", "dev", INTERFACE)
        self.ip("address", "add", f"{self.address}/24", "broadcast", "+", "dev", INTERFACE)
        self.ip("route", "replace", "default", "dev", INTERFACE)


class Lab:
    """On leaving, kills its processes and removes its namespaces, and the hosts' homes unless `homes` was given."""

    def __init__(self, homes: Path | None = None) -> None:
        self.hosts: list[Host] = []
        self.cleanup = ExitStack()
        self._homes = homes
        self._prefix = f"caravan-{os.getpid()}-{secrets.token_hex(3)}"
        self._numbers = itertools.count(1)

    def __enter__(self) -> Self:
        try:
            self.homes = self._homes or Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
            self.namespace = self.add_namespace("switch")
            self.ip("link", "add", "bridge0", "up", "type", "bridge")
        except BaseException:
            self.cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def ip(self, *words: object) -> str:
        return _tool("ip", "-n", self.namespace, *words)

    def add_namespace(self, name: str) -> str:
        namespace = f"{self._prefix}-{name}"
        _tool("ip", "netns", "add", namespace)
        self.cleanup.callback(_tool, "ip", "netns", "delete", namespace)
        return namespace

    def new_address(self) -> str:
        return f"{SUBNET}.{next(self._numbers)}"

    def add_host(self, rate: str | None = None) -> Host:
        name = f"host{len(self.hosts)}"
        (self.homes / name).mkdir(parents=True, exist_ok=True)
        host = Host(self, name, self.homes / name)
        if rate:
            host.limit_rate(rate)
        self.hosts.append(host)
        return host


def why_unavailable() -> str | None:
    """None if this user can make a lab here."""
    try:
        with Lab() as lab:
            lab.add_host()
    except LabError as error:
        return str(error)
    return None
