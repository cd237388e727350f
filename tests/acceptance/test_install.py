"""What `cmake --install` leaves, once moved elsewhere; tests/packages has the slow checks of the packages."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pexpect
import pytest
from cluster_nodes import need_namespaces

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = "#include <caravan.h>\n#include <stdio.h>\nint main(void) { return puts(caravan_version()) < 0; }\n"
PROJECT = """cmake_minimum_required(VERSION 3.20)
project(Version C)
find_package(Caravan 0.1 REQUIRED)
add_executable(version version.c)
target_link_libraries(version Caravan::caravan)
"""


def run(*command, status=0, **env):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=60, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def prefix(caravan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", Path(caravan.binary).parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def version(caravan):
    return caravan("--version").stdout.split()[1] + "\n"


def test_cmake_finds_the_library(prefix, version, tmp_path):
    (tmp_path / "version.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "version") == version


def test_pkg_config_finds_the_library(prefix, version, tmp_path):
    (tmp_path / "version.c").write_text(PROGRAM)
    folder = next(prefix.rglob("caravan.pc")).parent
    assert run("pkg-config", "--modversion", "caravan", PKG_CONFIG_PATH=str(folder)) == version
    flags = run("pkg-config", "--cflags", "--libs", "caravan", PKG_CONFIG_PATH=str(folder)).split()
    run("cc", tmp_path / "version.c", "-o", tmp_path / "version", *flags, f"-Wl,-rpath,{folder.parent}")
    assert run(tmp_path / "version") == version


def test_the_installed_program_finds_its_mpi_module(caravan, prefix, tmp_path):
    if not (shutil.which("mpirun") and Path(caravan.binary).with_name("caravan-mpi.so").exists()):
        pytest.skip("MPI is not installed")
    need_namespaces()
    alone = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")
    ranks = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", prefix / "bin" / "caravan")
    # Without the module, each rank would say so, before any looked for the model.
    errors = re.findall("caravan: .*", run(*alone, *ranks, "run", tmp_path / "absent.gguf", "Hello", status=1))
    assert len(errors) == 1
    assert "absent.gguf" in errors[0]


def test_all_missing_packages_are_named_at_once(tmp_path):
    hidden = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    message = run("cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", status=1, **hidden)
    assert "apt-get install libedit-dev libfmt-dev libhwloc-dev libpcre2-dev libutf8proc-dev libzmq3-dev\n" in message


def offered(caravan, *words):
    return [line.split("\t")[0] for line in caravan("__complete", *words).stdout.splitlines()[1:]]


def check_completions(caravan, *command):
    """Returns how many commands it checked."""
    listing, _, commands = caravan(*command, "--help").stdout.partition("Commands:")
    assert offered(caravan, *command, "--") == sorted(re.findall(r"^ +(?:-\w, *)?(--[\w-]+)", listing, re.MULTILINE))
    names = sorted(re.findall(r"^  (\w+) ", commands, re.MULTILINE))
    assert not names or offered(caravan, *command, "") == names
    return 1 + sum(check_completions(caravan, *command, name) for name in names)


def test_completions_are_the_commands_and_options_of_the_help(caravan):
    assert check_completions(caravan) >= 17


def test_models_on_this_machine_are_offered(user):
    user.call("pull", "org/repo")
    assert (
        user.call("__complete", "run", "--json", "--threads", "2", "or").stdout == "files\norg/repo\tOn this machine\n"
    )
    assert user.call("__complete", "run", "org/repo", "or").stdout == "words\n"


# What is typed before a tab, and the arguments that result.
TABS = {
    "clu\tsta\t--verb\t": "cluster status --verbose",
    "run llama3.2:1\t--quantize q6\t": "run llama3.2:1b --quantize q6_k",
    "run --threads 2 my\t--schema sch\t": "run --threads 2 my model.gguf --schema schema.json",
}
SHELLS = {
    "bash": (["--norc"], "source {}/bash-completion/completions/caravan"),
    "zsh": (["-f"], "fpath+={}/zsh/site-functions; autoload compinit; compinit -u -D"),
    "fish": (["--no-config"], "source {}/fish/vendor_completions.d/caravan.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(caravan, prefix, tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    for name in ("my model.gguf", "schema.json"):
        (tmp_path / name).touch()
    # Passes completion on to the installed program, and shows what else it is asked.
    stand_in = tmp_path / "bin" / "caravan"
    stand_in.parent.mkdir()
    stand_in.write_text(f'#!/bin/sh\n[ "$1" = __complete ] && exec {prefix}/bin/caravan "$@"\necho "<<$*>>"\n')
    stand_in.chmod(0o755)
    options, set_up = SHELLS[shell]
    env = {"PATH": f"{stand_in.parent}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "xterm"}
    with pexpect.spawn(shell, options, cwd=tmp_path, env=env, encoding="utf-8", timeout=30) as terminal:
        terminal.delaybeforesend = None
        terminal.sendline(set_up.format(prefix / "share"))
        for keys, arguments in TABS.items():
            terminal.sendline(f"caravan {keys}")
            terminal.expect("<<(.*)>>")
            assert terminal.match[1] == arguments
