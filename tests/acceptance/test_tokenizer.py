"""`caravan tokenize`, judged by tokenizers, transformers and sentencepiece."""

import io
import itertools
import json
import random

import gguf
import pytest
import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

SAMPLES = [
    "It cost 1234567... (really)! They'll say I'M wrong; we've heard that it's so, and she'd agree.",
    'def main(argv):\n\tif len(argv) >= 2:\r\n        return {"a_b": [1.5e-3, 0xFF]}  # camelCase/HTTPServer\n\n\n',
    "今天天气很好，我们去公园吧。東京タワーへ行きます。안녕하세요, 세계! Привет, МИР. مرحبا ١٢٣ नमस्ते दुनिया",
    "🚀 😶‍🌫️ 👨‍👩‍👧‍👦 🇯🇵 ✅🦙🦙 1️⃣",
    "  two  spaces   three\t\ttabs \n \n\n\u00a0\u3000\u2003\u2028\u0085\u180e\u200b end   ",
    "Cafe\u0301 café Å \u212b ﬁn ½ x² Ⅷ ①Ⓐ ｆｕｌｌ İSTANBUL ΟΔΟΣ ǅ ß \u1112\u1161\u11ab a\u0307\u0323 \x00\x04\x7f",
]
FRAGMENTS = [*sorted(set("".join(SAMPLES))), *" ".join(SAMPLES).split(), *[" ", "  ", "\n", ".", "1", "'s", "a"] * 20]
SEPARATOR = "<|endoftext|>"
LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def random_strings(seed, count, extra=()):
    generator = random.Random(seed)
    fragments = [*FRAGMENTS, *extra]
    return ["".join(generator.choices(fragments, k=generator.randint(1, 24))) for _ in range(count)]


CORPUS = [*SAMPLES * 3, *random_strings(0, 100)]


def texts(extra=()):
    """Added tokens cut a text into independent stretches, so one run of the program checks hundreds."""
    return ["", "Hello", " Hello ", "  Hello", SEPARATOR.join([*SAMPLES, *random_strings(1, 300, extra)])]


def check(caravan, model, reference, inputs):
    for text in inputs:
        ids = reference.encode(text, add_special_tokens=False).ids
        result = caravan.json("tokenize", model, stdin=text)
        assert result["ids"] == ids
        assert result["text"] == reference.decode(ids, skip_special_tokens=False)


def save(tokenizer, folder, **config):
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def edited(tokenizer, edit):
    document = json.loads(tokenizer.to_str())
    edit(document)
    return json.dumps(document)


def spell_bytes():
    return pre.ByteLevel(add_prefix_space=False, use_regex=False)


