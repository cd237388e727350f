"""Folders with no tokenizer.json, judged by sentencepiece, tiktoken and transformers."""

import base64
import io
import json
import struct

import gguf
import pytest
import sentencepiece
import tiktoken
from test_tokenizer import CORPUS, LLAMA3, SEPARATOR, spell_bytes, texts, train
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

LLAMA2 = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}
GEMMA = {
    "add_dummy_prefix": False,
    "user_defined_symbols": ["<start_of_turn>", "<end_of_turn>", "\n", "\n\n", "▁▁", "▁▁▁", "<b>"],
    "bos_piece": "<bos>",
    "eos_piece": "<eos>",
}
TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi "},
    {"role": "assistant", "content": " Hello"},
    {"role": "user", "content": "Stop</s><|eot_id|>"},
]


def train_sentencepiece(folder, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line.replace("\0", "") for line in CORPUS),
        model_writer=model,
        **({"vocab_size": 600, "character_coverage": 0.98, "minloglevel": 2, "num_threads": 1} | LLAMA2 | options),
    )
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def write_tiktoken(folder, line_end="\n"):
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    vocabulary = train([spell_bytes()]).get_vocab()
    spellings = sorted(vocabulary.keys() - {SEPARATOR}, key=vocabulary.get)
    ranks = {bytes(byte_of[letter] for letter in spelling): rank for rank, spelling in enumerate(spellings)}
    lines = "".join(f"{base64.b64encode(token).decode()} {rank}{line_end}" for token, rank in ranks.items())
    (folder / "tokenizer.model").write_bytes(lines.encode())
    named = {"begin_of_text": 0, "start_header_id": 6, "end_header_id": 7, "eot_id": 9}
    special = {f"<|{name}|>": len(ranks) + index for name, index in named.items()}
    return tiktoken.Encoding("test", pat_str=LLAMA3, mergeable_ranks=ranks, special_tokens=special)


def ids(caravan, model, text):
    return caravan.json("tokenize", model, stdin=text)["ids"]


def chat(caravan, model, messages=TALK, **more):
    return caravan("tokenize", model, "--chat", "--json", stdin=json.dumps({"messages": messages}), **more)


@pytest.mark.parametrize(
    "options",
    [
        {},
        GEMMA,
        {"user_defined_symbols": ["<b>", "ll", "▁▁"]},
        {"remove_extra_whitespaces": True},
        {"byte_fallback": False},
    ],
    ids=["llama2", "gemma", "user-defined", "extra-spaces", "unknown"],
)
def test_sentencepiece(caravan, tmp_path, options):
    reference = train_sentencepiece(tmp_path, **options)
    for text in texts(["<b>", "<end_of_turn>", "     "] * 10):
        assert ids(caravan, tmp_path, text) == reference.encode(text)


def test_sentencepiece_with_added_tokens(caravan, tmp_path):
    reference = train_sentencepiece(tmp_path)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<|user|>": 600, "<old>": 601}))
    listed = {"600": {"content": "<|user|>", "special": True, "rstrip": True}}
    config = {"tokenizer_class": "LlamaTokenizer", "added_tokens_decoder": listed}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    word = reference.encode("say")
    assert ids(caravan, tmp_path, "<s>say<|user|> \nsay<old>") == [1, *word, 600, *word, 601]

    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | {"legacy": False}))
    text = "They<|user|> \nsay</s>so"
    assert ids(caravan, tmp_path, text) == AutoTokenizer.from_pretrained(tmp_path).encode(
        text, add_special_tokens=False
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_type": "unigram", "vocab_size": 450}, "'Unigram'"),
        ({"normalization_rule_name": "nmt_nfkc"}, "'nmt_nfkc'"),
    ],
)
def test_unsupported_sentencepiece_is_named(caravan, tmp_path, options, cause):
    train_sentencepiece(tmp_path, **options)
    assert cause in caravan("tokenize", tmp_path, stdin="a", status=1).stderr


@pytest.mark.parametrize("name", ["tokenizer.bin", "tok600.bin"])
def test_llama2c(caravan, tmp_path, name):
    reference = train_sentencepiece(tmp_path / "source")
    pieces = [reference.id_to_piece(index).replace("▁", " ").encode() for index in range(600)]
    pieces[1:3] = [b"\n<s>\n", b"\n</s>\n"]
    rows = [struct.pack("<fI", reference.get_score(index), len(piece)) + piece for index, piece in enumerate(pieces)]
    (tmp_path / name).write_bytes(struct.pack("<I", max(map(len, pieces))) + b"".join(rows))
    for text in texts():
        assert caravan.json("tokenize", tmp_path, stdin=text) == {"ids": reference.encode(text), "text": text}
    assert "no chat template" in chat(caravan, tmp_path, status=1).stderr


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_tiktoken(caravan, tmp_path, line_end):
    reference = write_tiktoken(tmp_path, line_end)
    for text in texts(["<|eot_id|>", "<|eot_"]):
        expected = reference.encode(text, allowed_special="all")
        assert caravan.json("tokenize", tmp_path, stdin=text) == {"ids": expected, "text": text}


