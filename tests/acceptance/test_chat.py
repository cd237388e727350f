"""Replies, from tokens to the terminal. A scripted model says exactly what each case needs."""

import itertools
import json
import re
import shutil
import time

import numpy as np
import pexpect
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# The last character of the prompt chooses a script. Each piece is one token, and always leads to the next.
SCRIPTS = {
    "1": [b"ABCD", b"EFG", b"HIJK", b"LM", "<eos>"],
    "2": [b"Why", b"?\n", b"So", "<end_a>"],
    "3": [b"camel \xf0\x9f", b"\x90", b"\xaa!", "<note>", b" done", "<end_b>"],
    "4": ["<think>", b"\nHmm.\n", "</think>", b"\n\nYes.", "<eos>"],
    "5": [b"\x1b]0;title\x07", b"\xc2\x9b31mred", "<eos>"],
    "6": [b"on ", b"and ", b"on "],
}
CONTROLS = ["<bos>", "<eos>", "<end_a>", "<end_b>", "<note>"]
TEMPLATE = "{{ bos_token }}{% for m in messages %}<note>{{ m.content }}{% endfor %}"
WIDTH = 320
UP, LEFT = "\x1b[A", "\x1b[D"


def spelling(piece):
    """A token as byte-level vocabularies write it."""
    if isinstance(piece, str):
        return piece
    moved = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    return "".join(chr(256 + moved.index(byte) if byte in moved else byte) for byte in piece)


def scripted_tokenizer():
    pieces = [spelling(piece) for script in SCRIPTS.values() for piece in script if isinstance(piece, bytes)]
    words = dict.fromkeys(sorted(pre_tokenizers.ByteLevel.alphabet()) + pieces)
    tokenizer = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def scripted_weights(tokenizer):
    """A Llama whose one layer adds nothing, so that the output matrix maps each token to the next."""
    following = np.full(WIDTH, tokenizer.token_to_id("<eos>"))
    for trigger, script in SCRIPTS.items():
        for before, after in itertools.pairwise([trigger, *script]):
            following[tokenizer.token_to_id(spelling(before))] = tokenizer.token_to_id(spelling(after))
    identity = np.eye(WIDTH, dtype=np.float32)
    ones = np.ones(WIDTH, dtype=np.float32)
    matrices = [f"self_attn.{x}_proj" for x in "qkvo"] + [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
    return {
        "model.embed_tokens.weight": identity,
        "model.norm.weight": ones,
        "lm_head.weight": np.ascontiguousarray(2 * identity[:, following]),
        **{f"model.layers.0.{name}.weight": 0 * identity for name in matrices},
        **{f"model.layers.0.{name}_layernorm.weight": ones for name in ("input", "post_attention")},
    }


def save_scripted(folder, changed_weights=None):
    tokenizer = scripted_tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file(scripted_weights(tokenizer) | (changed_weights or {}), folder / "model.safetensors")
    files = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": WIDTH,
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": 5,
            "max_position_embeddings": 100_000,
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": False,
            "eos_token_id": [tokenizer.token_to_id("<end_a>")],
        },
        "generation_config.json": {"eos_token_id": [tokenizer.token_to_id("<end_b>")]},
        "tokenizer_config.json": {"bos_token": "<bos>", "eos_token": "<eos>", "chat_template": TEMPLATE},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return save_scripted(tmp_path_factory.mktemp("scripted model"))


def say(child, keys):
    """Types a line at the prompt that is showing, and returns all that comes before the next prompt."""
    child.send(keys + "\r")
    await_prompt(child)
    return child.before


def await_prompt(child):
    child.expect("\n> ")
    child.waitnoecho()


def leave(child):
    child.sendeof()
    child.expect(pexpect.EOF)
    return child.wait()


def prompt_counts(output):
    return tuple(map(int, re.search(r"prompt (\d+) tokens, (\d+) reused", output).groups()))


@pytest.mark.parametrize(
    ("prompt", "options", "text", "reason"),
    [
        ("1", [], "ABCDEFGHIJKLM", "stop"),
        ("2", [], "Why?\nSo", "stop"),
        ("3", [], "camel 🐪! done", "stop"),
        ("1", ["--stop", "DEFGHIJ"], "ABC", "stop"),
        ("1", ["--stop", "KL", "--stop", "[F,G]", "--stop", "HI"], "ABCDEFG", "stop"),
        ("2", ["--stop", "\n"], "Why?", "stop"),
        ("1", ["--stop", "LMN"], "ABCDEFGHIJKLM", "stop"),
        ("1", ["--stop", "DEFGHIJ", "--max-tokens", 2], "ABCDEFG", "length"),
        ("3", ["--max-tokens", 2], "camel \ufffd", "length"),
        ("4", [], "Yes.", "stop"),
        ("4", ["--raw"], "<think>\nHmm.\n</think>\n\nYes.", "stop"),
    ],
)
def test_streamed_and_whole_replies(caravan, scripted, prompt, options, text, reason):
    reply = caravan.json("run", scripted, prompt, *options)
    assert (reply["text"], reply["finish_reason"]) == (text, reason)
    assert caravan("run", scripted, prompt, *options).stdout == text + "\n"


def test_reasoning_is_kept_apart(caravan, scripted, tmp_path):
    assert "Hmm." in caravan("run", scripted, "4").stderr
    template = tmp_path / "opens.jinja"
    template.write_text(TEMPLATE + "<think>")
    reply = caravan.json("run", scripted, "Well?", "--chat-template", template)
    assert (reply["reasoning"], reply["text"]) == ("Hmm.", "Yes.")


