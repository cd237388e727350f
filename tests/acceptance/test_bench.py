"""The comparison in bench/, on a tiny model and against a stand-in peer. No figure is judged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from tiny_models import gguf_tensors, tiny_llama, write_gguf

COMPARE = Path(__file__).resolve().parents[2] / "bench" / "compare.py"

# With -rtr 0 it leads in prefill. In decode it leads only in the first round.
PEER = """
import json, pathlib, sys
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
seen = pathlib.Path(__file__).with_name("seen" + given["-rtr"])
rates = {"0": (400, 40 if seen.exists() else 50), "1": (100, 45)}[given["-rtr"]]
seen.touch()
tests = [{"n_prompt": int(given["-p"]), "avg_ts": rates[0]}] if given["-p"] != "0" else []
print("a note", json.dumps(tests + [{"n_prompt": 0, "avg_ts": rates[1]}], indent=1), sep="\\n")
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    llama = tiny_llama(max_position_embeddings=1024)
    return write_gguf(tmp_path_factory.mktemp("bench") / "tiny.gguf", llama.config, gguf_tensors(llama))


@pytest.fixture
def compare(caravan):
    def run(*arguments):
        command = [sys.executable, COMPARE, "--build", Path(caravan.binary).parent, "--threads", 1, *arguments]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, check=False)

    return run


def test_each_phase_is_compared_with_the_best_median(compare, model, tmp_path):
    peer, results, chart = tmp_path / "llama-bench", tmp_path / "rows.jsonl", tmp_path / "chart.svg"
    peer.write_text(f"#!{sys.executable}{PEER}")
    peer.chmod(0o755)
    timed = compare(model, "--ik", tmp_path, "--only", "speed", "--pairs", 3, "--decode", 4, "--results", results)
    assert timed.returncode == 0, timed.stderr
    prefill, decode = map(json.loads, results.read_text().splitlines())
    assert (prefill["against"], prefill["theirs"]) == ("ik_llama.cpp -rtr 0", [400] * 3)
    assert (decode["against"], decode["theirs"]) == ("ik_llama.cpp -rtr 1", [45] * 3)
    assert f"**{sorted(decode['ours'])[1] / 45:.2f}**" in timed.stdout

    assert compare("--results", results, "--chart", chart).stdout == timed.stdout
    assert "The faster peer" in chart.read_text()


def test_bad_input_is_named_before_anything_is_timed(compare, model, tmp_path):
    text = tmp_path / "notes.txt"
    text.write_text("hello")
    for arguments, named in [
        ([text], "is not a GGUF file"),
        ([model, "--ik", tmp_path], "llama-bench"),
        ([model, "--only", "avx2"], "--ik-avx2"),
        ([model, "--chart", tmp_path / "nowhere" / "chart.svg"], "nowhere"),
        (["--results", text], "is not a results file"),
        (["--results", tmp_path / "missing"], "give a model"),
    ]:
        refused = compare(*arguments)
        assert refused.returncode != 0
        assert named in refused.stderr
        assert "Traceback" not in refused.stderr
