"""A GPU that is missing or fails: `--device vulkan` gives the cause, and `auto` the CPU and the reason."""

import copy
import hashlib
import platform
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from cluster_models import PROMPT, spoken_ids
from posed_gpu import PosedGpu, lavapipe, only_driver
from serve_client import started
from served_models import completion, speaker_in, text_of

TOKENS = 4
VULKAN = ("--device", "vulkan")
SMALL = ("--quantize", "none", "--threads", 1, "--context", 256)
CAUSES = {
    "no_device": "could not start",
    "no_memory": "out of memory",
    "lost": "was lost",
    "hang": "hangs",
    "wrong": "failed the check against the CPU",
}


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return speaker_in(tmp_path_factory.getbasetemp())


class Owner:
    """Of a machine with a home of its own, who asks a tiny model one question."""

    def __init__(self, caravan, speaker, home):
        self.caravan, self.speaker, self.home = copy.copy(caravan), speaker, home
        self.caravan.environment = caravan.environment | {"CARAVAN_HOME": str(home)}

    def gpu(self, **settings):
        return PosedGpu(self.caravan, self.home.parent, **settings)

    def run(self, env, *options, tokens=TOKENS, status=0):
        greedy = ("--raw", "--temperature", 0, "--speculate", "off", "--max-tokens", tokens)
        return self.caravan("run", self.speaker.folder, PROMPT, *SMALL, *greedy, *options, env=env, status=status)

    def device_line(self, env, *options):
        """Of a run that answers as transformers does."""
        result = self.run(env, *options)
        assert spoken_ids(result.stdout) == self.speaker.answer[:TOKENS]
        (line,) = re.findall(r"^device: (.*)", result.stderr, re.MULTILINE)
        return line

    def assert_auto_takes_the_cpu(self, env, cause):
        assert re.match(f"cpu.*; .*{cause}", self.device_line(env))
        report = self.caravan.json("doctor", "--threads", 1, env=env)
        assert report["device"].startswith("cpu") and re.search(cause, report["device_reason"])

    def assert_vulkan_is_refused(self, env, cause):
        result = self.run(env, *VULKAN, status=1)
        assert result.stdout == "" and "device: " not in result.stderr
        assert re.search(cause, result.stderr.splitlines()[-1])
        assert "--device cpu" in result.stderr

    def stored(self, pattern):
        (path,) = (self.home / "gpu" / "v1").glob(pattern)
        return path

    def slow_the_cpu(self):
        """In its record, so that even lavapipe wins."""
        path = self.stored("cpu-*.trial")
        figures = path.read_text().splitlines()[0].split()
        text = " ".join([figures[0], "1", "1", *figures[3:]]) + "\n"
        path.write_text(f"{text}\n{hashlib.sha256(text.encode()).hexdigest()[:16]}\n")


@pytest.fixture
def owner(caravan, speaker, tmp_path):
    return Owner(caravan, speaker, tmp_path / "home")


@pytest.fixture(scope="module")
def tried_home(caravan, speaker, tmp_path_factory):
    owner = Owner(caravan, speaker, tmp_path_factory.mktemp("tried") / "home")
    owner.device_line(owner.gpu().env)
    owner.slow_the_cpu()
    return owner.home


@pytest.fixture
def gamer(owner, tried_home):
    """An owner whose GPU has passed its trial, and won it."""
    shutil.copytree(tried_home, owner.home)
    return owner


def libraries_of(binary):
    return subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout


@pytest.mark.skipif(platform.system() != "Linux", reason="it needs ldd")
def test_the_program_does_not_link_the_vulkan_library(caravan):
    assert "libc.so" in libraries_of(caravan.binary)
    assert "vulkan" not in libraries_of(caravan.binary)


