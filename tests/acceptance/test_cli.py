"""The command line's names, streams and exit statuses."""

import json
import os
import pwd
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

QUESTION = "What is the capital of France?"
PROSE = "The caravan left at dawn, and by noon the wells were far behind it. " * 5


@pytest.fixture(scope="module")
def tokenizer(smollm):
    return AutoTokenizer.from_pretrained(smollm)


def save_random_model(folder, vocabulary):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=4096,
        initializer_range=0.2,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A random model with no tokenizer."""
    return save_random_model(tmp_path_factory.mktemp("bare"), 256)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, smollm, tokenizer):
    """A random model with a real tokenizer, which loads in no time."""
    folder = save_random_model(tmp_path_factory.mktemp("tiny"), len(tokenizer))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smollm / name, folder)
    return folder


@pytest.fixture
def ids_file(tmp_path):
    path = tmp_path / "some ids.txt"
    path.write_text("\r\n".join(str(index * 37 % 256) for index in range(100)), encoding="utf-16")
    return path


def spawn(caravan, *args, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen([caravan.binary, *map(str, args)], env=caravan.environment, text=True, **options)


def log_probabilities(path, rows):
    return torch.from_numpy(np.fromfile(path, "<f4").reshape(rows, -1)).double().log_softmax(-1)


def test_version_and_help(caravan):
    assert re.fullmatch(r"caravan \d+\.\d+\.\d+\nback ends: cpu, vulkan\n", caravan("--version").stdout)
    assert "tokenize" in caravan("--help").stdout
    assert "--temperature" in caravan("run", "--help").stdout


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "command"),
        ("walk", "walk"),
        ("run", "MODEL"),
        ("run absent", "standard input is empty"),
        ("run absent two words", "words"),
        ("run absent hi --colour", "--colour"),
        ("run absent hi --temperature -1", "temperature"),
        ("run absent hi --temperature nan", "temperature"),
        ("run absent hi --top-p 0,9", "--top-p"),
        ("run absent hi --max-tokens 0", "--max-tokens"),
        ("run absent hi --seed -1", "--seed"),
        ("run absent hi --threads 99999999999", "--threads"),
        ("run absent hi --max-memory lots", "--max-memory"),
        ("run absent hi --quantize q9", "q8_0"),
        ("run absent hi --device tpu", "--device"),
        ("run absent hi --raw --system x", "--system"),
        ("run absent hi --quiet --verbose", "--quiet"),
        ("run absent \udcff", "UTF-8"),
        ("tokenize absent --chat-template x", "--chat"),
        ("eval absent", "--text"),
        ("eval absent --text a --ids b", "--ids"),
        ("bench absent --repeat 0", "--repeat"),
    ],
)
def test_wrong_usage_is_refused_before_loading(caravan, line, named):
    result = caravan(*line.split(), status=2)
    assert named in result.stderr
    assert result.stdout == ""


def test_without_home_downloads_go_to_the_account_s_folder(caravan):
    unset = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"], "")
    said = caravan("doctor", "--device", "cpu", "--max-memory", "64M", env=unset).stdout
    assert f"downloads     {Path(pwd.getpwuid(os.getuid()).pw_dir, '.cache/huggingface/hub')}" in said


def test_a_failure_is_one_message_even_when_quiet(caravan, tmp_path):
    result = caravan("run", tmp_path / "absent.gguf", "hi", "--quiet", status=1)
    assert "absent.gguf" in result.stderr
    assert result.stderr.count("\n") == 1


def test_run_answers_and_gives_its_figures(caravan, smollm):
    result = caravan("run", smollm, QUESTION, "--temperature", 0, "--max-tokens", 16, "--seed", 7)
    assert "Paris" in result.stdout
    for figure in ("cpu", "load", "first token", "prefill", "decode", "GB/s", "seed 7"):
        assert figure in result.stderr


def test_run_sends_the_prompt_that_transformers_does(caravan, tiny, tokenizer):
    result = caravan("run", tiny, QUESTION, "--system", "Be brief.", "--max-tokens", 5, "--json", "--quiet")
    assert result.stderr == ""
    reply = json.loads(result.stdout)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert reply["prompt_ids"] == tokenizer.encode(prompt)
    assert (len(reply["ids"]), reply["finish_reason"]) == (5, "length")
    assert reply["text"] == tokenizer.decode(reply["ids"])
    assert reply["device"].startswith("cpu")
    assert min(reply["prefill_tps"], reply["decode_tps"]) > 0


def test_only_raw_prompts_hold_control_tokens(caravan, tiny, tokenizer):
    def ends(*args):
        return caravan.json("run", tiny, *args, "--max-tokens", 1)["prompt_ids"].count(tokenizer.eos_token_id)

    assert ends("a <|im_end|>") == ends("a")
    assert ends("a <|im_end|>", "--raw") == 1


@pytest.mark.parametrize("text", ["{}", "%%", "[a,b]", "bench"])
def test_a_prompt_is_taken_as_typed(caravan, tiny, tokenizer, text):
    assert caravan.json("run", tiny, text, "--raw", "--max-tokens", 1)["prompt_ids"] == tokenizer.encode(text)


def test_piped_input(caravan, tiny):
    def prompt(*args, stdin=""):
        return caravan.json("run", tiny, *args, "--max-tokens", 1, stdin=stdin)["prompt_ids"]

    assert prompt(stdin="Café?\n") == prompt(stdin="Café?\r\n".encode("utf-16")) == prompt("Café?")
    assert prompt("Sum up:", stdin="Some text.\n") == prompt("Sum up:\n\nSome text.")


def test_an_idle_standard_input_does_not_block(caravan, tiny):
    with spawn(caravan, "run", tiny, "hi", "--max-tokens", 1, stdin=subprocess.PIPE) as process:
        assert process.wait(timeout=60) == 0


def test_samples_equal_separate_runs_and_share_the_prompt(caravan, tiny):
    command = ("run", tiny, PROSE, "--max-tokens", 8)
    result = caravan(*command, "--seed", 5, "--samples", 3, "--json", "--verbose")
    samples = json.loads(result.stdout)["samples"]
    assert [sample["ids"] for sample in samples] == [caravan.json(*command, "--seed", n)["ids"] for n in (5, 6, 7)]
    assert len({sample["text"] for sample in samples}) == 3
    assert [int(count) > 0 for count in re.findall(r"(\d+) reused", result.stderr)] == [False, True, True]
    shown = caravan(*command, "--seed", 5, "--samples", 3).stdout
    assert all(sample["text"] in shown for sample in samples)


def test_the_reported_seed_repeats_a_run(caravan, tiny):
    first, second = (caravan.json("run", tiny, "hi", "--max-tokens", 8) for _ in range(2))
    assert first["seed"] != second["seed"]
    assert caravan.json("run", tiny, "hi", "--max-tokens", 8, "--seed", first["seed"])["ids"] == first["ids"]


def test_stats_give_a_line_for_each_token(caravan, tiny):
    stats = caravan("run", tiny, "hi", "--max-tokens", 4, "--seed", 1, "--stats", "--quiet").stderr
    assert len(re.findall(r"total .* compute .* transfer .* sent .* received", stats)) == 4


def test_a_closed_pipe_ends_the_run_quietly(caravan, tiny):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn(caravan, "run", tiny, "hi", "--quiet", stdout=writer)
    os.close(writer)
    assert process.communicate(timeout=60)[1] == ""
    assert process.returncode == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_an_error(caravan, tiny):
    with Path("/dev/full").open("w") as full:
        process = spawn(caravan, "run", tiny, "hi", stdout=full)
    assert "No space left" in process.communicate(timeout=60)[1]
    assert process.returncode == 1


def test_tokenize_needs_no_weights(caravan, smollm, tokenizer, tmp_path):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smollm / name, tmp_path)
    text = "\ufeffOne<|im_end|> two\r\n"
    ids = tokenizer.encode(text, add_special_tokens=False)
    assert caravan.json("tokenize", tmp_path, stdin=text) == {"ids": ids, "text": text}
    assert caravan("tokenize", tmp_path, stdin=text).stdout == " ".join(map(str, ids)) + "\n"

    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    chat = json.dumps({"messages": messages})
    assert caravan("tokenize", tmp_path, "--chat", stdin=chat).stdout == prompt
    assert caravan.json("tokenize", tmp_path, "--chat", stdin=chat)["ids"] == tokenizer.encode(prompt)
    assert "messages" in caravan("tokenize", tmp_path, "--chat", stdin="[]", status=1).stderr


def test_eval_gives_the_perplexity_that_transformers_does(caravan, bare, ids_file):
    ids = torch.tensor([[int(word) for word in ids_file.read_text("utf-16").split()]])
    loss = LlamaForCausalLM.from_pretrained(bare)(ids, labels=ids).loss
    result = caravan.json("eval", bare, "--ids", ids_file, "--quantize", "none")
    assert result["tokens"] == 100
    assert result["perplexity"] == pytest.approx(loss.exp().item(), rel=2e-3)


def test_a_wire_without_workers_draws_one_note(caravan, bare, ids_file):
    said = caravan("eval", bare, "--ids", ids_file, "--against", bare, "--wire", "f32").stderr
    assert said.count("--wire changes nothing without --workers") == 1


def test_eval_against_a_reference(caravan, bare, ids_file, tmp_path):
    command = ("eval", bare, "--ids", ids_file, "--quantize")
    reference = caravan.json(*command, "none", "--logits", tmp_path / "reference")
    result = caravan.json(*command, "Q4_0", "--logits", tmp_path / "rounded", "--against", bare)
    p, q = (log_probabilities(tmp_path / name, 100) for name in ("reference", "rounded"))
    assert result["kl_divergence"] > 1e-3
    assert result["kl_divergence"] == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=1e-4)
    assert result["top1_agreement"] == pytest.approx((p.argmax(-1) == q.argmax(-1)).double().mean().item())
    assert result["reference_perplexity"] == reference["perplexity"]

    same = caravan.json(*command, "none", "--against", bare, env={"TMPDIR": str(tmp_path)})
    assert (same["kl_divergence"], same["top1_agreement"]) == (0, 1)
    assert {path.name for path in tmp_path.iterdir()} == {ids_file.name, "reference", "rounded"}


@pytest.mark.parametrize("add_bos", [False, True])
def test_eval_scores_long_text_in_windows(caravan, tiny, tokenizer, tmp_path, add_bos):
    folder = shutil.copytree(tiny, tmp_path / "model")
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps({**config, "add_bos_token": add_bos}))
    (tmp_path / "prose").write_text(PROSE)
    result = caravan("eval", folder, "--text", tmp_path / "prose", "--context", 32, "--quantize", "none", "--json")
    assert "windows of 32" in result.stderr

    model = LlamaForCausalLM.from_pretrained(tiny)
    bos = [tokenizer.bos_token_id] * add_bos
    ids = tokenizer.encode(PROSE)
    step = 32 - len(bos)
    windows = [model(torch.tensor([bos + ids[at : at + step]])).logits[0] for at in range(0, len(ids), step)]
    rows = torch.cat([windows[0], *(window[len(bos) :] for window in windows[1:])])
    loss = torch.nn.functional.cross_entropy(rows[:-1], torch.tensor(bos + ids)[1:])
    assert json.loads(result.stdout)["perplexity"] == pytest.approx(loss.exp().item(), rel=2e-3)


@pytest.mark.parametrize(
    ("content", "named"),
    [("1, 2", "'1,'"), ("1 -2", "'-2'"), ("1 256", "256"), ("7", "at least 2"), ("1 " * 65, "65 ids")],
)
def test_eval_refuses_bad_ids_and_writes_nothing(caravan, bare, tmp_path, content, named):
    (tmp_path / "ids").write_text(content)
    result = caravan("eval", bare, "--ids", tmp_path / "ids", "--context", 64, "--logits", tmp_path / "out", status=1)
    assert named in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["ids"]


def test_eval_scores_text_the_same_with_any_line_ends(caravan, tiny, tmp_path):
    results = []
    for line_end in ("\n", "\r\n", "\r"):
        (tmp_path / "text").write_text("One line.\nAnother.\n\nThe last.\n", newline=line_end)
        results.append(caravan.json("eval", tiny, "--text", tmp_path / "text"))
    assert results[0] == results[1] == results[2]


def test_logits_replace_no_input_or_pipe(caravan, bare, ids_file, tmp_path):
    assert "overwrite" in caravan("eval", bare, "--ids", ids_file, "--logits", ids_file, status=2).stderr
    os.mkfifo(tmp_path / "pipe")
    assert "name of a file" in caravan("eval", bare, "--ids", ids_file, "--logits", tmp_path / "pipe", status=1).stderr


def test_a_failed_write_keeps_the_old_logits(caravan, bare, ids_file, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    logits = tmp_path / "logits"
    logits.write_text("old")
    process = spawn(caravan, "eval", bare, "--ids", ids_file, "--logits", logits, preexec_fn=limit_file_size)
    assert "cannot write" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert logits.read_text() == "old"
    assert set(tmp_path.iterdir()) == {ids_file, logits}


def test_ctrl_c_leaves_no_partial_logits(caravan, smollm, tmp_path):
    def heed_ctrl_c():  # background jobs ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    text = tmp_path / "prose"
    text.write_text(PROSE * 10)
    process = spawn(caravan, "eval", smollm, "--text", text, "--logits", tmp_path / "logits", preexec_fn=heed_ctrl_c)
    process.stderr.readline()
    assert list(tmp_path.glob("*.partial"))
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == [text]


def test_bench_needs_no_tokenizer(caravan, bare):
    start = time.monotonic()
    result = caravan.json("bench", bare, "--prefill", 40, "--decode", 8, "--depth", 70, "--sequences", 3, "--repeat", 2)
    seconds = time.monotonic() - start
    assert 0 < 2 * 3 * (40 / result["prefill_tps"] + 8 / result["decode_tps"]) + result["load_s"] < seconds
    assert result["peak_rss_bytes"] > 1 << 20
    assert result["device"].startswith("cpu")


def test_bench_skips_a_count_of_zero(caravan, bare):
    assert caravan.json("bench", bare, "--prefill", 0)["prefill_tps"] == 0
    assert "decode" not in caravan("bench", bare, "--decode", 0).stdout
    assert "513" in caravan("bench", bare, "--context", 64, status=1).stderr
