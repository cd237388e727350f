"""Configs, templates and prompts as editors save them give the same result as clean ones."""

import json

import pytest
from test_tokenizer import GGUF_FAMILIES, SEPARATOR, save, train
from tiny_models import tiny_llama

TEMPLATE = "{% for message in messages %}\n« {{ message.content }} »\n{% endfor %}\n{{ eos_token }}\n"
PROMPT = "Un café,\ns'il vous plaît.\n"
SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


def write_files(folder, encode=str.encode):
    tokenizer = train(GGUF_FAMILIES["gpt-2"])
    tiny_llama(vocab_size=tokenizer.get_vocab_size()).save_pretrained(folder)
    save(tokenizer, folder, eos_token=SEPARATOR)
    texts = {"chat_template.jinja": TEMPLATE, "my template.jinja": "¡\n" + TEMPLATE, "text": PROMPT, "ids": "1 2\n3\n"}
    for path in folder.glob("*.json"):
        texts[path.name] = json.dumps(json.loads(path.read_text()), indent=1, ensure_ascii=False)
    for name, text in texts.items():
        (folder / name).write_bytes(encode(text))
    return folder


def results(caravan, folder):
    def run(*options):
        reply = caravan.json(
            "run", folder, "--max-tokens", 4, "--seed", 1, *options, stdin=(folder / "text").read_bytes()
        )
        return reply["prompt_ids"], reply["ids"]

    scores = [caravan.json("eval", folder, f"--{name}", folder / name)["perplexity"] for name in ("text", "ids")]
    return [run(), run("--raw"), run("--chat-template", folder / "my template.jinja"), scores]


@pytest.fixture(scope="module")
def clean(caravan, tmp_path_factory):
    return results(caravan, write_files(tmp_path_factory.mktemp("clean")))


@pytest.mark.parametrize("saving", SAVINGS)
def test_same_result(caravan, tmp_path, clean, saving):
    assert results(caravan, write_files(tmp_path / "Mes modèles (é)", SAVINGS[saving])) == clean


def test_numbers_that_only_python_writes(caravan, tmp_path, clean):
    write_files(tmp_path)
    odd = {"note": 'say "NaN\\', "limits": [float("-inf"), float("nan")], "model_max_length": float("inf")}
    for name in ("config.json", "generation_config.json", "tokenizer_config.json"):
        (tmp_path / name).write_text(json.dumps(json.loads((tmp_path / name).read_text()) | odd))
    assert results(caravan, tmp_path) == clean


@pytest.mark.parametrize("name", ["tokenizer.json", "chat_template.jinja"])
def test_a_legacy_encoding_is_named(caravan, tmp_path, name):
    path = write_files(tmp_path) / name
    path.write_bytes(path.read_text().encode("cp1252", "replace"))
    assert f"{name} is not UTF-8" in caravan("run", tmp_path, "Hi", status=1).stderr


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("generation_config.json", '"eos_token_id": 2', '"eos_token_id": "2"', '"eos_token_id" in generation_config'),
        ("config.json", '"rms_norm_eps": 1e-06', '"rms_norm_eps": NaN', "epsilon is nan"),
        ("tokenizer.json", '"version"', '// mine\n "version"', "line 2"),
    ],
)
def test_a_slip_in_an_edited_file_is_named(caravan, tmp_path, name, old, new, cause):
    path = write_files(tmp_path) / name
    path.write_text(path.read_text().replace(old, new))
    assert cause in caravan("run", tmp_path, "Hi", status=1).stderr