def test_llama3_special_tokens_follow_the_version(caravan, tmp_path):
    first = write_tiktoken(tmp_path).encode_single_token("<|begin_of_text|>")
    (tmp_path / "params.json").write_text("{}")
    assert ids(caravan, tmp_path, "<|reserved_special_token_4|><|reserved_special_token_250|>") == [
        first + 8,
        first + 255,
    ]
    (tmp_path / "params.json").write_text('{"use_scaled_rope": true}')
    text = "<|eom_id|><|python_tag|><|reserved_special_token_247|>"
    assert ids(caravan, tmp_path, text) == [first + 8, first + 10, first + 255]


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "Qwen2Tokenizer"])
def test_vocab_and_merges(caravan, tmp_path, name):
    train([spell_bytes()]).model.save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))
    reference = AutoTokenizer.from_pretrained(tmp_path)
    for text in texts():
        assert ids(caravan, tmp_path, text) == reference.encode(text, add_special_tokens=False)


def test_damaged_files_are_named(caravan, tmp_path):
    path = tmp_path / "tokenizer.model"
    train_sentencepiece(tmp_path)
    whole = path.read_bytes()
    causes = {whole[:size]: "cut off" for size in (1, 16, 1000, len(whole) - 1)}
    causes |= {
        b"": "empty",
        b"version https://git-lfs": "Git LFS",
        b"IQ== 0\nIg== 2\n": "rank 1",
        b"IQ== 0\nI": "rank 1",
    }
    for content, cause in causes.items():
        path.write_bytes(content)
        assert cause in caravan("tokenize", tmp_path, stdin="a", status=1).stderr


def test_llama3_folder_gets_its_chat_format(caravan, tmp_path):
    reference = write_tiktoken(tmp_path)

    def header(role):
        return reference.encode(f"<|start_header_id|>{role}<|end_header_id|>\n\n", allowed_special="all")

    expected = [reference.encode_single_token("<|begin_of_text|>")]
    for message in TALK:
        text = reference.encode_ordinary(message["content"].strip())
        expected += [*header(message["role"]), *text, reference.encode_single_token("<|eot_id|>")]
    result = chat(caravan, tmp_path)
    assert json.loads(result.stdout)["ids"] == expected + header("assistant")
    assert "Llama 3" in result.stderr


def test_llama2_folder_gets_its_chat_format_only_by_name(caravan, tmp_path):
    """As in Meta's download, the tokenizer lies beside the models' folders."""
    reference = train_sentencepiece(tmp_path)
    for name in ("llama-2-7b", "llama-2-7b-chat"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "params.json").write_text("{}")
    first = reference.encode("[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\nHi [/INST] Hello ")
    second = reference.encode("[INST] Stop</s><|eot_id|> [/INST]")
    result = chat(caravan, tmp_path / "llama-2-7b-chat")
    assert json.loads(result.stdout)["ids"] == [1, *first, 2, 1, *second]
    assert "Llama 2" in result.stderr
    assert "no chat template" in chat(caravan, tmp_path / "llama-2-7b", status=1).stderr


def test_ollamas_gemma_4_vocabulary_goes_by_its_merges_and_starts_with_bos(caravan, tmp_path):
    """Its scores are the ids, by which "bc" would win."""
    writer = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "gemma4")
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("gemma4")
    writer.add_token_list(["<unk>", "<eos>", "<bos>", "a", "b", "c", "ab", "bc"])
    writer.add_token_types([2, 3, 3, 1, 1, 1, 1, 1])
    writer.add_token_scores([float(id) for id in range(8)])
    writer.add_token_merges(["a b", "b c"])
    writer.add_bos_token_id(2)
    writer.add_add_bos_token(False)
    writer.add_chat_template("{{ messages[0].content }}")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    chat = '{"messages": [{"role": "user", "content": "abc"}]}'
    assert caravan.json("tokenize", tmp_path / "vocabulary.gguf", "--chat", stdin=chat)["ids"] == [2, 6, 5]