def train(stages, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre.Sequence(stages)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=[SEPARATOR], initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


@pytest.fixture(scope="module")
def unsplit_json():
    return train([spell_bytes()]).to_str()


@pytest.fixture
def unsplit(unsplit_json):
    """Trained on whole lines, so its merges reach across any cut that a stage fails to make."""
    return Tokenizer.from_str(unsplit_json)


@pytest.fixture(scope="module")
def fallback_json():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    special = ["<unk>", "<s>", "</s>", SEPARATOR]
    trainer = trainers.BpeTrainer(
        vocab_size=800, limit_alphabet=80, special_tokens=special + BYTE_TOKENS, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return edited(tokenizer, lambda document: document.update(added_tokens=document["added_tokens"][: len(special)]))


@pytest.fixture
def fallback(fallback_json):
    """Built as Llama 2's tokenizer.json is."""
    return Tokenizer.from_str(fallback_json)


def test_smollm(caravan, smollm):
    reference = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    check(caravan, smollm, reference, texts(["<|im_start|>", "<|im_end|>", "<|im_"]))


PRE_TOKENIZERS = {
    **{f"split-{name}": [pre.Split(Regex(r"[\s.]|\d+"), name)] for name in BEHAVIORS},
    **{f"inverted-{name}": [pre.Split(Regex(r"\p{L}{1,4}"), name, invert=True)] for name in BEHAVIORS},
    **{f"punctuation-{name}": [pre.Punctuation(name)] for name in BEHAVIORS},
    "literal": [pre.Split(".", "merged_with_next")],
    "llama3": [pre.Split(Regex(LLAMA3), "isolated")],
    "empty-matches": [pre.Split(Regex(r"(?=(\d{3})+(?!\d))"), "isolated")],
    "nested-class": [pre.Split(Regex(r" ?[^(\s|[.,!?…。，])]+"), "isolated")],
    "repeated-count": [pre.Split(Regex(r"\p{L}{1,2}+|(?:\d.){,2}+\s"), "isolated")],
    "line-end": [pre.Split(Regex(r"\s+$|\u4eca|\h\h"), "removed")],
    "digits": [pre.Digits(individual_digits=True)],
    "numbers": [pre.Digits(individual_digits=False)],
    "whitespace": [pre.Whitespace()],
    "whitespace-split": [pre.WhitespaceSplit()],
    "bert": [pre.BertPreTokenizer()],
    "delimiter": [pre.CharDelimiterSplit("a")],
    "metaspace-after-split": [pre.Digits(), pre.Metaspace(prepend_scheme="first")],
}


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer(caravan, tmp_path, unsplit, name):
    unsplit.pre_tokenizer = pre.Sequence([*PRE_TOKENIZERS[name], spell_bytes()])
    check(caravan, save(unsplit, tmp_path), unsplit, texts())


@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_several_pre_tokenizer_stages(caravan, tmp_path, unsplit, add_prefix_space):
    unsplit.pre_tokenizer = pre.Sequence(
        [
            pre.Punctuation("contiguous"),
            pre.ByteLevel(add_prefix_space=add_prefix_space),
            pre.Digits(),
            pre.Split(Regex("[0-9][0-9][0-9]"), "isolated"),
        ]
    )
    check(caravan, save(unsplit, tmp_path), unsplit, ["It cost 1234567... (really)!", *texts()])


NORMALIZERS = {
    "nfc": norm.NFC(),
    "nfd": norm.NFD(),
    "nfkc": norm.NFKC(),
    "nfkd": norm.NFKD(),
    "lowercase": norm.Lowercase(),
    "prepend": norm.Prepend("> "),
    "replace": norm.Replace("'s", ""),
    "replace-regex": norm.Replace(Regex(r"\s{2,}"), "_"),
    "strip": norm.Strip(),
    "strip-right": norm.Strip(left=False),
    "sequence": norm.Sequence([norm.NFKD(), norm.Sequence([norm.Lowercase(), norm.Strip(right=False)]), norm.NFC()]),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizer(caravan, tmp_path, unsplit, name):
    unsplit.normalizer = NORMALIZERS[name]
    check(caravan, save(unsplit, tmp_path), unsplit, texts())


@pytest.mark.parametrize("ignore_merges", [False, True])
@pytest.mark.parametrize("as_strings", [False, True])
def test_merge_formats_and_ignore_merges(caravan, tmp_path, ignore_merges, as_strings):
    def edit(document):
        # With every other merge gone, only `ignore_merges` reaches some tokens.
        merges = document["model"]["merges"][::2]
        document["model"].update(merges=[" ".join(pair) for pair in merges] if as_strings else merges)

    text = edited(train([pre.ByteLevel(add_prefix_space=False)], ignore_merges=ignore_merges), edit)
    (tmp_path / "tokenizer.json").write_text(text)
    check(caravan, tmp_path, Tokenizer.from_str(text), texts())


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("kind", ["unsplit", "fallback"])
def test_added_token_flags(caravan, tmp_path, request, kind, normalized):
    tokenizer = request.getfixturevalue(kind)
    if kind == "unsplit":
        tokenizer.normalizer = norm.Lowercase()
    flags = {
        "<L>": {"lstrip": True},
        "<R>": {"rstrip": True},
        "<B>": {"lstrip": True, "rstrip": True, "special": True},
        "Word": {"single_word": True},
        "<T>": {},
        "<T>>": {},
        "東京": {},
    }
    tokenizer.add_tokens([AddedToken(text, normalized=normalized, **flag) for text, flag in flags.items()])
    check(caravan, save(tokenizer, tmp_path), tokenizer, texts([*flags, "<t>", "word", " Word "] * 10))


def test_white_space_added_tokens(caravan, tmp_path, unsplit):
    unsplit.add_tokens([" " * size for size in range(2, 6)])
    check(caravan, save(unsplit, tmp_path), unsplit, texts())


def test_byte_fallback(caravan, tmp_path, fallback):
    check(caravan, save(fallback, tmp_path), fallback, texts(["<s>", "</s>", "<0x41>", "▁"]))


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(caravan, tmp_path, fallback, scheme, split):
    fallback.normalizer = None
    fallback.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=split)
    check(caravan, save(fallback, tmp_path), fallback, ["<s>Hello", "<s> Hello", *texts()])


@pytest.mark.parametrize("decoder", [None, decoders.Metaspace()], ids=["none", "metaspace"])
@pytest.mark.parametrize("options", [{}, {"unk_token": "<unk>"}, {"unk_token": "<unk>", "fuse_unk": True}], ids=str)
def test_characters_outside_the_vocabulary(caravan, tmp_path, fallback, options, decoder):
    plain = {"byte_fallback": False, "unk_token": None, "fuse_unk": False}
    tokenizer = Tokenizer.from_str(edited(fallback, lambda document: document["model"].update(plain | options)))
    tokenizer.decoder = decoder
    check(caravan, save(tokenizer, tmp_path), tokenizer, texts())


@pytest.mark.parametrize(
    ("declares_metaspace", "settings"),
    [
        (False, {"legacy": True}),
        (False, {"legacy": False}),
        (False, {"legacy": True, "add_prefix_space": False}),
        (True, {"legacy": True}),
        (True, {"legacy": False, "add_prefix_space": True}),
        (True, {"add_prefix_space": False}),
    ],
    ids=str,
)
def test_word_after_an_added_token(caravan, tmp_path, fallback, declares_metaspace, settings):
    if declares_metaspace:
        fallback.normalizer = None
        fallback.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    fallback.add_special_tokens([AddedToken("<|user|>", rstrip=True, normalized=False)])
    save(fallback, tmp_path, tokenizer_class="LlamaTokenizer", **settings)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    for text in ["They say", "<s>They say</s>so", "They<|user|> \nsay"]:
        ids = reference.encode(text, add_special_tokens=False)
        assert caravan.json("tokenize", tmp_path, stdin=text) == {"ids": ids, "text": reference.decode(ids)}


@pytest.mark.parametrize(
    ("field", "stage"),
    [
        ("normalizer", "StripAccents"),
        ("pre_tokenizer", "UnicodeScripts"),
        ("decoder", "CTC"),
        ("post_processor", "Future"),
        ("model", "WordLevel"),
    ],
)
def test_unknown_stage_is_named(caravan, tmp_path, unsplit, field, stage):
    text = edited(unsplit, lambda document: document.update({field: {"type": stage}}))
    (tmp_path / "tokenizer.json").write_text(text)
    assert f"'{stage}' is not supported" in caravan("tokenize", tmp_path, stdin="a", status=1).stderr


def write_gguf(path, model, tokens, types, *, pre_name="default", merges=None, scores=None):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_tokenizer_pre(pre_name)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    if merges:
        writer.add_token_merges(merges)
    if scores:
        writer.add_token_scores(scores)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def cased_words(suffix, number):
    lead, upper, lower = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return f"{lead}{upper}*{lower}+{suffix}|{lead}{upper}+{lower}*{suffix}|{number}|{rest}"


def split_then_spell(pattern):
    return [pre.Split(Regex(pattern), "isolated"), spell_bytes()]


GGUF_FAMILIES = {
    "llama-bpe": split_then_spell(LLAMA3),
    "qwen2": split_then_spell(LLAMA3.replace("{1,3}", "")),
    "tekken": split_then_spell(cased_words("", r"\p{N}")),
    "gpt-4o": split_then_spell(cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")),
    "gpt-2": [pre.ByteLevel(add_prefix_space=False)],
    "smollm": [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)],
}


@pytest.mark.parametrize("name", GGUF_FAMILIES)
def test_byte_level_gguf(caravan, tmp_path, unsplit, name):
    unsplit.pre_tokenizer = pre.Sequence(GGUF_FAMILIES[name])
    unsplit.normalizer = norm.NFC() if name == "qwen2" else None
    unsplit.model.ignore_merges = name in ("llama-bpe", "tekken")
    tokens = [unsplit.id_to_token(index) for index in range(unsplit.get_vocab_size())]
    types = [gguf.TokenType.CONTROL if token == SEPARATOR else gguf.TokenType.NORMAL for token in tokens]
    merges = [" ".join(pair) for pair in json.loads(unsplit.to_str())["model"]["merges"]]
    path = write_gguf(tmp_path / "vocabulary.gguf", "gpt2", tokens, types, pre_name=name, merges=merges)
    check(caravan, path, unsplit, texts())


def test_sentencepiece_gguf(caravan, tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line.replace("\0", "") for line in CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=700,
        character_coverage=0.98,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tokens = [reference.id_to_piece(index) for index in range(reference.vocab_size())]
    kinds = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
    kinds |= dict.fromkeys(BYTE_TOKENS, gguf.TokenType.BYTE)
    types = [kinds.get(token, gguf.TokenType.NORMAL) for token in tokens]
    scores = [reference.get_score(index) for index in range(len(tokens))]
    path = write_gguf(tmp_path / "vocabulary.gguf", "llama", tokens, types, scores=scores)
    for text in texts():
        assert caravan.json("tokenize", path, stdin=text) == {"ids": reference.encode(text), "text": text}


def test_a_word_of_many_windows_is_merged_as_a_whole(caravan, tmp_path, unsplit, fallback):
    inputs = ["".join(random_strings(2, 3000)), "x" + " " * 70_001 + "a" * 70_001]
    for tokenizer in (unsplit, fallback):
        check(caravan, save(tokenizer, tmp_path), tokenizer, inputs)


def test_a_words_last_letter_can_decide_a_token_far_before_it(caravan, tmp_path):
    """Each pair of neighbours outranks the pair before it, so that pairs form from the end."""
    letters = [chr(0x4E00 + index) for index in range(15_000)]
    merges = list(itertools.pairwise(letters))[::-1]
    tokenizer = Tokenizer(models.BPE({text: id for id, text in enumerate([*letters, *map("".join, merges)])}, merges))
    tokenizer.decoder = decoders.Fuse()
    check(caravan, save(tokenizer, tmp_path), tokenizer, ["".join(letters), "".join(letters[:-1])])
