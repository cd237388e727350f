"""`caravan quantize`, judged by the gguf package and, if LLAMA_CPP_BIN names its programs' folder, by llama.cpp."""

import contextlib
import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Kind
from logits import caravan_logits, random_ids
from safetensors.torch import load_file, save_file
from tiny_models import gguf_tensors, tiny_llama
from tokenizers import Tokenizer

BENCH = Path(__file__).resolve().parents[2] / "bench"
# Each mix's main type, and the most that a matrix's error may be of its size.
MIXES = {
    "q8_0": (Type.Q8_0, 0.0056),
    "q6_k": (Type.Q6_K, 0.018),
    "q5_k_m": (Type.Q5_K, 0.037),
    "q4_k_m": (Type.Q4_K, 0.073),
    "q4_0": (Type.Q4_0, 0.085),
    "f16": (Type.F16, 1e-6),
    "bf16": (Type.BF16, 0),
}
QUANTIZED = [mix for mix in MIXES if mix.startswith("q")]
TEXT = "It's 2024: naïve café-goers\tsay “你好” 🙂  twice.\n\n  def f(x): return x**12345\n"


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, stdin=subprocess.DEVNULL, check=False)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
    return result.stdout.decode(errors="replace")


def quantize(caravan, model, output, mix, *options, **settings):
    caravan("quantize", model, output, "--type", mix, *options, **settings)
    return output


def tensors_of(path):
    return {t.name: (t.tensor_type, gguf.dequantize(t.data, t.tensor_type)) for t in gguf.GGUFReader(path).tensors}


@pytest.fixture(scope="module")
def model():
    return tiny_llama(torch.bfloat16, hidden_size=256, intermediate_size=512)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    """Has no tokenizer."""
    path = tmp_path_factory.mktemp("quantize") / "my modèl"
    model.save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    path = tmp_path_factory.mktemp("generated")
    run(sys.executable, BENCH / "make_model.py", "tiny", path)
    return path


@pytest.mark.parametrize("mix", MIXES)
def test_the_gguf_package_reads_the_weights_back(caravan, model, folder, tmp_path, mix):
    output = tmp_path / "new folder" / "m.gguf"
    result = caravan.json("quantize", folder, output, "--type", mix.upper())
    assert (result["path"], result["type"], result["bytes"]) == (str(output), mix, output.stat().st_size)
    ours, originals = tensors_of(output), gguf_tensors(model)
    main_type, limit = MIXES[mix]
    assert ours.keys() == originals.keys()
    assert ours["blk.0.ffn_up.weight"][0] == main_type
    for name, original in originals.items():
        kind, values = ours[name]
        assert (kind == Type.F32) == (original.ndim == 1)
        assert np.linalg.norm(values - original) <= limit * np.linalg.norm(original), name
    file_type = gguf.GGUFReader(output).fields["general.file_type"].contents()
    assert file_type == gguf.LlamaFileType[f"MOSTLY_{mix.upper()}"]


@pytest.mark.parametrize(("mix", "kind"), [("q4_0", Type.Q4_0), ("q4_k_m", Type.Q5_0), ("q5_k_m", Type.Q5_1)])
def test_short_rows_beat_the_gguf_packages_encoders(caravan, tmp_path, mix, kind):
    narrow = tiny_llama(torch.bfloat16, hidden_size=96, intermediate_size=200)
    narrow.save_pretrained(tmp_path)
    ours = tensors_of(quantize(caravan, tmp_path, tmp_path / "m.gguf", mix))
    assert ours["blk.0.ffn_down.weight"][0] == Type.F16
    original = gguf_tensors(narrow)["blk.0.ffn_up.weight"]
    theirs = gguf.dequantize(gguf.quantize(original, kind), kind)
    assert ours["blk.0.ffn_up.weight"][0] == kind
    assert np.linalg.norm(ours["blk.0.ffn_up.weight"][1] - original) < np.linalg.norm(theirs - original)