@pytest.mark.parametrize("config", [{}, {"chat_template": ""}])
def test_a_model_without_a_template_completes_raw_text(caravan, scripted, tmp_path, config):
    folder = shutil.copytree(scripted, tmp_path / "base")
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<eos>", **config}))
    result = caravan("run", folder, "1")
    assert result.stdout == "ABCDEFGHIJKLM\n"
    assert "no chat template" in result.stderr
    assert "--chat-template" in caravan("run", folder, "1", "--system", "Be brief.", status=1).stderr


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("empty.jinja", "", "not a Jinja template"),
        ("notes.txt", "You are a pirate.", "not a Jinja template"),
        ("tokenizer_config.json", json.dumps({"chat_template": TEMPLATE}), "is JSON"),
        ("page.jinja", "<!DOCTYPE html><pre>" + TEMPLATE, "saved web page"),
    ],
)
def test_a_file_that_is_no_template_is_refused(caravan, scripted, tmp_path, name, content, named):
    (tmp_path / name).write_text(content)
    assert named in caravan("run", scripted, "1", "--chat-template", tmp_path / name, status=1).stderr


def test_a_typed_pipeline_waits_for_a_slow_command(caravan, scripted):
    # -m turns on job control, as an interactive shell has it.
    pipeline = '(sleep 2; echo 2) | "$0" run "$1" 1; exit'
    child = pexpect.spawn("bash", ["-mc", pipeline, caravan.binary, str(scripted)], encoding="utf-8", timeout=60)
    assert "Why?" in child.read()


def test_a_prompt_that_does_not_fit_is_refused(caravan, scripted):
    result = caravan("run", scripted, "x" * 100, "--raw", "--context", 64, status=1)
    assert re.search(r"100 tokens.*context of 64", result.stderr)
    assert result.stdout == ""


def test_an_answer_that_fills_the_context_says_so(caravan, scripted):
    result = caravan("run", scripted, "6", "--context", 64, "--json")
    assert json.loads(result.stdout)["finish_reason"] == "length"
    assert "cut off" in result.stderr


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_model_cannot_drive_the_terminal(terminal, scripted, options):
    shown = terminal(scripted, "5", *options).read()
    assert "31mred" in shown
    assert not set(shown) & set("\x1b\x07\x9b")


def test_a_pipe_gets_the_exact_text(caravan, scripted):
    assert caravan("run", scripted, "5").stdout == "\x1b]0;title\x07\x9b31mred\n"


def test_ctrl_c_ends_a_single_answer(terminal, scripted):
    child = terminal(scripted, "6", "--context", 100_000)
    child.expect("on and on")
    child.sendintr()
    child.expect(pexpect.EOF)
    assert child.wait() == 130


def test_ctrl_c_stops_the_answer_and_not_the_chat(terminal, scripted):
    child = terminal(scripted, "--context", 100_000)
    await_prompt(child)
    child.send("6\r")
    child.expect("on and on")
    child.sendintr()
    await_prompt(child)
    assert "cut off" not in child.before
    child.send("discarded")
    child.expect("discarded")
    time.sleep(0.3)  # libedit notices a signal only once it is back to waiting for a key
    child.sendintr()
    await_prompt(child)
    assert "Why?" in say(child, "2")
    assert leave(child) == 0


@pytest.mark.parametrize("farewell", ["/bye", " /exit "])
def test_only_a_whole_line_is_a_command(terminal, scripted, farewell):
    child = terminal(scripted, "--system", "s", "--verbose")
    await_prompt(child)
    first = say(child, "1")
    assert "load " in first
    assert "starts over" in say(child, "/help")
    second = say(child, "/clear 2")
    assert "Why?" in second
    assert "load " not in second
    assert prompt_counts(second)[0] > prompt_counts(first)[0] + len("/clear 2")
    assert "first token" not in say(child, "/clear")
    assert prompt_counts(say(child, "1"))[0] == prompt_counts(first)[0]
    child.send(farewell + "\r")
    child.expect(pexpect.EOF)
    assert child.wait() == 0


def test_lines_are_edited_by_character_and_recalled(terminal, scripted):
    child = terminal(scripted, "--verbose")
    await_prompt(child)
    output = say(child, "é語🐪\x7f1" + LEFT + "x")
    assert "ABCDEFGHIJKLM" in output
    assert prompt_counts(output)[0] == 2 + len("é語x1".encode())
    assert "ABCDEFGHIJKLM" in say(child, UP)
    assert leave(child) == 0


def test_a_chat_that_outgrows_its_context_keeps_the_system_prompt(terminal, scripted):
    child = terminal(scripted, "--context", 256, "--system", "s" * 70, "--verbose")
    await_prompt(child)
    assert "dropped" not in say(child, "a" * 69 + "1")
    output = say(child, "b" * 69 + "2")
    assert "dropped the oldest turn" in output
    assert prompt_counts(output)[0] == 1 + 2 * (1 + 70)
    assert "context of 256" in say(child, "c" * 300)
    assert prompt_counts(say(child, "1"))[0] == 1 + 2 * (1 + 70) + (1 + len("Why?\nSo")) + 2
    assert leave(child) == 0


def test_json_and_samples_need_a_prompt(terminal, scripted):
    for options in (["--json"], ["--samples", 2]):
        child = terminal(scripted, *options)
        assert "needs a PROMPT" in child.read()
        assert child.wait() == 2


def test_a_real_chat_remembers_and_reuses_its_cache(terminal, smollm):
    child = terminal(smollm, "--temperature", 0, "--max-tokens", 24, "--verbose")
    await_prompt(child)
    first_prompt, reused = prompt_counts(say(child, "I have a camel, and my camel is called Humphrey."))
    assert reused == 0
    output = say(child, "What is my camel called?")
    assert "Humphrey" in output
    assert prompt_counts(output)[1] >= first_prompt
    assert leave(child) == 0
