"""Fixtures for tests that drive the built program and judge it by outside libraries."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pexpect
import pytest
from hub_user import User, folder_files
from huggingface_hub import constants, snapshot_download
from mock_hub import MockHub
from posed_gpu import only_driver

ROOT = Path(__file__).resolve().parents[2]

# A shell's background jobs ignore Ctrl-C, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No program that the tests start sees this machine's GPU, unless its test names a driver.
os.environ.update(only_driver(ROOT / "tests" / "no_such_driver.json"))
os.environ["MESA_SHADER_CACHE_DIR"] = str(ROOT / "build" / "mesa_shaders_8")  # where the C++ tests left theirs


class Caravan:
    def __init__(self, binary, home):
        self.binary = str(binary)
        self.environment = {**os.environ, "CARAVAN_HOME": str(home)}

    def __call__(self, *args, stdin="", env=None, status=0):
        """Runs the program and checks its exit status. Output is bytes if `stdin` is, and text otherwise."""
        result = subprocess.run(
            [self.binary, *map(str, args)],
            input=stdin if isinstance(stdin, bytes) else stdin.encode(),
            capture_output=True,
            env={**self.environment, **(env or {})},
            timeout=600,
            check=False,
        )
        result.stderr = result.stderr.decode(errors="replace")
        if isinstance(stdin, str):
            result.stdout = result.stdout.decode()
        assert result.returncode == status, result.stderr
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)


@pytest.fixture(scope="session")
def caravan(tmp_path_factory):
    return Caravan(os.environ.get("CARAVAN_BINARY", ROOT / "build" / "caravan"), tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def smollm():
    """The folder of a real, small chat model."""
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]))


@pytest.fixture(scope="session")
def small_gguf(caravan, smollm, tmp_path_factory):
    """The same in q8_0, with a short context so that no reply takes long."""
    folder = tmp_path_factory.mktemp("small")
    for file in smollm.iterdir():
        if file.name != "config.json":
            (folder / file.name).symlink_to(file)
    config = json.loads((smollm / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1024}))
    path = tmp_path_factory.mktemp("gguf") / "small.gguf"
    caravan("quantize", folder, path, "--type", "q8_0")
    return path


@pytest.fixture(scope="session")
def installed(caravan, tmp_path_factory):
    """An environment in which the program, the library and its header are those of `cmake --install`."""
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", Path(caravan.binary).parent, "--prefix", prefix], check=True)
    (package,) = prefix.rglob("caravan.pc")
    return caravan.environment | {
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(package.parent),
        "LD_LIBRARY_PATH": str(package.parents[1]),
    }


@pytest.fixture
def terminal(caravan):
    """Starts `caravan run` in one."""
    children = []

    def spawn(*args, **variables):
        environment = {**caravan.environment, "TERM": "xterm", "LC_ALL": "C", "NO_COLOR": "", **variables}
        child = pexpect.spawn(
            caravan.binary,
            ["run", *map(str, args)],
            env=environment,
            encoding="utf-8",
            timeout=60,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
        )
        children.append(child)
        return child

    yield spawn
    for child in children:
        child.close(force=True)


@pytest.fixture
def hub(monkeypatch):
    # Keeps huggingface_hub on loopback, whatever the environment says.
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    hub = MockHub(folder_files())
    yield hub
    hub.close()


@pytest.fixture
def user(caravan, hub, tmp_path):
    return User(caravan, hub, tmp_path / "my modèls")


@pytest.fixture(scope="session")
def llama_cpp():
    """The folder of llama.cpp's programs."""
    if not os.environ.get("LLAMA_CPP_BIN"):
        pytest.skip("LLAMA_CPP_BIN names no folder of llama.cpp's programs")
    return Path(os.environ["LLAMA_CPP_BIN"])


@pytest.fixture
def refusal(caravan, tmp_path):
    """The message with which a model is refused."""
    (tmp_path / "few.txt").write_text("1 2 3")
    return lambda path: caravan("eval", path, "--ids", tmp_path / "few.txt", status=1).stderr