@pytest.mark.parametrize("mix", QUANTIZED)
def test_every_route_gives_the_same_weights(caravan, folder, tmp_path, mix):
    first = quantize(caravan, folder, tmp_path / "a.gguf", mix, "--threads", 1)
    wide = quantize(caravan, folder, tmp_path / "wide.gguf", "bf16")
    second = quantize(caravan, wide, tmp_path / "b.gguf", mix, "--threads", 5, env={"CARAVAN_ISA": "scalar"})
    assert first.read_bytes() == second.read_bytes()
    ids = random_ids(20, 211)
    on_loading = caravan_logits(caravan, folder, ids, tmp_path, "--quantize", mix)
    assert np.array_equal(caravan_logits(caravan, first, ids, tmp_path), on_loading)


def test_keys_have_the_types_that_llama_cpp_demands(caravan, generated, tmp_path):
    fields = gguf.GGUFReader(quantize(caravan, generated, tmp_path / "m.gguf", "q8_0")).fields
    assert fields["llama.block_count"].types == fields["tokenizer.ggml.eos_token_id"].types == [Kind.UINT32]
    assert fields["llama.rope.freq_base"].types == [Kind.FLOAT32]
    assert fields["tokenizer.ggml.token_type"].types == [Kind.ARRAY, Kind.INT32]


def test_the_file_chats_as_its_folder_does(caravan, generated, tmp_path):
    options = (TEXT, "--quantize", "none", "--temperature", 0, "--max-tokens", 4)
    original = caravan.json("run", generated, *options)
    copy = caravan.json("run", quantize(caravan, generated, tmp_path / "m.gguf", "bf16"), *options)
    assert (copy["prompt_ids"], copy["ids"]) == (original["prompt_ids"], original["ids"])


def test_says_what_the_file_will_lack(caravan, folder, tmp_path):
    first = caravan("quantize", folder, tmp_path / "a.gguf", "--type", "q8_0").stderr
    assert "no tokenizer" in first and "already quantized" not in first
    assert "already quantized" in caravan("quantize", tmp_path / "a.gguf", tmp_path / "b.gguf", "--type", "q4_0").stderr
    assert tensors_of(tmp_path / "b.gguf")["blk.0.ffn_up.weight"][0] == Type.Q4_0


@pytest.mark.parametrize(
    ("value", "mix", "words"),
    [(np.nan, "q4_k_m", "not a finite"), (-np.inf, "bf16", "not a finite"), (1e6, "f16", "too large for F16")],
)
def test_a_bad_weight_is_named(caravan, folder, tmp_path, value, mix, words):
    damaged = shutil.copytree(folder, tmp_path / "damaged")
    weights = {name: tensor.to(torch.bfloat16) for name, tensor in load_file(folder / "model.safetensors").items()}
    weights["model.layers.1.mlp.up_proj.weight"][-1, -1] = value
    save_file(weights, damaged / "model.safetensors")
    message = caravan("quantize", damaged, tmp_path / "m.gguf", "--type", mix, status=1).stderr
    assert "blk.1.ffn_up.weight" in message and words in message
    assert list(tmp_path.iterdir()) == [damaged]


def test_replaces_only_another_gguf_file(caravan, folder, tmp_path):
    def refusal(source, output):
        before = output.read_bytes()
        message = caravan("quantize", source, output, "--type", "q4_0", status=1).stderr
        assert output.read_bytes() == before
        return message

    output = quantize(caravan, folder, tmp_path / "m.gguf", "f16")
    (tmp_path / "link.gguf").symlink_to(output)
    assert "is the input" in refusal(output, output)
    assert "is the input" in refusal(output, tmp_path / "link.gguf")
    assert "not a GGUF file" in refusal(folder, folder / "model.safetensors")
    assert "not a GGUF file" in refusal(folder, folder / "config.json")
    assert "is a folder" in caravan("quantize", folder, tmp_path, "--type", "q4_0", status=1).stderr
    size = output.stat().st_size
    assert quantize(caravan, folder, output, "q4_0").stat().st_size < size


