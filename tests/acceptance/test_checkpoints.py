"""PyTorch checkpoints in each layout, as torch.save writes them, against transformers."""

import json
import os
import pickle
import random
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
from checkpoints import meta_tensors, write_export, write_meta, write_trainer_checkpoint
from logits import caravan_logits, divergence, random_ids, reference_logits
from safetensors.torch import save_file
from tiny_models import gguf_tensors, tiny_llama, write_gguf

VOCABULARY = 208  # shards are equal
IDS = random_ids(100, VOCABULARY)
LIMIT = 0.0001
LEGACY = {"_use_new_zipfile_serialization": False}
BOTH_FORMATS = pytest.mark.parametrize("form", [{}, LEGACY], ids=["zip", "legacy"])


def llama(dtype=torch.float32, **settings):
    return tiny_llama(dtype, **{"vocab_size": VOCABULARY, "rms_norm_eps": 1e-5, **settings})


@pytest.fixture(scope="module")
def model():
    return llama()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mon modèle").mkdir()
    return tmp_path / "mon modèle"


@pytest.fixture
def gap(caravan, tmp_path):
    def measure(model, path, ids=IDS):
        truth = reference_logits(model, ids)
        assert truth.std() >= 1
        return divergence(truth, caravan_logits(caravan, path, ids, tmp_path, "--quantize", "none"))

    return measure


def write_bin(folder, model, state=None, **options):
    model.config.save_pretrained(folder)
    torch.save(model.state_dict() if state is None else state, folder / "pytorch_model.bin", **options)
    return folder


def repack(path, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.comment = b"repacked"
        for name, data in entries.items():
            archive.writestr(name, data)


# Hugging Face folders


@BOTH_FORMATS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_pytorch_model_bin(gap, folder, form, dtype):
    model = llama(dtype, tie_word_embeddings=dtype == torch.float32, attention_bias=True)
    state = {name: tensor.to(dtype) for name, tensor in model.state_dict().items()}
    assert gap(model, write_bin(folder, model, state, **form)) < LIMIT


@BOTH_FORMATS
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_parameters_with_attributes_in_each_protocol(gap, folder, form, protocol):
    model = llama()
    state = model.state_dict(keep_vars=True)
    state["lm_head.weight"].is_sharded = True
    state["model.norm.weight"] = state["model.norm.weight"].detach()
    state["model.norm.weight"].note = "a plain tensor"
    nested = {"state_dict": state, "epoch": 3, "shape": torch.Size([2]), "dtype": torch.bfloat16}
    assert gap(model, write_bin(folder, model, nested, pickle_protocol=protocol, **form)) < LIMIT


@BOTH_FORMATS
def test_views_of_one_storage(gap, folder, model, form):
    state = model.state_dict()
    flat = torch.cat([torch.zeros(5), *(tensor.flatten() for tensor in state.values())])
    pieces = flat[5:].split([tensor.numel() for tensor in state.values()])
    views = {name: piece.view_as(state[name]) for name, piece in zip(state, pieces, strict=True)}
    for name in ("lm_head.weight", "model.layers.0.self_attn.q_proj.weight"):
        views[name] = torch.nn.functional.pad(state[name], (3, 4))[:, 3:-4]
    assert gap(model, write_bin(folder, model, views, **form)) < LIMIT


def test_zip64_fields_and_no_alignment(gap, folder, model, monkeypatch):
    write_bin(folder, model)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    repack(folder / "pytorch_model.bin")
    assert gap(model, folder) < LIMIT


def test_sharded_bins_by_any_of_their_names(gap, refusal, folder, model):
    model.config.save_pretrained(folder)
    state = model.state_dict()
    places = {name: f"pytorch_model-0000{index % 2 + 1}-of-00002.bin" for index, name in enumerate(state)}
    for shard in set(places.values()):
        torch.save({name: state[name] for name in state if places[name] == shard}, folder / shard)
    assert "not their index, pytorch_model.bin.index.json" in refusal(folder)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    for name in ("", "config.json", "pytorch_model.bin.index.json", "pytorch_model-00002-of-00002.bin"):
        assert gap(model, folder / name) < LIMIT
    (folder / "pytorch_model-00002-of-00002.bin").unlink()
    assert "pytorch_model-00002-of-00002.bin is missing" in refusal(folder)


def test_safetensors_win_unless_the_bin_is_named(gap, folder, model):
    other = llama(torch.float8_e4m3fn)
    other.save_pretrained(folder)
    write_bin(folder, model)
    assert gap(other, folder) < LIMIT < gap(model, folder)
    assert gap(model, folder / "pytorch_model.bin") < LIMIT


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float64, torch.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.safetensors"])
def test_another_type_matters_only_in_a_tensor_that_is_used(gap, refusal, folder, model, name, dtype):
    save = torch.save if name.endswith(".bin") else save_file
    model.config.save_pretrained(folder)
    state = model.state_dict()
    save(state | {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8).to(dtype)}, folder / name)
    assert gap(model, folder) < LIMIT
    save(state | {"lm_head.weight": state["lm_head.weight"].to(dtype)}, folder / name)
    assert "tensor 'lm_head.weight' has type" in refusal(folder)


