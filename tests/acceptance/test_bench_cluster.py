"""The cluster's measurements in bench/, on tiny models. No speed is judged."""

import copy
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cluster_models import save, wide_model
from cluster_nodes import need_namespaces
from gguf import GGUFReader
from logits import caravan_logits
from tiny_models import gguf_tensors, tiny_llama, write_gguf

SCRIPT = Path(__file__).resolve().parents[2] / "bench" / "cluster.py"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    llama = tiny_llama(max_position_embeddings=2048, tie_word_embeddings=False)
    return write_gguf(tmp_path_factory.mktemp("bench") / "tiny.gguf", llama.config, gguf_tensors(llama))


@pytest.fixture
def emulated(caravan):
    program = copy.copy(caravan)
    program.binary += "-emulated"
    return program


def printed_by(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, check=False)


def test_a_pace_changes_no_logit(caravan, emulated, tmp_path):
    folder = save(wide_model("qwen3 experts"), tmp_path / "model")
    plain, paced = (
        caravan_logits(program, folder, [1, 2, 3], tmp_path, "--quantize", "none", env={"CARAVAN_EMULATE_PACE": "6"})
        for program in (caravan, emulated)
    )
    assert plain.tobytes() == paced.tobytes()


def test_a_pace_that_is_no_number_is_named(emulated, model):
    assert (
        "CARAVAN_EMULATE_PACE is '6G'" in emulated("bench", model, env={"CARAVAN_EMULATE_PACE": "6G"}, status=1).stderr
    )


def test_one_raspberry_pi_is_predicted_to_read_each_matrix_once(caravan, model):
    table = printed_by(Path(caravan.binary).with_name("caravan-measure"), "pi", model).stdout
    rates = dict(re.findall(r"^\| (\d) \| \S+ \| (\S+) \|", table, re.MULTILINE))
    matrices = [each for each in GGUFReader(model).tensors if len(each.shape) == 2 and "token_embd" not in each.name]
    assert list(rates) == list("12345678")
    assert float(rates["1"]) == pytest.approx(11.4e9 / sum(each.n_bytes for each in matrices), rel=0.001)


def test_the_tables_agree_with_each_other_and_with_the_exit_status(caravan, model):
    need_namespaces()
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    options = ("--build", Path(caravan.binary).parent, "--part", "unequal", "--rounds", 1, "--decode", 2)
    result = printed_by(sys.executable, SCRIPT, model, *options)
    cells = re.findall(r"\| decode \| ([\d.,]+) \|", result.stdout)
    assert len(cells) == 2, result.stderr
    fitted, equal = (float(cell.replace(",", "")) for cell in cells)
    ratio = float(re.search(r"\| ([\d.]+) \| 1.25 or more \|", result.stdout)[1])
    assert ratio == pytest.approx(fitted / equal, rel=0.02)
    assert result.returncode == int("**" in result.stdout)