def start(caravan, model, output, limits=()):
    def apply_limits():
        for kind, most in limits:
            resource.setrlimit(kind, (most, most))

    command = [caravan.binary, "quantize", model, output, "--type", "q8_0", "--threads", "2"]
    return subprocess.Popen(command, env=caravan.environment, stderr=subprocess.PIPE, preexec_fn=apply_limits)


def test_a_full_disk_keeps_the_old_file(caravan, folder, tmp_path):
    output = tmp_path / "m.gguf"
    output.write_text("GGUF of old")
    process = start(caravan, folder, output, [(resource.RLIMIT_FSIZE, 100_000)])
    assert b"a disk with room" in process.communicate()[1]
    assert process.returncode == 1
    assert {path: path.read_text() for path in tmp_path.iterdir()} == {output: "GGUF of old"}


@pytest.fixture(scope="module")
def large(folder, tmp_path_factory):
    """An embedding of 512 MiB, as a hole in its file."""
    path, rows = tmp_path_factory.mktemp("large"), 1 << 20
    config = json.loads((folder / "config.json").read_text())
    (path / "config.json").write_text(json.dumps(config | {"vocab_size": rows, "tie_word_embeddings": True}))
    shapes = {name: list(tensor.shape) for name, tensor in load_file(folder / "model.safetensors").items()}
    shapes["model.embed_tokens.weight"][0] = rows
    del shapes["lm_head.weight"]
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * int(np.prod(shape))]}
    text = json.dumps(header).encode()
    with (path / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    return path


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_DATA")


@linux_only
def test_a_tensor_may_be_far_larger_than_memory(caravan, large, tmp_path):
    process = start(caravan, large, tmp_path / "m.gguf", [(resource.RLIMIT_DATA, 64 << 20)])
    message = process.communicate()[1]
    assert process.returncode == 0, message
    assert (tmp_path / "m.gguf").stat().st_size > 256 << 20


@linux_only
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_run_leaves_nothing(caravan, large, tmp_path, number, status):
    def is_writing():
        with contextlib.suppress(OSError):
            return any(path.readlink().parent == tmp_path for path in Path(f"/proc/{process.pid}/fd").iterdir())

    process = start(caravan, large, tmp_path / "m.gguf")
    while not is_writing():
        assert process.poll() is None
    process.send_signal(number)
    process.communicate()
    assert process.returncode == status
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mix", QUANTIZED)
def test_llama_cpp_runs_the_file_and_makes_none_smaller(caravan, llama_cpp, generated, tmp_path, mix):
    ours = quantize(caravan, generated, tmp_path / "ours.gguf", mix)
    wide = quantize(caravan, generated, tmp_path / "wide.gguf", "bf16")
    run(llama_cpp / "llama-quantize", wide, tmp_path / "theirs.gguf", mix)
    assert ours.stat().st_size <= (tmp_path / "theirs.gguf").stat().st_size
    assert "hello" in run(llama_cpp / "llama-simple", "-m", ours, "-n", 1, "hello")


@pytest.mark.parametrize("name", ["generated", "smollm"])
def test_llama_cpp_tokenizes_the_same(caravan, llama_cpp, request, tmp_path, name):
    program, source = llama_cpp / "llama-tokenize", request.getfixturevalue(name)
    ours = quantize(caravan, source, tmp_path / "m.gguf", "q8_0")
    ids = json.loads(run(program, "-m", ours, "--ids", "--no-bos", "--no-escape", "--log-disable", "-p", TEXT))
    assert ids == Tokenizer.from_file(str(source / "tokenizer.json")).encode(TEXT, add_special_tokens=False).ids


def test_the_comparison_prints_both_quantizers(caravan, llama_cpp, generated, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    options = ("--text", tmp_path / "text", "--scratch", tmp_path, "--build", Path(caravan.binary).parent)
    rows = run(sys.executable, BENCH / "quantizers.py", generated, llama_cpp / "llama-quantize", *options).splitlines()[
        2:
    ]
    cells = [[cell.strip() for cell in row.split("|")] for row in rows]
    assert [row[2] for row in cells] == ["Caravan", "llama-quantize"]
    assert all(0 < float(row[7]) < 0.1 for row in cells)