def test_checkpoints_that_cannot_be_read_in_place(refusal, folder, model):
    state = model.state_dict()
    weight = state["lm_head.weight"]
    for view in (weight.T.contiguous().T, weight[:1].expand_as(weight), torch._neg_view(weight)):
        write_bin(folder, model, state | {"lm_head.weight": view})
        assert "'lm_head.weight' is a transposed, strided or negated view" in refusal(folder)
    repack(write_bin(folder, model) / "pytorch_model.bin", zipfile.ZIP_DEFLATED)
    assert "is compressed" in refusal(folder)
    assert "no named tensors" in refusal(write_bin(folder, model, [weight]))
    assert "LlamaForCausalLM" in refusal(write_bin(folder, model, model))


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.system, (f"touch '{self.marker}'",)


@pytest.mark.parametrize(
    "form", [{}, LEGACY, {"pickle_protocol": 4}, None], ids=["zip", "legacy", "protocol 4", "bare"]
)
def test_a_malicious_pickle_is_named_and_not_run(refusal, folder, model, form):
    state = model.state_dict() | {"extra": Payload(folder / "ran")}
    write_bin(folder, model, state, **(form or {}))
    if form is None:
        (folder / "pytorch_model.bin").write_bytes(pickle.dumps(state["extra"]))
    assert "holds the Python object posix.system" in refusal(folder)
    assert not (folder / "ran").exists()
    pickle.loads(pickle.dumps(state["extra"]))
    assert (folder / "ran").exists()


# Meta's folders


@pytest.mark.parametrize(("shards", "embedding_axis"), [(1, 0), (2, 0), (2, 1), (4, 0), (4, 1)])
def test_meta_shards(gap, folder, shards, embedding_axis):
    """Four shards are more than the two key-value heads."""
    model = llama(torch.bfloat16)
    tensors = meta_tensors(model, torch.bfloat16) | {"rope.freqs": torch.ones(8, dtype=torch.float64)}
    write_meta(folder, model, shards, embedding_axis, tensors=tensors, vocab_size=-1, ffn_dim_multiplier=None)
    assert gap(model, folder) < LIMIT


def test_a_meta_folder_by_any_of_its_names(gap, folder, model):
    write_meta(folder / "original", model, shards=2)
    model.config.save_pretrained(folder)
    for name in ("", "original", "original/params.json", "original/consolidated.01.pth"):
        assert gap(model, folder / name) < LIMIT
    (write_meta(folder / "own", model) / "consolidated.00.pth").rename(folder / "own" / "tuned.pth")
    assert gap(model, folder / "own") < LIMIT


def test_use_scaled_rope(gap, folder):
    """tests/runtime has the sizes that call for a factor of 32."""
    waves = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    right, wrong = (
        llama(rope_parameters={"rope_type": "llama3", "rope_theta": 500000.0, "factor": factor, **waves})
        for factor in (8.0, 32.0)
    )
    ids = random_ids(2000, VOCABULARY)
    write_meta(folder, right, use_scaled_rope=True)
    assert gap(right, folder, ids) < LIMIT < gap(wrong, folder, ids)


