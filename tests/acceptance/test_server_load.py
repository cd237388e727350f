"""The server's models, queue and cache, under clients that crowd it, leave it or stall."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from cluster_models import ANSWER_TOKENS, PROMPT, spoken_ids
from cluster_nodes import SPLITS, Cluster
from serve_client import held_pages, is_idle, on_the_wire, read_answer
from served_models import EXACT, LONG_CONTEXT, Machine, completion, speaker_in, text_of
from soak import soak

PATH = "/v1/completions"
ENDLESS = 30_000
KEEP_ALIVE_S = 3
GIB = 1 << 30


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return speaker_in(tmp_path_factory.getbasetemp())


@pytest.fixture
def machine(caravan, tmp_path, speaker):
    machine = Machine(caravan, tmp_path)
    for name in ("org/a", "org/b"):
        machine.add_download(name, speaker.folder)
    return machine


def at_once(count, call):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: call(), range(count)))


def ask(client, model="speaker"):
    return spoken_ids(text_of(client.call(PATH, completion(ANSWER_TOKENS, model=model))))


def loaded(status):
    return [model["name"] for model in status["models"]]


def long_prompt(tokens):
    """A token is a byte."""
    return "".join(f"{number} " for number in range(tokens))[:tokens]


def test_four_requests_at_once_cause_one_load(machine, speaker):
    with machine.serve(*EXACT) as client:
        assert loaded(client.status()) == []
        assert at_once(4, lambda: ask(client, "org/a")) == [speaker.answer] * 4
        status = client.status()
    assert (loaded(status), status["totals"]["loads"]) == (["org/a"], 1)


def test_a_path_is_never_a_model_name(machine, speaker):
    snapshot = next(machine.cache.glob("*--a/snapshots/*"))
    names = [speaker.folder, snapshot, snapshot / "model.safetensors", "~/hub", ".", "../hub", f"file://{snapshot}"]
    with machine.serve(speaker.folder, *EXACT) as client:
        for name in map(str, names):
            for path in (PATH, "/api/generate", "/api/show", "/api/pull"):
                answer = client.call(path, completion(1, model=name, stream=False))
                assert answer.status == 404, (name, path, answer.text)
        assert loaded(client.status()) == ["speaker"]
        for path in ("/status", "/metrics", "/v1/models", "/api/tags", "/api/ps"):
            assert str(speaker.folder.parent) not in client.call(path).text


def test_an_idle_model_is_unloaded_but_not_the_one_named_at_the_start(machine, speaker):
    with machine.serve(speaker.folder, *EXACT, "--idle", 0) as client:
        for count in (1, 2):
            assert ask(client, "org/a") == ask(client) == speaker.answer
            status = client.wait_until(lambda status, count=count: status["totals"]["unloads"] == count)
            assert loaded(status) == ["speaker"]


def least_budget(machine, *arguments):
    """For one model whose cache holds one context."""
    with machine.serve("org/a", *EXACT, *arguments, "--parallel", 1) as client:
        return client.status()["machine"]["planned_bytes"]


def test_models_take_turns_in_a_budget_that_holds_one(machine, speaker):
    budget = least_budget(machine, "--context", 256) + (1 << 20)
    with machine.serve(*EXACT, "--context", 256, "--max-memory", budget) as client:
        for name in ("org/a", "org/b", "org/a"):
            assert ask(client, name) == speaker.answer
            assert loaded(client.status()) == [name]
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(ask, [client] * 6, ["org/a", "org/b"] * 3)) == [speaker.answer] * 6
        assert machine.process.peak_resident_bytes() < budget
    with machine.serve(*EXACT, "--context", 256) as client:
        assert ask(client, "org/a") == ask(client, "org/b")
        assert loaded(client.status()) == ["org/a", "org/b"]


def test_a_full_queue_says_when_to_try_again(machine, speaker):
    with machine.serve(speaker.folder, *EXACT, "--parallel", 1) as client, ExitStack() as stack:
        blocker = client.send(on_the_wire(PATH, completion(ENDLESS)))
        client.wait_until(lambda status: status["running"] == 1)
        queued = [stack.enter_context(client.send(on_the_wire(PATH, completion(ANSWER_TOKENS)))) for _ in range(4)]
        client.wait_until(lambda status: status["waiting"] == 4)
        for path in (PATH, "/api/generate"):
            answer = client.call(path, completion(1, stream=True))
            assert answer.status == 429 and int(answer.headers["Retry-After"]) > 0
        blocker.close()
        assert [spoken_ids(text_of(read_answer(connection))) for connection in queued] == [speaker.answer] * 4
        assert ask(client) == speaker.answer


def test_eight_at_once_get_equal_texts_cold_or_cached(caravan, machine, smollm):
    question = "Why do camels have humps?"
    with machine.serve(smollm, "--quantize", "none", "--context", 512) as client:
        body = {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 16}
        body["model"] = client.status()["default_model"]

        def chat():
            return client.call("/v1/chat/completions", body).json()["choices"][0]["message"]["content"]

        texts = at_once(8, chat) + at_once(8, chat)
    options = ("--quantize", "none", "--context", 512, "--temperature", 0, "--max-tokens", 16)
    assert texts == [caravan.json("run", smollm, question, *options)["text"]] * 16


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("phase", ["queued", "prefill", "decode"])
def test_work_stops_when_its_client_leaves(machine, speaker, phase, stream):
    body = completion(ENDLESS, long_prompt(ENDLESS) if phase == "prefill" else PROMPT, stream=stream)
    if phase == "prefill":
        body["max_tokens"] = 100
    reached = {
        "queued": lambda status: status["waiting"] == 1,
        "prefill": held_pages,
        "decode": lambda status: status["totals"]["generated_tokens"] > 1,
    }
    with machine.serve(speaker.folder, *EXACT, "--parallel", 1) as client:
        with client.send(on_the_wire(PATH, completion(ENDLESS)) if phase == "queued" else b""):
            client.wait_until(lambda status: status["running"] == (phase == "queued"))
            with client.send(on_the_wire(PATH, body)):
                client.wait_until(reached[phase])
            machine.process.wait_for(f"POST {PATH} 499")
            client.wait_until(lambda status: status["waiting"] == 0)
        status = client.wait_until(is_idle)
        assert held_pages(status) == status["totals"]["finished_sequences"] == 0
        assert status["totals"]["first_tokens"] == (0 if phase == "prefill" else 1)
        assert ask(client) == speaker.answer


def test_the_retry_of_a_long_prompt_goes_on_from_where_it_was(machine, speaker):
    body = completion(8, long_prompt(20_000), stream=True)
    with machine.serve(speaker.folder, *EXACT) as client:
        alone = text_of(client.call(PATH, body))
        tokens_in_page = 20_000 / client.status()["models"][0]["pages"]["cached"]
    with machine.serve(speaker.folder, *EXACT) as client:
        assert client.status()["models"][0]["context"] == LONG_CONTEXT
        with client.send(on_the_wire(PATH, body)):
            client.wait_until(lambda status: held_pages(status) * tokens_in_page > 6000)
        assert client.wait_until(is_idle)["totals"]["first_tokens"] == 0
        assert text_of(client.call(PATH, body)) == alone
        assert 5000 < client.status()["totals"]["reused_tokens"] < 19_999


def test_a_stream_that_waits_is_kept_alive_where_the_dialect_allows(machine, speaker):
    chat = {"model": "speaker", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 2, "stream": True}
    signs = {"/v1/chat/completions": b"\n:", "/v1/messages": b"event: ping"}
    with machine.serve(speaker.folder, *EXACT, "--parallel", 1) as client, ExitStack() as stack:
        blocker = client.send(on_the_wire(PATH, completion(ENDLESS)))
        client.wait_until(lambda status: status["running"] == 1)
        ollama = stack.enter_context(client.send(on_the_wire("/api/chat", chat | {"options": {"num_predict": 2}})))
        streams = [(stack.enter_context(client.send(on_the_wire(path, chat))), sign) for path, sign in signs.items()]
        client.wait_until(lambda status: status["waiting"] == 3)
        # Lets the time pass without the blocker coming to its end, however fast the machine.
        machine.process.signal(signal.SIGSTOP)
        time.sleep(KEEP_ALIVE_S)
        machine.process.signal(signal.SIGCONT)
        for connection, sign in streams:
            heard = b""
            while sign not in heard:
                assert (piece := connection.recv(4096)) and b"<" not in piece
                heard += piece
        blocker.close()
        answer = read_answer(ollama)
        assert len(answer.documents()) == len(answer.body.splitlines()) > 0


def test_a_reader_that_stalls_holds_nobody_up(machine, speaker):
    tokens = 6000  # with their scores, more than the kernel's buffers hold
    chat = {"model": "speaker", "messages": [{"role": "user", "content": "hi"}], "temperature": 0, "stream": True}
    with machine.serve(speaker.folder, *EXACT, "--parallel", 1) as client, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        stalled.connect((client.host, client.port))
        scored = {"max_tokens": tokens, "logprobs": True, "top_logprobs": 20}
        stalled.sendall(on_the_wire("/v1/chat/completions", chat | scored))
        client.wait_until(lambda status: status["totals"]["first_tokens"])
        assert ask(client) == speaker.answer
        assert held_pages(client.status()) == 0
        assert "/v1/chat/completions" not in machine.process.stderr
        deltas = [document["choices"][0]["delta"] for document in read_answer(stalled).documents()]
        assert len(spoken_ids("".join(delta.get("content") or "" for delta in deltas))) == tokens


@pytest.mark.parametrize("split", SPLITS)
def test_a_cluster_serves_the_same_answers(caravan, machine, speaker, tmp_path, split):
    with Cluster(caravan, tmp_path, loopback=True) as cluster:
        worker = cluster.add_worker()
        arguments = ("--workers", worker.endpoint, "--split", split, "--wire", "f32", "--context", 512)
        with machine.serve(speaker.folder, *EXACT, *arguments, CARAVAN_CLUSTER_KEY=cluster.key) as client:
            assert at_once(4, lambda: ask(client)) == [speaker.answer] * 4
            (model,) = client.status()["models"]
    assert model["split"] == split and model["transfer_seconds"] > 0
    assert [device["address"] for device in model["devices"]] == ["", worker.endpoint]


def test_a_mixed_crowd_gets_the_answers_that_each_would_alone(machine, speaker):
    arguments = (speaker.folder, *EXACT, "--context", 1024, "--parallel", 3)
    crowd = {"requests": 300, "clients": 32, "tokens": 60, "stay_s": 0.1}
    outcome = soak(machine.binary, arguments, **crowd, max_memory=GIB, environment=machine.env)
    assert outcome.faults == []
    assert outcome.different_answers > 60 and 429 in outcome.statuses


def test_preempted_sequences_get_the_answers_that_each_would_alone(machine, speaker):
    sizes = ("--context", 512, "--batch", 64)
    budget = least_budget(machine, *sizes) + (1 << 16)
    crowd = {"requests": 100, "clients": 16, "tokens": 300, "stay_s": 0.1}
    outcome = soak(
        machine.binary, (speaker.folder, *EXACT, *sizes), **crowd, max_memory=budget, environment=machine.env
    )
    assert outcome.faults == []
    assert outcome.status["totals"]["preemptions"] > 0
