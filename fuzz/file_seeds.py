"""Seeds for the targets that take folders, from the writers of the acceptance tests."""

import base64
import json
import struct
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import checkpoints
import gguf
import test_tokenizer
import test_tokenizer_files
import tiny_encoders
import tiny_families
import tiny_models
import torch
from tokenizers import Tokenizer, decoders, models, processors

TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"
PIECES = ["<unk>", "<s>", "</s>", "<|end|>", "<0x0A>", "▁", "Ġ", "T", "h", "e", "he", "The", "##e", "▁The"]
MERGES = [("h", "e"), ("T", "he"), ("▁", "The")]
SETTINGS = {
    "tokenizer_class": "LlamaTokenizer",
    "legacy": False,
    "bos_token": {"content": "<s>"},
    "eos_token": "</s>",
    "additional_special_tokens": ["<|end|>"],
    "added_tokens_decoder": {"700": {"content": " <a>", "lstrip": True, "single_word": True}},
    "chat_template": [{"name": "default", "template": TEMPLATE}],
}
SMALLEST = {"vocab_size": 4, "hidden_size": 4, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 2}


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def joined(files: dict[str, bytes]) -> bytes:
    return b"\n@@".join(name.encode() + b"\n" + content for name, content in files.items())


def taken(folder: Path) -> bytes:
    """Empties the folder into a seed. Of weights, only the headers are kept."""
    files = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name, content = str(path.relative_to(folder)), path.read_bytes()
        if path.suffix == ".safetensors":
            files[f"{name}#"] = content[8 : 8 + int.from_bytes(content[:8], "little")]
        elif path.suffix == ".gguf":
            reader = gguf.GGUFReader(path)
            kept = sum(tensor.n_bytes + 32 for tensor in reader.tensors if tensor.name.startswith("rope_"))
            files[f"{name}+"] = content[: reader.data_offset + kept]
        elif name != "generation_config.json":
            files[name] = compact(json.loads(content)) if path.suffix == ".json" else content
        path.unlink()
    return joined(files)


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@cache
def model_of(form: str) -> Any:
    """With no more layers than it needs, since a shorter input is a quicker one."""
    family, settings = tiny_families.FORMS[form]
    if not {"layer_types", "num_hidden_layers", "linear_num_key_heads"} & settings.keys():
        tiny_families.FORMS[form] = family, settings | {"num_hidden_layers": 2 if "sliding_window" in settings else 1}
    return tiny_families.tiny_model(form)


def gguf_files() -> Iterator[bytes]:
    folder = Path(scratch().name)
    for form in tiny_families.COMMON_FORMS:
        tiny_families.write_family_gguf(folder / "m.gguf", model_of(form))
        yield taken(folder)
    for kind, pre in [("llama", "default"), ("gpt2", "llama-bpe"), ("gpt2", "qwen2"), ("bert", "x"), ("gemma4", "x")]:
        writer = gguf.GGUFWriter(folder / "m.gguf", "nomic-bert" if pre == "qwen2" else "bert")
        for key in ("embedding_length", "attention.head_count", "block_count", "feed_forward_length", "context_length"):
            writer.add_uint32(f"{writer.arch}.{key}", 1 if "count" in key else 2)
        writer.add_tokenizer_model(kind)
        writer.add_tokenizer_pre(pre)
        writer.add_token_list(PIECES)
        writer.add_token_types([2, 3, 3, 4, 6] + [1] * 9)
        writer.add_token_scores([-float(index) for index in range(len(PIECES))])
        writer.add_token_merges([" ".join(pair) for pair in MERGES])
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)
        writer.add_unk_token_id(0)
        writer.add_add_bos_token(True)
        writer.add_chat_template([{"name": name, "template": TEMPLATE} for name in ("default", "tool_use")])
        tiny_models.finish_gguf(writer, {"token_embd.weight": torch.zeros(14, 2).numpy()})
        yield taken(folder)
    model = tiny_models.tiny_llama(**SMALLEST)
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama", split_max_tensors=7)
    tiny_models.finish_gguf(writer, tiny_models.gguf_tensors(model))
    yield taken(folder)