@pytest.mark.parametrize("stored", ["twice", "once"])
def test_a_tied_meta_output_is_held_once(caravan, gap, folder, tmp_path, stored):
    model = llama(tie_word_embeddings=True)
    tensors = {name: tensor.clone() for name, tensor in meta_tensors(model).items()}
    if stored == "once":
        del tensors["output.weight"]
    assert gap(model, write_meta(folder, model, 2, 1, tensors=tensors)) < LIMIT
    sizes = [caravan.json("show", path)["parameters"] for path in (folder, write_bin(tmp_path, model))]
    assert sizes == [model.num_parameters()] * 2


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"vision_chunk_size": 560, "vision_num_cross_attention_layers": 8}, "llama3.1:8b"),
        ({"quantization_args": {"group_size": 32}}, "SpinQuant"),
        ({"lora_args": {"rank": 16}}, "QLoRA"),
        ({"moe_args": {"num_experts": 16}}, "mixture of experts"),
        ({"sliding_window": 4096}, "sliding_window"),
        ({"dim": "64"}, '"dim" must be a number'),
        ({"rope_theta": float("inf")}, '"rope_theta" is inf'),
        ({"n_heads": 0}, '"n_heads" is 0'),
        ({"n_layers": 1}, "layers.1."),
        ({"n_layers": 3}, "layers.2."),
        ({"vocab_size": 300}, "token_embd.weight"),
    ],
    ids=str,
)
def test_meta_params_that_cannot_run(refusal, folder, model, params, named):
    assert named in refusal(write_meta(folder, model, **params))


def test_missing_and_foreign_meta_files(refusal, folder, model):
    write_meta(folder, model, shards=4)
    (folder / "consolidated.03.pth").unlink()
    assert "has 4 shards, and consolidated.03.pth is missing" in refusal(folder)
    torch.save(meta_tensors(model), folder / "consolidated.03.pth")
    assert "shards 00 and 03" in refusal(folder)
    (folder / "consolidated.01.pth").unlink()
    assert "consolidated.01.pth is missing" in refusal(folder)
    (write_meta(folder / "bare", model) / "params.json").unlink()
    assert "no params.json" in refusal(folder / "bare")


# llama2.c


@pytest.mark.parametrize("prefix", ["", "_orig_mod."])
def test_a_trainer_checkpoint(gap, folder, prefix):
    model = llama(tie_word_embeddings=True)
    assert gap(model, write_trainer_checkpoint(folder / "stories15M.pt", model, prefix)) < LIMIT
    assert gap(model, folder) < LIMIT


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("tied", [True, False])
def test_an_export(gap, refusal, folder, version, tied):
    model = llama(tie_word_embeddings=tied)
    path = write_export(folder / "stories15M.bin", model, version)
    assert gap(model, path) < LIMIT
    whole = path.read_bytes()
    path.write_bytes(whole[:-3000] if not tied or version else whole[:-30000])
    assert "is cut off" in refusal(path)
    path.write_bytes(whole + bytes(4))
    assert "account for only" in refusal(path)


def test_a_width_that_starts_like_a_pickle(gap, folder):
    model = llama(hidden_size=640, num_hidden_layers=1)
    assert write_export(folder / "m.bin", model, 0).read_bytes().startswith(b"\x80\x02")
    assert gap(model, folder / "m.bin") < LIMIT


def test_a_quantized_export_is_refused(refusal, folder, model):
    assert "version 2 (quantized to int8)" in refusal(write_export(folder / "q80.bin", model, 2))


@pytest.mark.parametrize("layout", ["meta", "meta, tokenizer above", "trainer", "export"])
def test_text_through_a_tokenizer_model(caravan, folder, layout):
    prose = Path(__file__).with_name("prose.txt")
    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity", "minloglevel": 2}
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            input=prose, model_writer=file, vocab_size=400, remove_extra_whitespaces=False, **options
        )
    model = llama(vocab_size=400)
    path = {
        "meta": lambda: write_meta(folder, model, vocab_size=-1) / "tokenizer.model",
        "meta, tokenizer above": lambda: write_meta(folder / "llama-2-7b", model, 2, 1, vocab_size=-1),
        "trainer": lambda: write_trainer_checkpoint(folder / "stories15M.pt", model),
        "export": lambda: write_export(folder / "stories15M.bin", model, 0).parent,
    }[layout]()
    result = caravan.json("run", path, "Once upon a time", "--temperature", 0, "--max-tokens", 4, "--quantize", "none")
    reference = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    assert result["prompt_ids"] == reference.encode("Once upon a time", add_bos=True)
    assert result["ids"] == reference_logits(model, result["prompt_ids"] + result["ids"]).argmax(-1)[-5:-1].tolist()


# Folders of other things


def test_a_split_gguf_by_any_part_or_its_folder(gap, refusal, folder, model):
    def split(writer):
        writer.split_max_tensors = 8

    write_gguf(folder / "m.gguf", model.config, gguf_tensors(model), extra=split)
    for name in ("", "m-00001-of-00003.gguf", "m-00003-of-00003.gguf"):
        assert gap(model, folder / name) < LIMIT
    (folder / "m-00002-of-00003.gguf").unlink()
    assert f"part 2 of 3 is missing: {folder}/m-00002-of-00003.gguf" in refusal(folder)


