"""Kept copies, refusals, running from disk, and doctor's plan against what the system measures."""

import json
import os
import re
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gguf
import pytest
import torch
from hub_user import REPO, gguf_files
from logits import random_ids
from tiny_models import SIZES, gguf_tensors, tiny_llama, write_gguf

LLAMA_70B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}
MAKING = "Quantizing to q8_0 once"


class Start:
    """Scores fixed ids with a tiny model, in a home folder of its own."""

    def __init__(self, caravan, folder):
        self.caravan = caravan
        self.folder = folder
        self.model = folder / "modèle un"
        self.home = folder / "home"
        tiny_llama(torch.bfloat16).to(torch.bfloat16).save_pretrained(self.model)
        (folder / "ids.txt").write_text(" ".join(map(str, random_ids(70, SIZES["vocab_size"]))))

    def command(self, *options, out="logits"):
        return ("eval", self.model, "--ids", self.folder / "ids.txt", "--logits", self.folder / out, *options)

    def __call__(self, *options, out="logits"):
        """The logits, and what was said."""
        said = self.caravan(*self.command(*options, out=out), env={"CARAVAN_HOME": str(self.home)}).stderr
        return (self.folder / out).read_bytes(), said

    def copies(self):
        return sorted(self.home.rglob("*.gguf*"))


@pytest.fixture
def start(caravan, tmp_path):
    return Start(caravan, tmp_path)


def test_auto_keeps_a_copy_that_gives_the_same_logits(start):
    in_memory, _ = start("--quantize", "q8_0")
    assert not start.home.exists()
    first, said = start()
    assert MAKING in said
    (copy,) = start.copies()
    assert gguf.GGMLQuantizationType.Q8_0 in {tensor.tensor_type for tensor in gguf.GGUFReader(copy).tensors}
    for options in ((), ("--quantize", "q8_0")):
        again, said = start(*options)
        assert "the kept copy" in said
        assert MAKING not in said
        assert again == first == in_memory
    assert start("--quantize", "q4_0")[0] != first
    assert start.copies() == [copy]


def test_a_source_changed_in_place_is_never_served_stale(start):
    before, _ = start()
    weights = start.model / "model.safetensors"
    times = weights.stat()
    with weights.open("r+b") as file:
        file.seek(-2000, os.SEEK_END)
        file.write(bytes(2000))
    os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
    expected, said = start("--quantize", "q8_0")
    assert "copies were deleted" in said
    assert start.copies() == []
    assert start()[0] == expected != before


@pytest.mark.parametrize("damage", ["cut", "overwritten", "unsealed"])
def test_a_damaged_copy_is_made_again(start, damage):
    first, _ = start()
    (copy,) = start.copies()
    whole = copy.read_bytes()
    if damage == "unsealed":
        copy.with_suffix(".seal").unlink()
    else:
        copy.write_bytes(whole[:-5000] + (bytes(5000) if damage == "overwritten" else b""))
    again, said = start()
    assert "damaged" in said
    assert again == first
    assert copy.read_bytes() == whole


def test_starts_at_once_make_one_copy(start):
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda index: start(out=f"logits{index}"), range(6)))
    assert sum(MAKING in said for _, said in results) == 1
    assert len({logits for logits, _ in results}) == 1


def test_a_home_that_cannot_be_written_costs_only_the_copy(start):
    start.home.write_text("a file, which stops even root")
    logits, said = start()
    assert "Quantizing in memory" in said
    assert logits == start("--quantize", "q8_0")[0]


