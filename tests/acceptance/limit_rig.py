"""Runs the program or its server on a tiny model, and notes the time and peak memory of what it answers."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hub_user import RUN, folder_files
from serve_client import encoded, started

FILES = folder_files()
CONTEXT = 2048
CONFIG = json.loads(FILES["config.json"]) | {"max_position_embeddings": CONTEXT}
TOKENIZER = json.loads(FILES["tokenizer.json"])

# A child's peak starts from its parent's size, so the parent must be small.
WATCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss * 1024, file=sys.stderr)
"""


@dataclass
class Outcome:
    status: int  # of HTTP, or of the program
    message: str
    seconds: float
    peak_bytes: int


class Rig:
    def __init__(self, binary, scratch, start_hub):
        self.binary, self.scratch, self.start_hub = binary, scratch, start_hub
        self.env = dict.fromkeys(["HOME", "CARAVAN_HOME", "HF_HUB_CACHE"], str(scratch / "home"))
        self.env |= {"HF_HUB_OFFLINE": "1", "OLLAMA_MODELS": ""}
        self.server = None

    def file(self, name, content):
        """`content` is bytes, text, JSON or the size of a sparse file."""
        path = self.scratch / name
        if isinstance(content, int):
            path.write_bytes(b"{")
            os.truncate(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else encoded(content))
        return path

    def model(self, changes=None):
        """A folder with some of its files changed. None leaves one out."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        names = ("model.safetensors", "tokenizer.json", "tokenizer_config.json")
        for name, content in (
            {name: FILES[name] for name in names} | {"config.json": CONFIG} | (changes or {})
        ).items():
            if content is not None:
                self.file(folder / name, content)
        return folder

    def watch(self, *command, stdin=b"", **variables):
        with self.file("stdin", stdin).open("rb") as source:
            result = subprocess.run(
                [sys.executable, "-IS", "-c", WATCHER, *map(str, command)],
                stdin=source,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=os.environ | self.env | variables,
                timeout=300,
                check=True,
            )
        message, _, figures = result.stderr.decode(errors="replace").rstrip().rpartition("\n")
        status, seconds, peak = figures.split()
        message = re.sub(r"/\S+", "PATH", message)  # whose digits are no figures
        return Outcome(int(status), message, float(seconds), int(peak))

    def call(self, *arguments, stdin=b""):
        return self.watch(self.binary, *arguments, stdin=stdin)

    def run(self, model):
        return self.call("run", model, *RUN, "--threads", 1)

    @contextmanager
    def serving(self, changes=None):
        options = ("--quantize", "none", "--threads", 1)
        with started(self.binary, self.model(changes), *options, environment=self.env) as (self.server, client):
            yield client

    def timed(self, ask):
        """The running server's answer."""
        start = time.perf_counter()
        answer = ask()
        seconds = time.perf_counter() - start
        return Outcome(answer.status, answer.text[-2000:], seconds, self.server.peak_resident_bytes())

    def post(self, path, body, changes=None):
        content = encoded(body)
        with self.serving(changes) as client:
            return self.timed(lambda: client.call(path, content))
