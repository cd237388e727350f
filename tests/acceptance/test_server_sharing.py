"""No caller holds the others up, or changes the server for them."""

import re
import subprocess

import pytest
from cluster_nodes import Cluster
from serve_client import Client, on_the_wire
from served_models import EXACT, Machine, completion, speaker_in
from test_server_load import ENDLESS, PATH, ask, least_budget, loaded, long_prompt


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return speaker_in(tmp_path_factory.getbasetemp())


@pytest.fixture
def machine(caravan, tmp_path, speaker):
    machine = Machine(caravan, tmp_path)
    machine.add_download("org/a", speaker.folder)
    return machine


def test_a_request_of_many_choices_leaves_seats_for_others(machine, speaker):
    with (
        machine.serve(speaker.folder, *EXACT, "--parallel", 4) as client,
        client.send(on_the_wire(PATH, completion(ENDLESS, n=4))),
    ):
        client.wait_until(lambda status: status["running"])
        assert ask(client) == speaker.answer
        assert client.status()["totals"]["finished_sequences"] == 1


def test_no_model_is_evicted_for_a_caller_who_has_left(machine, speaker):
    options = ("--context", 32768)
    budget = least_budget(machine, *options) + (1 << 20)
    with (
        machine.serve(speaker.folder, *EXACT, *options, "--max-memory", budget) as client,
        client.send(on_the_wire(PATH, completion(ENDLESS))),
    ):
        client.wait_until(lambda status: status["running"])
        with client.send(on_the_wire(PATH, completion(1, model="org/a"))):
            client.wait_until(lambda status: "org/a" in loaded(status))
        assert ask(client) == speaker.answer
        status = client.wait_until(lambda status: loaded(status) == ["speaker"])
        assert (status["totals"]["loads"], status["totals"]["finished_sequences"]) == (1, 1)


def test_keep_alive_lasts_until_the_next_request_and_spares_the_first_model(machine, speaker):
    def seconds_left(model, **more):
        body = {"model": model, "prompt": "a", "stream": False, "options": {"num_predict": 1}, **more}
        assert client.call("/api/generate", body).status == 200
        return next(found for found in client.status()["models"] if found["name"] == model)["seconds_until_unloaded"]

    with machine.serve(speaker.folder, *EXACT, "--context", 256, "--idle", 1000) as client:
        assert seconds_left("speaker", keep_alive=1) is None
        assert seconds_left("org/a", keep_alive=100) <= 100
        assert seconds_left("org/a") > 100


def test_the_names_of_hosted_models_mean_the_first(machine, speaker):
    with machine.serve(speaker.folder, *EXACT) as client:
        for name in ("gpt-4o", "claude-sonnet-4-5", "default"):
            assert client.call(PATH, completion(1, model=name)).json()["model"] == "speaker"
        assert client.call(PATH, completion(1, model="gpt-oss:20b")).status == 404


def test_a_log_that_nobody_reads_ends_nothing(caravan, machine, speaker):
    command = [caravan.binary, "serve", "--port", "0", "--idle", "0", *map(str, EXACT)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=caravan.environment | machine.env) as process:
        try:
            client = Client(int(re.search(rb"listening on \S+:(\d+)", process.stderr.readline())[1]))
            process.stderr.close()
            assert ask(client, "org/a") == speaker.answer
            client.wait_until(lambda status: status["totals"]["unloads"])
            assert ask(client, "org/a") == speaker.answer
        finally:
            process.kill()


def test_a_long_prompt_brings_back_a_worker_that_has_returned(caravan, machine, speaker, tmp_path):
    def context():
        return client.status()["models"][0]["context"]

    budget = least_budget(machine, "--context", 12288)
    with Cluster(caravan, tmp_path, loopback=True) as cluster:
        worker = cluster.add_worker()
        options = ("--workers", worker.endpoint, "--split", "pipeline", "--max-memory", budget, "--batch", 32)
        with machine.serve(speaker.folder, *EXACT, *options, CARAVAN_CLUSTER_KEY=cluster.key) as client:
            whole = context()
            worker.worker.kill()
            assert ask(client) == speaker.answer
            prompt = long_prompt(context() + 1)
            assert len(prompt) < whole
            assert client.call(PATH, completion(1, prompt)).status == 400
            worker.start_worker()
            assert client.call(PATH, completion(1, prompt)).status == 200