def test_a_disk_that_fills_up_leaves_nothing(caravan, start):
    result = subprocess.run(
        [caravan.binary, "eval", start.model, "--ids", start.folder / "ids.txt"],
        env={**caravan.environment, "CARAVAN_HOME": str(start.home)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Quantizing in memory" in result.stderr
    assert [path for path in start.home.rglob("*") if path.is_file()] == []


def test_from_disk_gives_the_same_logits_in_less_memory(caravan, start):
    model = tiny_llama(hidden_size=512, intermediate_size=2048, num_hidden_layers=3)
    start.model = write_gguf(start.folder / "model.gguf", model.config, gguf_tensors(model))
    options = ("--quantize", "none", "--threads", 2, "--context", 128)
    planned = caravan.json("doctor", start.model, *options)
    budget = planned["planned_bytes"] - planned["weight_bytes"] * 2 // 3
    limited = (*options, "--max-memory", budget)
    assert "add --from-disk" in caravan(*start.command(*limited), status=1).stderr

    logits, said = start(*limited, "--from-disk")
    assert "slow: from disk" in said
    assert logits == start(*options)[0]
    assert caravan.json("doctor", start.model, *limited, "--from-disk")["on_disk_bytes"] > planned["weight_bytes"] / 2
    result = caravan.json("bench", start.model, *limited, "--from-disk", "--prefill", 100, "--decode", 2)
    assert "slow" in result["device"]
    assert result["peak_rss_bytes"] <= budget


def test_from_disk_reads_a_folder_through_its_copy(caravan, start):
    tiny_llama(hidden_size=512, intermediate_size=2048, num_hidden_layers=3).save_pretrained(start.model)
    options = ("--threads", 2, "--context", 128)
    planned = caravan.json("doctor", start.model, *options, "--max-memory", "1M")
    logits, said = start(
        *options, "--max-memory", planned["planned_bytes"] - planned["weight_bytes"] // 4, "--from-disk"
    )
    assert "slow: from disk" in said
    assert [copy.name for copy in start.copies()] == ["q4_0.gguf"]
    assert logits == start(*options, "--quantize", "q4_0")[0]


def test_doctor_describes_the_machine(caravan):
    found = caravan.json("doctor", "--max-memory", "100M", env={"CARAVAN_ISA": "scalar"})
    assert (found["isa"], found["memory_budget_bytes"]) == ("scalar", 100 << 20)
    assert 1 <= found["threads"] <= os.cpu_count()
    assert found["device"].startswith("cpu")
    assert "fits" not in found
    text = caravan("doctor", "--threads", 1).stdout
    for words in ("set by --threads", "headroom", "GB/s", caravan.environment["CARAVAN_HOME"]):
        assert words in text


def test_a_70b_model_is_planned_and_refused_from_its_config(caravan, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_70B))
    found = caravan.json("doctor", tmp_path, "--max-memory", "2G", "--quantize", "none")
    assert not found["fits"]
    assert found["weight_bytes"] == pytest.approx(2 * 70_553_706_496, rel=1e-4)
    assert found["cache_bytes"] == found["context"] * 80 * 2 * 8 * 128 * 2
    assert any("smaller model" in way for way in found["ways_out"])


def test_a_gguf_header_is_planned_like_its_file(caravan, tmp_path):
    model = tiny_llama()
    path = write_gguf(tmp_path / "model.gguf", model.config, gguf_tensors(model))
    whole = caravan.json("doctor", path)
    os.truncate(path, gguf.GGUFReader(path).data_offset)
    header = caravan.json("doctor", path)
    assert header["fits"]
    assert header["planned_bytes"] == whole["planned_bytes"]
    assert 0 < header["predicted_full_decode_tps"] < header["predicted_decode_tps"]


def test_a_hub_file_is_refused_with_the_largest_of_its_repository_that_fits(user, hub, tmp_path):
    hub.files.clear()
    hub.files |= gguf_files(tmp_path, "m-F32.gguf")
    sizes = {"Q8_0": 590_000, "IQ3_S": 300_000, "Q4_K_M": 200_000, "Q2_K": 100_000}
    hub.files |= {f"m-{kind}.gguf": bytes(size) for kind, size in sizes.items()}
    plan = user.json("doctor", f"{REPO}:F32", "--quantize", "none", "--max-memory", "1M")
    said = user.run(f"{REPO}:F32", "--max-memory", plan["planned_bytes"] - 200_000, status=1).stderr
    assert f"use {REPO}:Q4_K_M" in said
    assert not (user.snapshot / "m-F32.gguf").exists()


def test_a_refusals_advice_works(caravan, start):
    said = caravan(*start.command("--context", 16384, "--max-memory", "8M"), status=1).stderr
    enough = re.search(r"raise --max-memory to (\d+M)", said)[1]
    assert start("--context", 16384, "--max-memory", enough)[0]


@pytest.mark.skipif(sys.platform != "linux", reason="the figures are Linux's")
def test_a_filled_context_peaks_just_under_the_plan(caravan, smollm):
    options = ("--context", 2048, "--quantize", "q8_0", "--threads", 2)
    planned = caravan.json("doctor", smollm, *options)["planned_bytes"]
    work = ("--depth", 2040, "--prefill", 0, "--decode", 4, "--repeat", 1)
    assert 0.85 * planned <= caravan.json("bench", smollm, *options, *work)["peak_rss_bytes"] <= planned
