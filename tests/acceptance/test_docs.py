"""Runs the samples of the README and docs/ as they stand, with a small model in place of each one that they name."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from cluster_nodes import Cluster, need_namespaces
from hub_user import REPO, gguf_files
from lab import Process
from markdown_it import MarkdownIt
from posed_gpu import lavapipe

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODEL_NAME = re.compile(
    r"\b(llama3\.\d|qwen3[.\d]*|smollm2|gemma\d|granite[.\d]*|gpt-oss):[\w.-]+"
    r"|all-minilm|HuggingFaceTB/[\w.-]+|\bMODEL\b(?!\.)"
)
SERVICE = re.compile(r"\bcaravan (serve|worker)\b")
START_WORKER = "caravan cluster init\ncaravan cluster join KEY; caravan worker\n"

# Commands that install or build the whole program, and who runs them.
RUN_ELSEWHERE = {
    r"^\./test\.sh|^scripts/test_arm\.sh|^cmake --build build --target|^pip install gguf": "test.sh",
    r"^\./run\.sh": "test.sh, with --version in place of the sample question",
    r"^cmake .*build/arm-clang": "no test; it is scripts/test_arm.sh with another compiler",
}
# Measurements take minutes to hours, or need another engine. Their programs must exist and know their options.
MEASUREMENT = re.compile(r"^(python3 )?(?P<program>bench/\w+\.(py|sh)|build/caravan-\w+)\b")


def blocks(page, language):
    return [token.content for token in MarkdownIt().parse(page.read_text()) if token.info == language]


def commands(text):
    lines = (re.sub(r"(^|\s)# .*", "", line).strip() for line in text.replace("\\\n", " ").splitlines())
    return [line for line in lines if line]


def is_measurement(block):
    return any(MEASUREMENT.match(command) for command in commands(block))


def runs_here(command):
    return not any(re.search(pattern, command) for pattern in RUN_ELSEWHERE)


def samples(page):
    """The page's commands, and its Python blocks as one program."""
    shell = [] if page.name == "install.md" else [block for block in blocks(page, "sh") if not is_measurement(block)]
    return list(filter(runs_here, commands("".join(shell)))), "\n".join(blocks(page, "python"))


@pytest.fixture
def folder(small_gguf, tmp_path):
    """Where the reader stands."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "model.gguf").symlink_to(small_gguf)
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "letter.txt").write_text("Dear Ada, thnak you.\n")
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    return folder


def in_shell(folder, command):
    return "bash", "-o", "pipefail", "-ec", f"cd {shlex.quote(str(folder))}; {command}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(samples(page)) and page.name != "downloads.md"], ids=lambda page: page.name
)
def test_samples(page, caravan, installed, folder, tmp_path):
    """In network namespaces, so that fixed ports and beacons touch nothing else."""
    need_namespaces()
    shell, program = samples(page)
    (folder / "sample.py").write_text(MODEL_NAME.sub("model.gguf", program))
    shell += [f"{shlex.quote(sys.executable)} sample.py"] if program else []
    if "workers" in program + "".join(shell) and "caravan cluster init" not in shell:
        shell = commands(START_WORKER) + shell
    variables = installed | {"HF_HUB_OFFLINE": "1", "no_proxy": "*", "PYTHONPATH": ROOT / "python"}
    variables |= {"CARAVAN_LIBRARY": Path(caravan.binary).with_name("libcaravan.so")}
    variables |= {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
    variables |= {"OMPI_MCA_rmaps_base_oversubscribe": 1}
    if any("--device vulkan" in command for command in shell):
        variables |= lavapipe()
        (folder / "model.gguf").unlink()
        gguf_files(folder, "model.gguf")  # a real model would take minutes there

    with Cluster(caravan, tmp_path) as cluster:
        key, server = "KEY", None

        def start(node, command):
            words = node.command(*in_shell(folder, MODEL_NAME.sub("model.gguf", re.sub(r"\bKEY\b", key, command))))
            return cluster.cleanup.enter_context(Process(*words, environment=variables | {"CARAVAN_HOME": node.home}))

        if any(command.startswith("curl") for command in shell) and not any(map(SERVICE.search, shell)):
            shell.insert(0, "caravan serve MODEL")
        for command in shell:
            service = SERVICE.search(command)
            if service and service[1] == "serve" and server:
                server.kill()
            process = start(cluster.add_node() if service and service[1] == "worker" else cluster.root, command)
            if service:
                process.wait_for("listening on")
                server = process if service[1] == "serve" else server
                continue
            if re.match(r"caravan run [^\"<|]*$", command):
                process.type("Hello\n")
            assert process.wait(180) == 0, f"{command}\n{process.stderr}"
            if command.startswith("curl"):
                assert '"error"' not in process.stdout
            if command == "caravan cluster init":
                key = process.stdout.strip()


def test_the_samples_that_download(user, caravan, installed, folder):
    shell, _ = samples(ROOT / "docs/downloads.md")
    assert shell
    for command in shell:
        words = in_shell(folder, MODEL_NAME.sub(REPO, command))
        result = subprocess.run(words, input="ab", env=installed | user.env, capture_output=True, text=True)
        assert result.returncode == 0, f"{command}\n{result.stderr}"


def test_measurements_name_real_programs_and_options(caravan):
    options = {}
    for page in PAGES:
        for command in commands("".join(filter(is_measurement, blocks(page, "sh")))):
            if found := MEASUREMENT.match(command):
                assert found[1] or found["program"].startswith("build/") or os.access(ROOT / found["program"], os.X_OK)
                options.setdefault(found["program"], set()).update(re.findall(r" (--[\w-]+)", command.split("&&")[0]))
    assert "bench/compare.py" in options
    for program, named in options.items():
        if program.startswith("build/"):
            assert (Path(caravan.binary).parent / Path(program).name).exists() and not named
            continue
        source = (ROOT / program).read_text()
        known = set(re.findall(r'"(--[\w-]+)"', source))
        if "parse_known_args" in source:  # the rest go to the server
            known |= set(re.findall(r"--[\w-]+", caravan("serve", "--help").stdout))
        assert named <= known, program


def test_json_samples_parse():
    found = [json.loads(block) for page in PAGES for block in blocks(page, "json")]
    assert found


def test_the_grammar_sample_binds_a_reply(caravan, small_gguf):
    from caravan import Model

    (grammar,) = blocks(ROOT / "docs/constraints.md", "gbnf")
    with Model(small_gguf) as model:
        assert model.chat("Name two rivers.", grammar=grammar, max_tokens=8).text.startswith("- ")


def test_every_block_says_what_it_is():
    """So that no sample escapes these tests. Output is `text`."""
    fences = [(page.name, t.info) for page in PAGES for t in MarkdownIt().parse(page.read_text()) if t.type == "fence"]
    assert {fence for fence in fences if fence[1] not in {"sh", "python", "json", "gbnf", "ini", "text"}} == set()


def test_nobody_is_told_to_install_the_package_of_the_short_name():
    for page in PAGES:
        assert not re.search(r"pip install ['\"]?caravan(?![-_]llm)", page.read_text()), page