def test_a_folder_of_gguf_files(gap, refusal, folder, model):
    write_gguf(folder / "m-f32.gguf", model.config, gguf_tensors(model))
    model.config.save_pretrained(folder)
    for name in ("mmproj-m.gguf", "._m-f32.gguf"):
        (folder / name).write_bytes(b"not a model")
    assert gap(model, folder) < LIMIT
    for name in ("big-00001-of-00002.gguf", "big-00002-of-00002.gguf"):
        (folder / name).touch()
    assert refusal(folder).split("\n")[1:3] == [f"  {folder}/big-00001-of-00002.gguf", f"  {folder}/m-f32.gguf"]


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("weights.npz", "MLX"),
        ("weights.00.safetensors", "MLX"),
        ("llama3_2.pte", "ExecuTorch"),
        ("model.onnx", "ONNX"),
        ("onnx/model_q4.onnx", "ONNX"),
        ("adapter_model.safetensors", "merge_and_unload"),
        ("adapter_model.bin", "merge_and_unload"),
        ("tf_model.h5", "TensorFlow"),
    ],
)
def test_other_tools_files_are_refused_by_name(refusal, folder, name, named):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(bytes(range(64)))
    assert named in refusal(folder / name)
    for config in ("params.json", "config.json"):
        (folder / config).write_text("{}")
        assert named in refusal(folder)


def test_other_tools_files_are_known_under_any_name(refusal, folder, model):
    with zipfile.ZipFile(folder / "traced.pt", "w") as archive:
        for name in ("data.pkl", "code/__torch__.py", "constants.pkl"):
            archive.writestr(f"traced/{name}", "")
    assert "TorchScript" in refusal(folder / "traced.pt")
    with (folder / "arrays").open("wb") as file:
        np.savez(file, weight=np.ones(2))
    assert "NumPy archive" in refusal(folder / "arrays")
    (folder / "program").write_bytes(struct.pack("<I", 28) + b"ET12" + bytes(32))
    assert "ExecuTorch" in refusal(folder / "program")
    torch.save(model.state_dict(), folder / "state.pt")
    assert "nothing says what model" in refusal(folder / "state.pt")


def test_mlx_weights_and_unmerged_adapters(refusal, folder, model):
    model.save_pretrained(folder)
    save_file(model.state_dict() | {"lm_head.biases": torch.ones(2)}, folder / "model.safetensors")
    assert "MLX" in refusal(folder)
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (folder / name).write_text("{}")
    assert "both a model and an adapter" in refusal(folder)


@pytest.mark.parametrize(
    "name", ["pytorch_model.bin", "consolidated.00.pth", "stories15M.pt", "stories15M.bin", "m.gguf"]
)
def test_stand_ins_for_a_model(refusal, folder, model, name):
    whole = (write_meta(folder / "whole", model) / "consolidated.00.pth").read_bytes()
    if name == "pytorch_model.bin":
        model.config.save_pretrained(folder)
    elif name == "consolidated.00.pth":
        (folder / "whole" / "params.json").rename(folder / "params.json")
    for content, named in [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:5af5\n", "git lfs pull"),
        (b"<!DOCTYPE html>\n<html>", "saved web page"),
        (b"tjgg" + bytes(60), "old GGML format"),
        (whole[: len(whole) // 2], "is cut off"),
    ]:
        (folder / name).write_bytes(content)
        assert named in refusal(folder)


@BOTH_FORMATS
def test_damage_never_crashes(caravan, folder, tmp_path, model, form):
    """The ends of a file hold its pickle and its list of contents."""
    path = write_trainer_checkpoint(folder / "m.pt", model)
    torch.save(torch.load(path), path, **form)
    whole, chance, statuses = path.read_bytes(), random.Random(1), set()
    (tmp_path / "few.txt").write_text("1 2 3")
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[chance.randrange(-2000, 4000)] = chance.choice([0, 1, 127, 255, chance.randrange(256)])
        path.write_bytes(damaged)
        command = [caravan.binary, "eval", path, "--ids", tmp_path / "few.txt", "--quantize", "none", "--threads", "1"]
        statuses.add(subprocess.run(command, capture_output=True, env=caravan.environment, check=False).returncode)
    assert statuses == {0, 1}
