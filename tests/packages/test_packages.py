"""Each package is made and installed by the commands of docs/install.md, and runs a real model in a clean system."""

import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from manual import BUILDING, MODEL, ROOT, blocks, build, run

(QUESTION,) = blocks("Installing")
ACTIVATE = ". ~/caravan-env/bin/activate\n"
IN_PYTHON = f"""python - <<END
import caravan
with caravan.Model("{MODEL}") as model:
    messages = [{{"role": "user", "content": "What is the capital of Italy?"}}]
    print(model.chat(messages, temperature=0, max_tokens=12).text)
END
"""


def check_answers(system, before="", python=False):
    assert "Paris" in system(before + QUESTION, HF_HUB_OFFLINE="1")
    if python:
        assert "Rome" in system(before + IN_PYTHON, HF_HUB_OFFLINE="1")


@pytest.fixture(scope="module")
def wheel(checkout):
    build(blocks("The wheel")[0], checkout)
    (made,) = checkout.glob("dist/*.whl")
    return made


def test_the_wheel_has_the_tag_that_auditwheel_gives(checkout, wheel):
    verdict = " ".join(run(checkout / "build-wheel-tools/bin/auditwheel", "show", wheel).split())
    tag = re.search(r'consistent with the following platform tag: "(manylinux_\w+)"', verdict)[1]
    assert re.fullmatch(rf"caravan_llm-[\d.]+-py3-none-{tag}\.whl", wheel.name)
    assert f"`{tag}`" in (ROOT / "docs" / "install.md").read_text()


def test_the_wheel_carries_the_licences(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    notices = " ".join(Path(name).name for name in names if "/licenses/" in name)
    for expected in ("LICENSE", "LGPL-3", "Apache-2.0", "libcurl", "libhwloc", "libzmq", "libssl", "libboost"):
        assert expected in notices
    assert not [name for name in names if "mpi" in Path(name).name]


def test_the_source_package_holds_nothing_built(checkout, wheel):
    """That it holds enough is shown by the wheel, which was built from it."""
    (made,) = checkout.glob("dist/*.tar.gz")
    with tarfile.open(made) as archive:
        names = {name.split("/", 1)[1] for name in archive.getnames()}
    assert names - set(run("git", "ls-files", cwd=checkout).splitlines()) == {"PKG-INFO"}


def test_the_wheel_needs_only_python(checkout, wheel, system):
    system.share(checkout / "dist", "/root/dist")
    system.install("python3-venv")
    system(blocks("The wheel")[1])
    system.check_it_cannot_compile()
    check_answers(system, ACTIVATE, python=True)
    assert (system.folder / "root/caravan-env/share/bash-completion/completions/caravan").is_file()

    # A system's hwloc plug-ins are for its own hwloc.
    plugins = next(system.folder.glob("usr/lib/*-linux-gnu")) / "hwloc"
    plugins.mkdir()
    (plugins / "hwloc_pci.so").touch()
    log = system(ACTIVATE + "caravan doctor", HWLOC_PLUGINS_VERBOSE="1")
    assert "Starting plugin" in log
    assert "hwloc_pci" not in log

    shutil.copy(Path(__file__).with_name("tls_hub.py"), system.folder / "root")
    names = "-subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    system(f"openssl req -x509 -newkey rsa:2048 -nodes -keyout hub.key -out hub.pem {names}; rm -r /etc/ssl")
    pull = ACTIVATE + "python tls_hub.py caravan pull org/repo"
    assert "cannot verify" in system(pull)
    for place in ("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem"):
        assert "reached over TLS" in system(f"install -D hub.pem {place}\n{pull}\nrm {place}")


def test_pip_builds_from_git(checkout, system, tmp_path):
    prepare, install = blocks("With pip, from source")
    # The clean system has no way to an index.
    run(sys.executable, "-m", "pip", "download", "--dest", tmp_path / "backend", "scikit-build-core")
    system.share(tmp_path / "backend", "/root/backend")
    system.share(checkout, "/root/caravan")
    Path(BUILDING["CCACHE_DIR"]).mkdir(exist_ok=True)
    system.share(BUILDING["CCACHE_DIR"], "/root/ccache", "rw")
    env = BUILDING | {"CCACHE_DIR": "/root/ccache", "CCACHE_BASEDIR": "/tmp", "SKBUILD_BUILD_DIR": "build"}
    env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/root/backend"}

    # With this machine's C headers, if the archive still has them, the other builds' objects serve here too.
    version = run("dpkg-query", "-W", "-f", "${Version}", "libc6-dev")
    pinned = " ".join(f"{name}={version}" for name in ("libc6", "libc-bin", "libc6-dev", "libc-dev-bin"))
    system(f"apt-get install --allow-downgrades {pinned} || true", online=True)
    system(prepare.replace("libhwloc-dev", "ccache"), online=True)
    assert "apt-get install libhwloc-dev\n" in system("cd caravan\n" + install, status=1, **env)
    system(prepare, online=True)
    system("cd caravan\n" + install, **env)
    del system.mounts["/root/caravan"]
    check_answers(system, ACTIVATE, python=True)


def test_the_deb_brings_what_it_needs(checkout, system):
    make, install = blocks("The Debian package")
    build(make, checkout)
    system.share(checkout / "dist", "/root/dist")
    system(install, online=True)
    system.check_it_cannot_compile()
    check_answers(system)
    assert "libcaravan.so.1" in system("ldconfig -p")
    assert "not found" not in system("ldd /usr/lib/*/libcaravan.so")
    assert not re.search("mpi|vulkan", system("dpkg-query -W -f '${Depends}' caravan"))
    system("apt-get purge caravan")
    assert list((system.folder / "usr").rglob("*caravan*")) == []


def test_the_arm_deb_answers_under_emulation(checkout, system):
    make, install = blocks("For a Raspberry Pi, or other 64-bit ARM")
    build(make, checkout)
    system.share(checkout / "dist", "/root/dist")
    system(f"dpkg --add-architecture arm64; apt-get update; apt-get install qemu-user\n{install}", online=True)
    system.check_it_cannot_compile()
    for processor, kernels in (("cortex-a72", "neon"), ("cortex-a76", "dotprod")):
        emulated = f'caravan() {{ qemu-aarch64 -cpu {processor} /usr/bin/caravan "$@"; }}\n'
        output = system(emulated + QUESTION, HF_HUB_OFFLINE="1")
        assert "Paris" in output
        assert kernels in output


def test_cmake_installs(checkout, smollm, tmp_path):
    install, use = blocks("With CMake")
    home = {"HOME": str(tmp_path), "HF_HUB_CACHE": str(smollm.parents[2]), "HF_HUB_OFFLINE": "1"}
    # With the other builds' options, it shares their objects.
    build("cmake -B build -G Ninja $CMAKE_ARGS", checkout)
    build(install, checkout, **home)
    assert "Paris" in build(f"PATH=~/.local/bin:$PATH\n{QUESTION}", checkout, **home)
    build(use, checkout, **home)
    assert "libcaravan.so.1 => " + str(tmp_path) in run("ldd", checkout / "chat")
