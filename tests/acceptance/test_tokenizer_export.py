"""The tokenizer that `caravan quantize` writes: the same ids as its source, in Caravan and in llama.cpp."""

import json
import subprocess
import unicodedata

import gguf
import pytest
from test_tokenizer import GGUF_FAMILIES, LLAMA3, SAMPLES, SEPARATOR, save, spell_bytes, texts, train
from test_tokenizer_files import GEMMA, chat, ids, train_sentencepiece, write_tiktoken
from tiny_models import tiny_llama
from tokenizers import AddedToken, Regex, Tokenizer
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import LlamaTokenizer

ROWS = 1200
TAGS = ["<s>", "</s>", "<|user|>", "<end_of_turn>", "<|eot_id|>", "<think>"]


@pytest.fixture
def folder(tmp_path):
    tiny_llama(vocab_size=ROWS, bos_token_id=None, eos_token_id=None).save_pretrained(tmp_path)
    return tmp_path


def export(caravan, folder, status=0):
    result = caravan("quantize", folder, folder / "out.gguf", "--type", "f16", status=status)
    return result.stderr if status else folder / "out.gguf"


def key(path, name):
    return gguf.GGUFReader(path).fields[f"tokenizer.{name}"].contents()


def byte_level(stages, **options):
    """Its merges reach across any cut that a wrong name would fail to make."""
    tokenizer = train([spell_bytes()], **options)
    tokenizer.pre_tokenizer = pre.Sequence(stages)
    tokenizer.add_tokens(["<think>"])
    return tokenizer


def named(name):
    def write(folder):
        tokenizer = byte_level(GGUF_FAMILIES[name], ignore_merges=name in ("llama-bpe", "tekken"))
        tokenizer.normalizer = norm.NFC() if name == "qwen2" else None
        save(tokenizer, folder, eos_token=SEPARATOR)

    return write


def phi4(folder):
    tokenizer = byte_level([pre.Split(Regex(LLAMA3), "removed", invert=True), spell_bytes()])
    tokenizer.add_special_tokens([AddedToken("<|user|>", lstrip=True, rstrip=True)])
    save(tokenizer, folder)


def converted(**settings):
    """A tokenizer.json made from a SentencePiece model has merges and no scores."""

    def write(folder):
        train_sentencepiece(folder / "source")
        backend = LlamaTokenizer.from_pretrained(folder / "source", **settings).backend_tokenizer
        tokenizer = Tokenizer.from_str(backend.to_str())
        if not settings:
            tokenizer.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
            tokenizer.pre_tokenizer = None
        save(tokenizer, folder)

    return write


# How to write the source; its tokenizer.ggml.pre; whether llama.cpp agrees around added tokens too.
SOURCES = {
    **{name: (named(name), name, True) for name in GGUF_FAMILIES},
    "phi4": (phi4, "dbrx", False),
    "tiktoken": (write_tiktoken, "llama-bpe", True),
    "sentencepiece": (train_sentencepiece, "default", True),
    "gemma": (lambda folder: train_sentencepiece(folder, **GEMMA), "default", True),
    "llama2-json": (converted(), "default", True),
    "mistral-json": (converted(legacy=False), "default", False),
}


@pytest.mark.parametrize("name", SOURCES)
def test_round_trip(caravan, folder, name):
    write, pre_name, _ = SOURCES[name]
    write(folder)
    path = export(caravan, folder)
    assert key(path, "ggml.pre") == pre_name
    assert len(set(key(path, "ggml.tokens"))) == ROWS
    for text in texts(TAGS * 5):
        assert caravan.json("tokenize", path, stdin=text) == caravan.json("tokenize", folder, stdin=text)


@pytest.mark.parametrize("name", SOURCES)
def test_llama_cpp_tokenizes_the_same(caravan, llama_cpp, folder, name):
    write, _, with_tags = SOURCES[name]
    write(folder)
    # The last sample is left out because llama.cpp does not compose accents.
    text = (" <s>a </s> <think><end_of_turn>\n<|eot_id|>" if with_tags else " ").join(SAMPLES[:5])
    if name in ("tekken", "gpt-4o"):
        # In builds such as b9222, these two patterns also end a word at a combining mark.
        text = "".join(letter for letter in text if not unicodedata.category(letter).startswith("M"))
    program = llama_cpp / "llama-tokenize"
    command = [program, "-m", export(caravan, folder), "--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable"]
    output = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    assert json.loads(output) == ids(caravan, folder, text)


def test_a_token_that_no_merge_makes_stays_unmade(caravan, folder):
    converted()(folder)
    document = json.loads((folder / "tokenizer.json").read_text())
    merges, vocabulary = document["model"]["merges"], document["model"]["vocab"]
    document["model"]["merges"] = [pair for pair in merges if vocabulary["".join(pair)] % 5]
    (folder / "tokenizer.json").write_text(json.dumps(document))
    text = texts()[-1]
    expected = Tokenizer.from_str(json.dumps(document)).encode(text, add_special_tokens=False).ids
    assert ids(caravan, export(caravan, folder), text) == expected


def test_special_tokens_and_templates_survive(caravan, folder):
    tokenizer = byte_level(GGUF_FAMILIES["gpt-2"])
    tokenizer.add_special_tokens(["<a>", "<b>", "<c>", "<d>", "<start>", "<pad>"])
    templates = [{"name": "default", "template": "{{ bos_token + messages[0].content + eos_token }}"}]
    templates.append({"name": "tool_use", "template": "{{ tools }}"})
    save(
        tokenizer,
        folder,
        bos_token="<start>",
        eos_token="<a>",
        pad_token="<pad>",
        add_bos_token=True,
        chat_template=templates,
    )
    ends = [tokenizer.token_to_id(name) for name in ("<a>", "<b>", "<c>", "<d>")]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    path = export(caravan, folder)
    assert [key(path, f"ggml.{name}_token_id") for name in ("eos", "eot", "eom")] == ends[:3]
    assert key(path, "ggml.eos_token_ids") == [tokenizer.token_to_id(SEPARATOR), *ends]
    assert key(path, "ggml.padding_token_id") == tokenizer.token_to_id("<pad>")
    assert key(path, "ggml.add_bos_token")
    assert key(path, "chat_template.tool_use") == "{{ tools }}"
    assert chat(caravan, path).stdout == chat(caravan, folder).stdout


@pytest.mark.parametrize(
    ("normalizer", "stages", "cause"),
    [
        (norm.Lowercase(), GGUF_FAMILIES["gpt-2"], "Lowercase"),
        (norm.NFKC(), GGUF_FAMILIES["qwen2"], "NFKC"),
        (None, [pre.ByteLevel(add_prefix_space=True)], '"add_prefix_space":true'),
        (None, [pre.Split(Regex(LLAMA3.replace("{1,3}", "{1,4}")), "isolated"), spell_bytes()], "{1,4}"),
    ],
)
def test_what_gguf_cannot_express_is_named(caravan, folder, normalizer, stages, cause):
    tokenizer = byte_level(stages)
    tokenizer.normalizer = normalizer
    save(tokenizer, folder)
    assert cause in export(caravan, folder, status=1)
    assert not (folder / "out.gguf").exists()


def test_quantizing_our_own_file_again_keeps_its_token_flags(caravan, folder):
    phi4(folder)
    first, second = export(caravan, folder), folder / "again.gguf"
    caravan("quantize", first, second, "--type", "q8_0")
    flags = "caravan.added_token_flags.v1"
    assert gguf.GGUFReader(second).fields[flags].contents() == gguf.GGUFReader(first).fields[flags].contents()
