"""The Python package, judged by the command line, transformers, Pydantic and jsonschema."""

import asyncio
import copy
import json
import os
import pickle
import random
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import jsonschema
import numpy as np
import pydantic
import pytest
import test_api_scripted as calling
import tokenizers
import torch
import transformers
from caravan import ClosedError, ContextError, InputError, LoadError, Model, __version__
from cluster_nodes import Cluster
from hub_user import REPO
from test_chat import save_scripted, scripted_tokenizer

ROOT = Path(__file__).resolve().parents[2]
QUESTION = "Name a big animal, and say why it is big."
TEXT = "The caravan crossed the desert by night, and"
# The scripted model never ends its answer to this.
ENDLESS = "6"
TINY = {"quantize": "none", "threads": 1}
PATIENCE_S = 30


class City(pydantic.BaseModel):
    name: Literal["Paris", "Rome"]
    millions: int = pydantic.Field(ge=1, le=20)


@pytest.fixture(scope="module", autouse=True)
def environment(caravan):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CARAVAN_HOME", caravan.environment["CARAVAN_HOME"])
        patch.setenv("PYTHONPATH", str(ROOT / "python"))
        yield


@pytest.fixture(scope="module")
def real(smollm):
    with Model(smollm, quantize="none", context=512) as model:
        yield model


@pytest.fixture(scope="module")
def reference(smollm):
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    return transformers.AutoTokenizer.from_pretrained(smollm), model.requires_grad_(False)


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return save_scripted(tmp_path_factory.mktemp("scripted modèl"))


@pytest.fixture
def tiny(scripted):
    with Model(scripted, **TINY) as model:
        yield model


@pytest.fixture
def single(scripted):
    """It runs one request at a time, so it answers only if all earlier work has stopped."""
    with Model(scripted, **TINY, parallel=1) as model:
        yield model


def check_idle(model):
    reply = asyncio.run(asyncio.wait_for(model.agenerate("1"), PATIENCE_S))
    assert reply.text == "ABCDEFGHIJKLM"


