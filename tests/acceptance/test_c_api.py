"""C programs, built against the installed header and library."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from hub_user import folder_files
from transformers import AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, input="", check=False, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def run_c(installed, tmp_path):
    def run(source, flags, *arguments):
        library = shlex.split(output("pkg-config", "--cflags", "--libs", "caravan", env=installed))
        strict = ("-std=c99", "-D_POSIX_C_SOURCE=200809L", "-pedantic", "-Wall", "-Wextra", "-Werror", "-g")
        output("cc", *strict, *flags, ROOT / source, "-o", tmp_path / "program", *library, "-pthread", "-lm")
        return output(tmp_path / "program", *arguments, env=installed)

    return run


def test_the_example_streams_a_chat(run_c, caravan, small_gguf):
    question = "What is the capital of France?"
    expected = caravan.json("run", small_gguf, question, "--temperature", 0, "--max-tokens", 200)["text"]
    assert "Paris" in expected
    assert run_c("examples/chat.c", SANITIZED, small_gguf, question) == expected + "\n"


def test_every_function_agrees_with_the_program_and_with_transformers(run_c, caravan, small_gguf, smollm):
    about, plain, special, reply = run_c("tests/capi/checks.c", SANITIZED, "all", small_gguf).split("\n", 3)

    question = ("What is the capital of France?", "--temperature", 0, "--max-tokens", 12)
    answer = caravan.json("run", small_gguf, *question)
    assert reply == answer["text"] + "\n"
    tokenizer = AutoTokenizer.from_pretrained(smollm)
    for line, splits in ((plain, True), (special, False)):
        assert list(map(int, line.split())) == tokenizer.encode("<|im_end|>naïve", split_special_tokens=splits)
    expected = {"device": answer["device"], "type": "q8_0", "width": 576, "layers": 30, "eos": tokenizer.eos_token_id}
    assert json.loads(about).items() >= (expected | {"chat_template": tokenizer.chat_template}).items()


def test_a_hundred_loads_leave_nothing_behind(run_c, tmp_path):
    (tmp_path / "tiny").mkdir()
    for name, content in folder_files().items():
        if name.endswith(".json") or name == "model.safetensors":
            (tmp_path / "tiny" / name).write_bytes(content)
    states = run_c("tests/capi/checks.c", (), "loads", tmp_path / "tiny")

    def after_each(field):
        values = [int(value) for value in re.findall(rf"^{field}:\s*(\d+)", states, re.MULTILINE)]
        assert len(values) == 100
        return values

    assert set(after_each("Descriptor")) == {after_each("Descriptor")[0]}
    # A thread that was joined is still listed for an instant.
    assert min(after_each("Threads")[-10:]) == 1
    resident_kib = after_each("VmRSS")
    assert min(resident_kib[-10:]) - min(resident_kib[10:20]) < 256


def test_the_library_exports_what_the_header_declares_and_no_more(caravan):
    declared = set(re.findall(r"^CARAVAN_API .*?(caravan_\w+)\(", (ROOT / "include/caravan.h").read_text(), re.M))
    symbols = output("nm", "--dynamic", "--defined-only", Path(caravan.binary).with_name("libcaravan.so"))
    exported = {line.split()[-1].split("@")[0] for line in symbols.splitlines()}
    assert "caravan_load" in declared
    assert exported - {"CARAVAN_1"} == declared
