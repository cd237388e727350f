import os
import shutil
from pathlib import Path

import pytest
from clean_system import CleanSystem, bootstrap
from huggingface_hub import snapshot_download
from manual import MODEL, ROOT, run


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """The working tree, as a new repository with nothing built."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    commit = "git -c user.name=test -c user.email=test@localhost commit -qm Test"
    run("sh", "-ec", f"git init -q; git add --all; {commit}", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def smollm():
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))


@pytest.fixture(scope="session")
def minimal_debian(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.fail("entering a clean system needs root")
    folder = tmp_path_factory.mktemp("debian")
    bootstrap(folder)
    return folder


@pytest.fixture
def system(minimal_debian, smollm, tmp_path):
    """With the model in its cache, and nothing of Caravan's."""
    run("cp", "--archive", minimal_debian, tmp_path / "system")
    system = CleanSystem(tmp_path / "system")
    repository = smollm.parents[1]
    cache = system.folder / "root/.cache/huggingface/hub"
    cache.mkdir(parents=True)
    shutil.copytree(repository, cache / repository.name, ignore=shutil.ignore_patterns("blobs"))
    return system