@pytest.fixture
def python():
    """Starts a program that has imported the package."""
    children = []

    def start(source, *arguments, env=None):
        opening = "import asyncio, os, sys, threading, time, caravan\ncaravan.set_verbosity(0)\n"
        command = [sys.executable, "-u", "-X", "dev", "-c", opening + source, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        children.append(subprocess.Popen(command, env=os.environ | (env or {}), **pipes))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.communicate()


def test_defaults_are_the_command_line_s(caravan, smollm):
    with Model(smollm) as model:
        reply = model.chat(QUESTION, system="Be brief.", max_tokens=20)
        plan = model.describe()
    printed = caravan.json("run", smollm, QUESTION, "--system", "Be brief.", "--max-tokens", 20, "--seed", reply.seed)
    assert (reply.text, reply.ids, reply.finish_reason) == (printed["text"], printed["ids"], printed["finish_reason"])
    assert reply.prompt_tokens == len(printed["prompt_ids"])
    assert plan["device"] == printed["device"]
    assert plan["type"].lower() == caravan.json("doctor", smollm)["type"].lower()


def test_the_entropy_sampler_gives_the_command_line_s_signals(caravan, smollm, real):
    options = ("--quantize", "none", "--context", 512, "--max-tokens", 10, "--seed", 3, "--entropy", "branches=2")
    printed = caravan.json("run", smollm, QUESTION, *options)
    reply = real.chat(QUESTION, max_tokens=10, seed=3, entropy={"branches": 2})
    assert len({token.regime for token in reply.tokens}) > 1
    for token, expected in zip(reply.tokens, printed["tokens"], strict=True):
        assert (token.id, token.text, token.regime) == (expected["id"], expected["text"], expected["regime"])
        for signal_name in ("logprob", "entropy", "varentropy"):
            assert getattr(token, signal_name) == pytest.approx(expected[signal_name], rel=1e-5)
    assert all(token.regime for token in real.generate(TEXT, max_tokens=2, sampler="entropy").tokens)
    assert real.generate(TEXT, max_tokens=2, sampler="entropy", logprobs=False).tokens == []


@pytest.mark.parametrize("method", ["generate", "chat"])
def test_greedy_text_and_scores_equal_transformers(real, reference, method):
    tokenizer, model = reference
    turns = [{"role": "user", "content": TEXT}]
    chat = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    prompt = tokenizer.encode(chat if method == "chat" else TEXT)
    reply = getattr(real, method)(TEXT, max_tokens=8, temperature=0, top_logprobs=3)
    rows = model(torch.tensor([prompt + reply.ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    assert reply.ids == rows.argmax(-1).tolist() == [token.id for token in reply.tokens]
    assert str(reply) == tokenizer.decode(reply.ids)
    for token, row in zip(reply.tokens, rows, strict=True):
        assert token.logprob == pytest.approx(row.max().item(), abs=0.05)
        assert token.entropy == pytest.approx(-(row.exp() @ row).item() / np.log(2), abs=0.05)
        assert list(token.alternatives.values()) == pytest.approx(row.topk(3).values.tolist(), abs=0.05)
        assert next(iter(token.alternatives)) == token.text
    assert real.generate(np.array(prompt), max_tokens=8, temperature=0).ids == reply.ids


def test_embeddings_equal_transformers(real, reference):
    tokenizer, model = reference
    texts = [TEXT, "It ends with <|im_end|>"]
    vectors = real.embed(iter(texts))
    for text, vector in zip(texts, vectors, strict=True):
        ids = tokenizer.encode(text, split_special_tokens=True)
        mean = model.model(torch.tensor([ids])).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(vector, mean / mean.norm(), atol=2e-3)
    assert real.embed(TEXT) == asyncio.run(real.aembed(TEXT)) == vectors[0]
    assert real.embed([]) == []


def test_tokens_equal_transformers(real, reference):
    tokenizer, _ = reference
    draw = random.Random(1)
    parts = ["<|im_end|>", " ", "\n", "camel", "🐪", "é", "漢", "12", "\0", "'s", "<|"]
    for text in ("".join(draw.choices(parts, k=draw.randrange(9))) for _ in range(200)):
        ids = real.tokenize(text)
        assert ids == tokenizer.encode(text)
        assert real.tokenize(text, special=False) == tokenizer.encode(text, split_special_tokens=True)
        assert real.detokenize(ids) == text
        assert real.detokenize(ids[1:], special=False) == tokenizer.decode(ids[1:], skip_special_tokens=True)


def test_the_space_that_sentencepiece_adds_is_dropped(tmp_path):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"▁": 0, "a": 1, "b": 2, "▁a": 3}, [("▁", "a")]))
    steps, back = tokenizers.normalizers, tokenizers.decoders
    tokenizer.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    tokenizer.decoder = back.Sequence([back.Replace("▁", " "), back.ByteFallback(), back.Fuse(), back.Strip(" ", 1, 0)])
    tokenizer.save(str(save_scripted(tmp_path) / "tokenizer.json"))
    for name in ("tokenizer_config.json", "generation_config.json"):
        (tmp_path / name).unlink()
    (tmp_path / "config.json").write_text(
        json.dumps(json.loads((tmp_path / "config.json").read_text()) | {"eos_token_id": 2})
    )
    with Model(tmp_path, **TINY) as model:
        for text in ("ab a", " b"):
            assert model.tokenize(text) == tokenizer.encode(text).ids
            assert model.detokenize(model.tokenize(text)) == text


def test_schemas_and_grammars(real):
    question = "Name the capital of France, in JSON."
    city = real.chat(question, schema=City, seed=1)
    assert isinstance(city.parsed, City)
    assert pickle.loads(pickle.dumps(city)).parsed == city.parsed
    plain = real.chat(question, schema=City.model_json_schema(), seed=1).parsed
    jsonschema.validate(plain, City.model_json_schema())
    assert plain == city.parsed.model_dump()

    begun = [{"role": "user", "content": question}, {"role": "assistant", "content": '{"name": "Ro'}]
    continued = real.chat(begun, schema=City, continue_final_message=True, seed=1)
    assert continued.text.startswith("me")
    assert continued.parsed.name == json.loads(continued.message["content"])["name"] == "Rome"

    matched = real.generate(TEXT, grammar='root ::= "zq" [0-9]')
    assert re.fullmatch(r"zq\d", matched.text)
    for reply, cause in ((real.chat(question, schema=City, max_tokens=2), "max_tokens"), (matched, "schema=")):
        with pytest.raises(InputError, match=cause):
            _ = reply.parsed


def test_tools_and_reasoning(tmp_path):
    for name, content in calling.scripted_files().items():
        if not name.startswith(("onnx", "consolidated")):
            (tmp_path / name).write_bytes(content)
    with Model(tmp_path, **TINY) as model:
        reply = model.chat(calling.QUESTION, tools=calling.TOOLS, temperature=0)
        assert (reply.reasoning, reply.text, reply.finish_reason) == (calling.THOUGHT, calling.SAID, "tool_calls")
        assert [json.loads(call.arguments) for call in reply.tool_calls] == calling.ARGUMENTS
        assert {call.name for call in reply.tool_calls} == {"weather"}

        results = [{"role": "tool", "tool_call_id": call.id, "content": "Sun"} for call in reply.tool_calls]
        after = model.chat([*calling.QUESTION, reply.message, *results], tools=calling.TOOLS, max_tokens=1)
        turn = reply.message | {"tool_calls": copy.deepcopy(reply.message["tool_calls"])}
        for call in turn["tool_calls"]:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
        options = {"tools": calling.TOOLS, "add_generation_prompt": True, "tokenize": False}
        rendered = tokenizer.apply_chat_template([*calling.QUESTION, turn, *results], **options)
        assert after.prompt_tokens == len(tokenizer.encode(rendered))


def test_a_stream_gives_whole_characters_and_then_the_reply(tiny):
    async def read():
        async with await tiny.achat("3", stream=True, seed=1, logprobs=True) as stream:
            return [piece async for piece in stream], stream.reply

    stream = tiny.chat("3", stream=True, seed=1, logprobs=True)
    with pytest.raises(InputError, match="last piece"):
        _ = stream.reply
    pieces = list(stream)
    assert [str(piece) for piece in pieces] == ["camel ", "", "🐪!", "", " done", ""]
    assert [piece.token for piece in pieces] == [*stream.reply.tokens, None]
    assert stream.reply.tokens[1].text == r"bytes:\x90"
    assert stream.reply.ids[-1] == scripted_tokenizer().token_to_id("<end_b>")
    assert stream.reply == tiny.chat("3", seed=1, logprobs=True)
    assert asyncio.run(read()) == (pieces, stream.reply)
    assert tiny.generate("3", logprobs=True).tokens[1].text == r"bytes:\x90"
    assert list(stream) == []


def test_a_reply_ends_at_a_stop_a_limit_or_the_context(tiny, scripted):
    stopped = tiny.generate("1", stop=("GH",))
    assert (stopped.text, stopped.finish_reason) == ("ABCDEF", "stop")
    assert len(tiny.generate(ENDLESS, max_tokens=np.int64(5)).ids) == 5
    with Model(scripted, **TINY, context=64) as model:
        filled = model.generate(ENDLESS)
        assert (filled.prompt_tokens + len(filled.ids), filled.finish_reason) == (64, "length")
        with pytest.raises(ContextError, match=r"100 tokens.*64"):
            model.generate("x" * 100)


def test_threads_and_tasks_get_what_they_would_alone(real):
    def ask(seed):
        return real.generate(f"{seed} camels", max_tokens=5, seed=seed, logprobs=True)

    async def gathered():
        asks = (real.agenerate(f"{seed} camels", max_tokens=5, seed=seed, logprobs=True) for seed in range(6))
        return await asyncio.gather(*asks)

    alone = [ask(seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(6))) == alone
    assert asyncio.run(gathered()) == alone


def test_calls_run_together_without_the_gil_until_the_model_is_closed(tiny):
    with ThreadPoolExecutor(3) as pool:
        streams = [tiny.generate(ENDLESS, stream=True) for _ in range(2)]
        assert [next(stream).text for stream in streams] == ["on ", "on "]
        calls = [pool.submit(list, stream) for stream in streams] + [pool.submit(tiny.embed, "x" * 99_000)]
        check_idle(tiny)
        assert not any(call.done() for call in calls)
        tiny.close()
        assert [type(call.exception(PATIENCE_S)) for call in calls] == [ClosedError] * 3
    for call in (tiny.generate, tiny.chat, tiny.embed, tiny.tokenize):
        with pytest.raises(ClosedError, match="closed"):
            call("1")
    tiny.close()


def test_more_tasks_than_places_wait_their_turn(single):
    async def gathered():
        return await asyncio.gather(*(single.achat("12"[index % 2]) for index in range(100)))

    assert [reply.text for reply in asyncio.run(gathered())] == ["ABCDEFGHIJKLM", "Why?\nSo"] * 50


def test_work_stops_when_nobody_wants_it(single):
    for _ in single.generate(ENDLESS, stream=True):
        break
    check_idle(single)
    with single.generate(ENDLESS, stream=True) as stream:
        next(stream)
    check_idle(single)
    with pytest.raises(ClosedError):
        next(stream)

    async def abandon():
        async for _ in await single.agenerate(ENDLESS, stream=True):
            break
        await asyncio.wait_for(single.agenerate("1"), PATIENCE_S)
        for endless in (single.agenerate(ENDLESS), single.aembed("x" * 99_000)):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(endless, 0.05)
            await asyncio.wait_for(single.agenerate("1"), PATIENCE_S)
        kept = await single.agenerate(ENDLESS, stream=True)
        await anext(kept)
        return kept

    outlives_its_loop = asyncio.run(abandon())
    check_idle(single)
    with pytest.raises(InputError, match="async for"):
        next(outlives_its_loop)


def test_a_dropped_model_lives_for_its_stream_and_then_lets_its_threads_go(scripted):
    before = set(os.listdir("/proc/self/task"))
    stream = Model(scripted, **TINY).generate(ENDLESS, stream=True, max_tokens=3)
    assert set(os.listdir("/proc/self/task")) - before
    assert "".join(map(str, stream)) == "on and on "
    deadline = time.monotonic() + PATIENCE_S
    while set(os.listdir("/proc/self/task")) - before:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_errors_name_their_cause(tiny, scripted, tmp_path):
    cases = [
        (LoadError, "absent.gguf", lambda: Model(tmp_path / "absent.gguf")),
        (LoadError, "MiB", lambda: Model(scripted, max_memory="1M")),
        (InputError, "quantize.*q4_0", lambda: Model(scripted, quantize="q9")),
        (InputError, "threads", lambda: Model(scripted, threads=0)),
        (InputError, "NUL", lambda: Model("a\0b")),
        (TypeError, "n_ctx", lambda: Model(scripted, n_ctx=8)),
        (TypeError, "'temprature'.*'temperature'", lambda: tiny.chat("1", temprature=0)),
        (TypeError, "generate.*'tools'", lambda: tiny.generate("1", tools=[])),
        (InputError, "temperature", lambda: tiny.chat("1", temperature=-1)),
        (InputError, "temperature", lambda: tiny.chat("1", temperature=float("nan"))),
        (InputError, "seed", lambda: tiny.chat("1", seed="one")),
        (TypeError, "stop.*set", lambda: tiny.chat("1", stop={"a"})),
        (InputError, "branchs", lambda: tiny.chat("1", entropy={"branchs": 2})),
        (TypeError, "top_logprobs", lambda: tiny.generate("1", logprobs=5)),
        (InputError, "logprobs=False", lambda: tiny.generate("1", logprobs=False, top_logprobs=1)),
        (InputError, "contains", lambda: tiny.chat("1", schema={"contains": {}})),
        (TypeError, "schema must be", lambda: tiny.chat("1", schema=int)),
        (InputError, "lost", lambda: tiny.chat("1", grammar="root ::= lost")),
        (InputError, "at least one", lambda: tiny.chat([])),
        (InputError, r"messages\[0\].role", lambda: tiny.chat([{"content": "1"}])),
        (TypeError, "messages.*dict", lambda: tiny.chat({"role": "user", "content": "1"})),
        (TypeError, "prompt must be one", lambda: tiny.generate(["1", "2"])),
        (TypeError, "prompt must be one", lambda: tiny.generate(b"1")),
        (InputError, "9999", lambda: tiny.generate([9999])),
        (InputError, "surrogate in messages", lambda: tiny.chat("\ud83d")),
        (InputError, "text 1 is empty", lambda: tiny.embed(["a", ""])),
        (TypeError, "text 0 must be a str", lambda: tiny.embed([1])),
        (InputError, "no token -1", lambda: tiny.detokenize([-1])),
        (InputError, "32 bits", lambda: tiny.detokenize([1 << 40])),
        (TypeError, "pickled", lambda: pickle.dumps(tiny)),
    ]
    for kind, cause, call in cases:
        with pytest.raises(kind, match=cause):
            call()
    check_idle(tiny)


def check_interrupted(child):
    start = time.monotonic()
    child.send_signal(signal.SIGINT)
    assert child.stdout.readline() == "interrupted\n"
    # Far longer than it takes, and far shorter than the work.
    assert time.monotonic() - start < 3


def test_ctrl_c_stops_a_call_and_leaves_the_model_usable(python, scripted):
    source = """
model = caravan.Model(sys.argv[1], quantize="none", threads=1, parallel=1)
long = "x" * 99_000
for call in (
    lambda: model.generate(long),
    lambda: model.generate("6"),
    lambda: model.embed(long),
    lambda: asyncio.run(model.agenerate("6")),
):
    try:
        print("begun")
        call()
    except KeyboardInterrupt:
        print("interrupted")
    print(model.generate("1"))
"""
    child = python(source, scripted)
    for _ in range(4):
        assert child.stdout.readline() == "begun\n"
        time.sleep(0.15)
        check_interrupted(child)
        assert child.stdout.readline() == "ABCDEFGHIJKLM\n"
    assert (child.communicate(timeout=PATIENCE_S), child.returncode) == (("", ""), 0)


LOAD = """
try:
    print("begun")
    caravan.Model(sys.argv[1], quantize="q4_k_m", threads=1)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("trouble", ["stalled", "told to wait"])
def test_ctrl_c_stops_a_download(python, hub, tmp_path, trouble):
    hub.faults, hub.refusals = (["stall"], []) if trouble == "stalled" else ([], [(429, {"Retry-After": 50})])
    child = python(LOAD, REPO, env={"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"})
    assert child.stdout.readline() == "begun\n"
    while hub.faults or hub.refusals:
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.01)
    time.sleep(0.1)
    check_interrupted(child)
    assert (child.communicate(timeout=10), child.returncode) == (("", ""), 0)


def test_ctrl_c_stops_quantizing_and_leaves_no_copy(python, smollm, tmp_path):
    child = python(LOAD, smollm, env={"CARAVAN_HOME": str(tmp_path)})
    assert child.stdout.readline() == "begun\n"
    time.sleep(0.3)
    check_interrupted(child)
    assert (child.communicate(timeout=10), child.returncode) == (("", ""), 0)
    assert not list(tmp_path.rglob("*.gguf*"))


def test_a_program_forks_and_exits_with_work_under_way(python, scripted):
    source = """
def quietly(call, text):
    try:
        call(text)
    except caravan.ClosedError:
        pass

model = caravan.Model(sys.argv[1], quantize="none", threads=2)
stream = model.generate("6", stream=True)
next(stream)
for work in ((model.generate, "6"), (model.embed, "x" * 99_000)):
    threading.Thread(target=quietly, args=work, daemon=True).start()
import warnings
warnings.filterwarnings("ignore", ".*fork")
if os.fork() == 0:
    for call in (lambda: model.generate("1"), lambda: next(stream)):
        try:
            call()
        except caravan.RunError as error:
            print("forked" in str(error))
    print(caravan.Model(sys.argv[1], quantize="none", threads=1).generate("1"))
    sys.exit(4)
print(os.waitstatus_to_exitcode(os.wait()[1]), next(stream))
sys.exit(3)
"""
    child = python(source, scripted)
    assert child.communicate(timeout=20) == ("True\nTrue\nABCDEFGHIJKLM\n4 and \n", "")
    assert child.returncode == 3


def test_a_cluster_gives_what_one_device_does(caravan, smollm, real, tmp_path, monkeypatch):
    settings = {"max_tokens": 4, "seed": 1, "logprobs": True}
    with Cluster(caravan, tmp_path, loopback=True) as cluster:
        worker = cluster.add_worker("--max-disk", 0)
        monkeypatch.setenv("CARAVAN_CLUSTER_KEY", cluster.key)
        with Model(smollm, **TINY, context=512, workers=[worker.endpoint], split="pipeline") as model:
            assert (model.describe()["split"], len(model.describe()["devices"])) == ("pipeline", 2)
            assert model.generate(TEXT, **settings) == real.generate(TEXT, **settings)


def test_the_command_becomes_the_program(caravan):
    command = [sys.executable, "-m", "caravan"]
    assert subprocess.check_output([*command, "--version"], text=True) == caravan("--version").stdout
    wrong = subprocess.run([*command, "run", "--né such"], capture_output=True, text=True, check=False)
    assert (wrong.returncode, wrong.stderr) == (2, caravan("run", "--né such", status=2).stderr)


def test_the_version_is_the_program_s(caravan):
    assert caravan("--version").stdout.splitlines()[0] == f"caravan {__version__}"


def test_a_missing_library_is_named(python, tmp_path):
    child = python("", env={"CARAVAN_LIBRARY": str(tmp_path / "absent.so")})
    assert re.search(r"caravan\.LoadError: .*absent\.so.*CARAVAN_LIBRARY", child.communicate(timeout=PATIENCE_S)[1])


def test_a_number_that_was_cut_off_is_not_parsed(real):
    reply = real.chat("Give a year.", schema={"type": "integer", "minimum": 1000}, max_tokens=2, temperature=0)
    with pytest.raises(InputError, match="cut off"):
        _ = reply.parsed


def test_a_text_to_embed_may_hold_a_nul(real):
    assert real.embed("a\0b") != real.embed("a")


def test_a_long_text_to_embed_is_cut_only_on_request(scripted):
    with Model(scripted, **TINY, context=8) as model:
        with pytest.raises(ContextError, match="truncate"):
            model.embed("123456789")
        cut = model.embed("123456789", truncate=True)
        assert cut == model.embed("12345678") != model.embed("1234567")
        assert asyncio.run(model.aembed(["123456789"], truncate=True)) == [cut]
        with pytest.raises(InputError, match="the limit is 1048576"):
            model.embed("x" * (2**20 + 1), truncate=True)
