"""Starts `caravan serve` on a free loopback port."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    log_file: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def log(self):
        return self.log_file.read_text("utf-8", "replace")


@contextlib.contextmanager
def serving(binary, *arguments, env=None):
    with tempfile.TemporaryDirectory() as folder:
        log_file = Path(folder) / "serve.log"
        with log_file.open("wb") as log:
            process = subprocess.Popen(
                [binary, "serve", *map(str, arguments), "--port", "0"],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env=os.environ | (env or {}),
            )
        try:
            while not (ready := re.search(rb"listening on http://\S+:(\d+)", log_file.read_bytes())):
                assert process.poll() is None, log_file.read_text("utf-8", "replace")
                time.sleep(0.01)
            yield Server(process, int(ready[1]), log_file)
        finally:
            process.kill()
            process.wait()