def hide_the_vulkan_library(owner, scratch):
    """In a mount namespace of the program's own, the libraries' folder holds a link to every file but Vulkan's."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("this user may not make a mount namespace")
    folder = Path(re.search(r"(/\S+)/libc\.so", libraries_of(owner.caravan.binary))[1]).resolve()
    real, links, wrapper = scratch / "real", scratch / "links", scratch / "caravan"
    real.mkdir()
    links.mkdir()
    script = """set -e
        mount --rbind "$1" "$2"
        mount -t tmpfs links "$3"
        ln -s "$2"/* "$3"
        rm -f "$3"/libvulkan*
        mount --bind "$3" "$1"
        shift 3
        exec "$@"
    """
    command = ["unshare", "-rm", "sh", "-c", script, "sh", folder, real, links, owner.caravan.binary]
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    wrapper.chmod(0o755)
    owner.caravan.binary = str(wrapper)


def test_with_no_vulkan_library(owner, tmp_path):
    hide_the_vulkan_library(owner, tmp_path)
    owner.assert_auto_takes_the_cpu(lavapipe(), "no Vulkan library")
    owner.assert_vulkan_is_refused(lavapipe(), "no Vulkan library")


@pytest.mark.skipif(platform.system() != "Linux", reason="it names a Linux library")
def test_with_a_damaged_vulkan_library(owner, tmp_path):
    (tmp_path / "libvulkan.so.1").write_text("cut off")
    (tmp_path / "libvulkan.so").write_text("cut off")
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    owner.assert_auto_takes_the_cpu(env, "Vulkan library.*too short")
    owner.assert_vulkan_is_refused(env, "Vulkan library.*too short")


def test_with_no_driver(owner, tmp_path):
    env = only_driver(tmp_path / "none.json")
    owner.assert_auto_takes_the_cpu(env, "no Vulkan driver")
    owner.assert_vulkan_is_refused(env, "no Vulkan driver")


def test_a_software_device_is_used_only_if_asked_for(owner):
    software = owner.gpu(kind="")
    owner.assert_auto_takes_the_cpu(software.env, "software rasterizer")
    assert software.calls("instance") and not software.calls("device")
    assert owner.device_line(software.env, *VULKAN).startswith("vulkan:0 (llvmpipe")
    owner.assert_auto_takes_the_cpu(software.env, "software rasterizer")


def test_the_cpu_never_touches_vulkan(owner):
    gpu = owner.gpu()
    assert owner.device_line(gpu.env, "--device", "cpu").startswith("cpu")
    assert not gpu.calls("instance")


def test_a_device_that_is_not_there_is_refused_with_those_that_are(owner):
    message = owner.run(owner.gpu().env, "--device", "vulkan:1", status=1).stderr
    assert "vulkan:1" in message and "vulkan:0 (Posed GPU)" in message


@pytest.mark.parametrize("fault", CAUSES)
def test_a_gpu_that_fails_its_first_operation(owner, fault):
    env = owner.gpu(fault=fault).env
    owner.assert_auto_takes_the_cpu(env, CAUSES[fault])
    owner.assert_vulkan_is_refused(env, CAUSES[fault])


@pytest.mark.parametrize("fault", ["no_device", "no_memory", "lost", "hang"])
def test_a_gpu_that_passed_its_trial_and_fails_as_the_model_loads(gamer, fault):
    env = gamer.gpu(fault=fault).env
    assert re.match(f"cpu.*; .*{CAUSES[fault]}", gamer.device_line(env))
    gamer.assert_vulkan_is_refused(env, CAUSES[fault])


def test_memory_may_run_out_at_any_allocation(gamer):
    sound = gamer.gpu()
    assert gamer.device_line(sound.env).startswith("vulkan:0 (Posed GPU)")
    count = len(sound.calls("allocate") + sound.calls("allocate_host"))
    for first in sorted({2, 3, count // 2, count - 1, count}):
        assert re.match("cpu.*; .*out of memory", gamer.device_line(gamer.gpu(fault="no_memory", first=first).env)), (
            first
        )


@pytest.mark.parametrize("fault", ["lost", "hang"])
def test_a_gpu_that_fails_in_mid_answer(gamer, fault):
    sound = gamer.gpu()
    gamer.run(sound.env)
    failing = gamer.gpu(fault=fault, first=len(sound.calls("submit")) + 1)
    result = gamer.run(failing.env, tokens=2 * TOKENS, status=1)
    assert spoken_ids(result.stdout) == gamer.speaker.answer[:TOKENS]
    assert re.search(f"Posed GPU.*{CAUSES[fault]}", result.stderr.splitlines()[-1])
    assert "--device cpu" in result.stderr


@pytest.mark.parametrize("fault", ["lost", "hang"])
def test_a_server_outlives_its_gpu(gamer, fault):
    gpu = gamer.gpu(fault=fault, switched=True)
    env = gpu.env | {"CARAVAN_HOME": str(gamer.home)}
    with started(gamer.caravan.binary, gamer.speaker.folder, *SMALL, environment=env) as (_, client):

        def device_of_an_answer():
            answer = client.call("/v1/completions", completion(TOKENS))
            assert spoken_ids(text_of(answer)) == gamer.speaker.answer[:TOKENS]
            (model,) = client.status()["models"]
            return "vulkan" if model["gpu_layers"] > 0 else model["device_reason"]

        assert device_of_an_answer() == "vulkan"
        gpu.switch(True)
        failed = client.call("/v1/completions", completion(TOKENS))
        assert failed.status >= 500 and re.search(CAUSES[fault], failed.text)
        assert client.call("/health").status == 200
        assert re.search(CAUSES[fault], device_of_an_answer())


def test_the_trial_runs_once_for_each_version_of_the_driver(gamer):
    for driver, is_new in [(1, False), (2, True), (2, False)]:
        gpu = gamer.gpu(driver=driver)
        assert re.match("vulkan:0.*the CPU's speed", gamer.device_line(gpu.env))
        assert (len(gpu.calls("device")) > 1) == is_new


def test_a_failed_check_holds_until_the_driver_changes(gamer):
    gamer.assert_auto_takes_the_cpu(gamer.gpu(driver=2, fault="wrong").env, CAUSES["wrong"])
    same = gamer.gpu(driver=2)
    gamer.assert_auto_takes_the_cpu(same.env, CAUSES["wrong"])
    assert not same.calls("device")
    assert gamer.device_line(gamer.gpu(driver=1).env).startswith("vulkan:0")


def test_a_driver_that_kills_the_program_cannot_do_so_at_every_start(owner):
    env = owner.gpu(fault="crash").env
    for _ in range(2):
        owner.run(env, status=-signal.SIGKILL)
    owner.assert_auto_takes_the_cpu(env, "crashed")


def test_the_pipeline_cache_is_reused_and_may_be_damaged(gamer):
    def bytes_given_to_the_driver():
        gpu = gamer.gpu()
        assert gamer.device_line(gpu.env).startswith("vulkan:0")
        return sum(gpu.calls("pipeline_cache"))

    cache = gamer.stored("*.pipelines")
    sound = cache.read_bytes()
    assert bytes_given_to_the_driver() > 0
    # Real drivers have crashed on such files, so none may reach one.
    for damaged in (b"", sound[:-1], sound[:-1] + bytes([sound[-1] ^ 1]), bytes(len(sound))):
        cache.write_bytes(damaged)
        assert bytes_given_to_the_driver() == 0
    assert bytes_given_to_the_driver() > 0
    cache.unlink()
    cache.mkdir()
    assert bytes_given_to_the_driver() == 0


def test_a_home_that_cannot_be_written_costs_only_time(owner):
    owner.home.write_text("a file, where a folder should be")
    assert owner.device_line(lavapipe(), *VULKAN).startswith("vulkan:0")


@pytest.mark.parametrize("options", [(), ("--gpu-layers", 1)], ids=["whole", "split"])
def test_each_token_costs_one_submission_and_no_allocation(gamer, options):
    short, long = gamer.gpu(), gamer.gpu()
    gamer.run(short.env, *VULKAN, *options, tokens=2)
    answer = gamer.run(long.env, *VULKAN, *options, tokens=22).stdout
    assert spoken_ids(answer) == gamer.speaker.answer[:22]
    assert len(long.calls("submit")) - len(short.calls("submit")) == 20
    for memory in ("allocate", "allocate_host"):
        assert long.calls(memory) == short.calls(memory) != []