def safetensors_files() -> Iterator[bytes]:
    folder = Path(scratch().name)
    for form in tiny_families.FORMS:
        model_of(form).config.save_pretrained(folder)
        yield taken(folder)
        if form in tiny_families.COMMON_FORMS:
            model_of(form).save_pretrained(folder, save_original_format=form != "granite experts")
            yield taken(folder)
    model_of("llama").save_pretrained(folder, max_shard_size="150KB")
    yield taken(folder)
    for name in ("bert", "nomic", "qwen"):
        tiny_encoders.make(name, folder)
        (folder / "tokenizer.json").unlink()
        yield taken(folder)


def pytorch_files() -> Iterator[bytes]:
    folder, model = Path(scratch().name), tiny_models.tiny_llama(**SMALLEST)
    for is_zip, protocol in [(True, 2), (False, 2), (False, 4)]:
        odd = {"a": torch.nn.Parameter(torch.ones(2, 3)), "b": torch.ones(3, 2).half().T, "c": torch.ones(2).long()}
        for tensors in (model.state_dict(), odd):
            model.config.save_pretrained(folder)
            options = {"_use_new_zipfile_serialization": is_zip, "pickle_protocol": protocol}
            torch.save(tensors, folder / "pytorch_model.bin", **options)
            yield taken(folder)
    for shards, axis in [(1, 0), (2, 0), (2, 1)]:
        yield taken(checkpoints.write_meta(folder, model, shards, axis, use_scaled_rope=True, ffn_dim_multiplier=0.2))
    yield joined({"params.json": compact(checkpoints.meta_params(model))})
    checkpoints.write_trainer_checkpoint(folder / "m.pt", model)
    yield taken(folder)
    for version in (0, 1):
        checkpoints.write_export(folder / "m.bin", model, version, context=4)
        yield taken(folder)


def tokenizer_json_files() -> Iterator[bytes]:
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    stages = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    all_decoders = [decoders.ByteLevel(), decoders.Metaspace(), decoders.Sequence(stages)]
    normalizers = [None, *test_tokenizer.NORMALIZERS.values()]
    for index, splitting in enumerate(test_tokenizer.PRE_TOKENIZERS.values()):
        options = {"unk_token": "<unk>", "byte_fallback": index % 2 == 0, "ignore_merges": index % 4 == 1}
        tokenizer = Tokenizer(models.BPE(vocabulary, MERGES, **options))
        tokenizer.pre_tokenizer = test_tokenizer.pre.Sequence(splitting + index % 2 * [test_tokenizer.spell_bytes()])
        tokenizer.normalizer = normalizers[index % len(normalizers)]
        tokenizer.decoder = all_decoders[index % 3]
        tokenizer.add_special_tokens(PIECES[1:3])
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        settings = {"tokenizer_config.json": compact(SETTINGS)} if index % 4 == 0 else {}
        yield joined(settings | {"tokenizer.json": compact(json.loads(tokenizer.to_str()))})
    bert = json.loads(tiny_encoders.word_piece().to_str())
    bert["model"] |= {"vocab": vocabulary, "unk_token": "<unk>"}
    yield joined({"tokenizer.json": compact(bert)})
    for name in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        files = {"vocab.json": compact(vocabulary), "merges.txt": b"#version: 0.2\nh e\n", "chat_template.jinja": b"a"}
        more = {"added_tokens.json": {"<b>": 20}, "config.json": {"eos_token_id": [2]}}
        more["tokenizer_config.json"] = {"tokenizer_class": name}
        yield joined(files | {name: compact(value) for name, value in more.items()})


def tokenizer_files() -> Iterator[bytes]:
    yield from tokenizer_json_files()
    folder = Path(scratch().name)
    for options in (test_tokenizer_files.GEMMA, {"byte_fallback": False, "remove_extra_whitespaces": True}):
        size = 520 if options.get("byte_fallback", True) else 250
        test_tokenizer_files.train_sentencepiece(folder, vocab_size=size, **options)
        yield joined({"tokenizer_config.json": compact(SETTINGS)}) + b"\n@@" + taken(folder)
    pieces = [bytes([byte]) for byte in range(256)] + [b"he", b"The"]
    ranks = b"".join(base64.b64encode(piece) + b" %d\n" % rank for rank, piece in enumerate(pieces))
    yield joined({"params.json": b'{"use_scaled_rope":true}', "tokenizer.model": ranks})
    rows = [struct.pack("<fI", -1, len(piece)) + piece for piece in [b"<unk>", b"<s>", b"</s>", *pieces]]
    yield joined({"tokenizer.bin": struct.pack("<I", 9) + b"".join(rows)})
