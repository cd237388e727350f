"""The commands of docs/install.md, and ways to run them."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOBS = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
# The packages differ only in how they are linked. With the same compiler name, locale and paths, they share objects.
BUILDING = {
    "CXX": "c++",
    "LANG": "C.UTF-8",
    "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
    "CCACHE_DIR": os.environ.get("CCACHE_DIR", str(ROOT / "build-ccache")),
    "CCACHE_BASEDIR": tempfile.gettempdir(),
    "CCACHE_NOHASHDIR": "1",
    "CMAKE_ARGS": "-DCARAVAN_WERROR=ON",
    "CMAKE_BUILD_PARALLEL_LEVEL": str(JOBS),
}


def blocks(heading):
    """The scripts under a heading of the page."""
    sections = re.split(r"^#+ (.*)\n", (ROOT / "docs" / "install.md").read_text(), flags=re.MULTILINE)
    return re.findall(r"```sh\n(.*?)```", sections[sections.index(heading) + 1], re.DOTALL)


def run(*command, status=0, cwd=None, **env):
    """Returns standard output and error together."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, text=True, errors="replace", check=False, **pipes)
    assert done.returncode == status, done.stdout[-20000:]
    return done.stdout


def build(script, checkout, **env):
    return run("bash", "-ec", script, cwd=checkout, **BUILDING | env)
