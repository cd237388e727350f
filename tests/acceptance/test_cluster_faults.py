"""Workers that die, hang, move or are cut off. These tests mostly wait, so several run at once.

CARAVAN_TEST_REPEATS=20 repeats each fault in mid-answer, and makes the slow worker's step take 30 seconds.
"""

import functools
import itertools
import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster_models import ANSWER_TOKENS, PROMPT, Speaker, spoken_ids
from cluster_nodes import REPEATS, SPLITS, Chat, Cluster, need_namespaces, using

NOTICE_S = 5
AT_ONCE = 14
# An answer then lasts a few seconds.
PACE = 0.08
LOST = r"^lost .*"

SCENARIOS = {}


def scenario(*variants):
    """Registers a function of a cluster of its own, the models, and each variant's arguments. Longest first."""

    def register(function):
        for variant in variants or [()]:
            SCENARIOS["-".join(map(str, (function.__name__, *variant)))] = (function, variant)
        return function

    return register


class Models:
    def __init__(self, speaker, smollm):
        self.speaker, self.smollm = speaker, smollm


@pytest.fixture(scope="module")
def outcomes(request, caravan, smollm, tmp_path_factory):
    """Starts the scenarios that were selected."""
    models = Models(Speaker(tmp_path_factory.mktemp("speaker")), smollm)

    def play(name, folder):
        function, variant = SCENARIOS[name]
        with Cluster(caravan, folder, pace=PACE) as cluster:
            return function(cluster, models, *variant)

    names = [item.callspec.params["name"] for item in request.session.items if item.module is request.module]
    pool = ThreadPoolExecutor(AT_ONCE)
    yield {name: pool.submit(play, name, tmp_path_factory.mktemp("fault")) for name in names}
    pool.shutdown(cancel_futures=True)


def answering(cluster, speaker, options, tokens_sent=3):
    """A root that has sent the first tokens of its answer."""
    root = cluster.root.start(*speaker.question(), *options)
    root.wait_for(r"<\d+>", count=tokens_sent)
    return root


def check_completes(root, speaker):
    assert root.wait() == 0, root.stderr
    assert spoken_ids(root.stdout) == speaker.answer, root.stderr


def check_serves(cluster, speaker, *workers):
    result = cluster.root.json(*speaker.question(), *using("tensor", *workers))
    assert (result["nodes"], result["ids"]) == (len(workers) + 1, speaker.answer)


@scenario()
def a_slow_worker_is_not_dropped(cluster, models):
    speaker, step_s = models.speaker, 30 if REPEATS > 1 else 12
    # It slows down only after it was measured, and so holds half of the layers.
    worker = cluster.add_worker(env={"CARAVAN_EMULATE_HIDDEN_PACE": 0.48 * speaker.weight_bytes / step_s / 1e9})
    result = cluster.root(*speaker.question(1), *using("pipeline", worker), "--stats")
    assert float(re.search(r"token 1: total ([\d.]+) ms", result.stderr)[1]) >= 1000 * step_s, "the step was not slow"
    assert not re.search(LOST, result.stderr, re.MULTILINE)
    assert spoken_ids(result.stdout) == speaker.answer[:1]


@scenario(*zip(SPLITS))
def a_stuck_worker_is_dropped(cluster, models, split):
    stall = cluster.folder / "stall"
    sound, stuck = cluster.add_worker(), cluster.add_worker(env={"CARAVAN_EMULATE_STALL": stall})
    root = answering(cluster, models.speaker, using(split, sound, stuck))
    stall.touch()
    check_completes(root, models.speaker)
    (lost,) = re.findall(LOST, root.stderr, re.MULTILINE)
    assert stuck.endpoint in lost
    assert "stuck" in lost


def block(node, packets):
    chain = f"type filter hook input priority 0; {packets} dport {node.port} drop;"
    node.host.run("nft", f"table ip wall {{ chain in {{ {chain} }}; }}")


@scenario()
def workers_that_cannot_reach_each_other_still_give_an_answer(cluster, models):
    need_namespaces()
    walled, other = cluster.add_worker(), cluster.add_worker()
    block(walled, f"ip saddr {other.address} tcp")
    root = cluster.root.start(*models.speaker.question(), *using("tensor", walled, other))
    check_completes(root, models.speaker)
    assert root.wait_for(LOST)


FAULTS = {
    "kill": (lambda node: node.worker.kill(), lambda node: node.start_worker()),
    "stop": (lambda node: node.worker.signal(signal.SIGSTOP), lambda node: node.worker.signal(signal.SIGCONT)),
    "partition": (lambda node: node.host.partition(), lambda node: node.host.heal()),
}


def await_ready(cluster, worker):
    """A worker that was cut off needs a moment to see that its root has gone."""
    for _ in range(30):
        if cluster.root.devices(worker)[0]["state"] == "ready":
            return
        time.sleep(0.2)
    pytest.fail(f"the worker never came back:\n{worker.worker.stderr}")


@scenario(*itertools.product(FAULTS, SPLITS, range(REPEATS)))
def an_answer_survives(cluster, models, fault, split, repeat):
    if fault == "partition":
        need_namespaces()
    cause, mend = FAULTS[fault]
    workers = [cluster.add_worker() for _ in range(2)]
    victim = workers[(repeat + SPLITS.index(split)) % 2]
    root = answering(cluster, models.speaker, using(split, *workers), tokens_sent=3 + repeat % 20)
    start = time.monotonic()
    cause(victim)
    assert len(spoken_ids(root.stdout)) < ANSWER_TOKENS
    lost = root.wait_for(LOST)[0]
    noticed_s = time.monotonic() - start
    check_completes(root, models.speaker)
    assert victim.endpoint in lost
    assert re.findall(LOST, root.stderr, re.MULTILINE) == [lost]
    assert noticed_s < NOTICE_S
    mend(victim)
    await_ready(cluster, victim)
    return f"noticed after {noticed_s:.2f} s"


@scenario()
def sampled_answers_survive_losing_every_worker(cluster, models):
    workers = [cluster.add_worker() for _ in range(2)]
    question = (*models.speaker.question(), "--temperature", 0.8, "--seed", 5, "--samples", 3, "--quantize", "q8_0")
    root = cluster.root.start(*question, *using("pipeline", *workers), "--stats", "--json")
    for count, worker in enumerate(workers, 1):
        root.wait_for(r"^token \d+:", count=10 * count)
        worker.worker.kill()
        root.wait_for(LOST, count=count)
    assert root.wait() == 0, root.stderr
    assert json.loads(root.stdout)["samples"] == cluster.root.json(*question)["samples"]


@scenario()
def two_workers_go_at_once(cluster, models):
    killed, stopped, left = (cluster.add_worker() for _ in range(3))
    root = answering(cluster, models.speaker, using("tensor", killed, stopped, left))
    stopped.worker.signal(signal.SIGSTOP)
    killed.worker.kill()
    check_completes(root, models.speaker)
    assert "over 2 devices" in re.findall(r"^cluster: .*", root.stderr, re.MULTILINE)[-1]


@scenario()
def a_worker_dies_while_it_receives_its_weights(cluster, models):
    need_namespaces()
    sound, victim = cluster.add_worker(), cluster.add_worker()
    victim.host.limit_rate("8mbit")
    root = cluster.root.start(*models.speaker.question(), *using("pipeline", sound, victim))
    while root.running and not victim.blocks():
        time.sleep(0.01)
    victim.worker.kill()
    assert "loaded" not in victim.worker.stderr
    check_completes(root, models.speaker)
    assert victim.endpoint in root.wait_for(LOST)[0]


@scenario()
def scoring_goes_on_with_chunks_in_flight(cluster, models):
    workers, ids, logits = [cluster.add_worker() for _ in range(2)], cluster.folder / "ids", cluster.folder / "logits"
    ids.write_text(" ".join(map(str, range(400))))
    scoring = ("eval", models.speaker.folder, "--ids", ids, "--quantize", "none", "--logits", logits)
    cluster.root(*scoring)
    alone = logits.read_bytes()
    logits.unlink()
    root = cluster.root.start(*scoring, *using("pipeline", *workers), "--batch", 4)
    root.wait_for("^sent .* of weights", count=2)
    time.sleep(0.5)  # of the three seconds that its pace allows
    workers[1].worker.kill()
    assert root.wait() == 0, root.stderr
    assert workers[1].endpoint in root.wait_for(LOST)[0]
    assert logits.read_bytes() == alone


@scenario()
def a_chat_goes_on_after_ctrl_c_with_chunks_in_flight(cluster, models):
    speaker, workers = models.speaker, [cluster.add_worker() for _ in range(2)]
    chat = Chat(cluster.root, *speaker.chat(), *using("pipeline", *workers), "--batch", 1)
    chat.child.send(PROMPT + "\r")
    time.sleep(0.7)  # of the two seconds that the prompt takes
    chat.child.sendintr()
    assert len(spoken_ids(chat.until_prompt())) < ANSWER_TOKENS
    assert spoken_ids(chat.say(PROMPT)) == speaker.answer


@scenario(*zip(SPLITS))
def a_chat_goes_on_as_a_worker_leaves_and_returns(cluster, models, split):
    """Each turn has the same prompt, so pages that went with the worker would be asked for."""
    speaker, workers = models.speaker, [cluster.add_worker() for _ in range(2)]
    chat = Chat(cluster.root, *speaker.chat(), *using(split, *workers))
    assert spoken_ids(chat.say(PROMPT)) == speaker.answer
    workers[0].worker.kill()
    assert spoken_ids(chat.say(PROMPT)) == speaker.answer
    workers[0].start_worker()
    assert spoken_ids(chat.say(PROMPT)) == speaker.answer
    assert [device["state"] for device in cluster.add_node().devices(*workers)] == ["busy", "busy"]


@scenario()
def a_request_fails_while_the_rest_cannot_hold_the_model(cluster, models):
    cluster.pace = cluster.root.environment["CARAVAN_EMULATE_PACE"] = "10"
    worker = cluster.add_worker()
    options = ("--raw", "--quantize", "none", "--context", 128, "--temperature", 0, "--max-tokens", 3)
    chat = Chat(cluster.root, "run", models.smollm, *options, "--max-memory", "240M", *using("pipeline", worker))
    ask = functools.partial(chat.say, "The capital of France is")
    assert "Paris" in ask()
    worker.worker.kill()
    for _ in range(2):
        refusal = ask()
        assert "Paris" not in refusal
        assert re.search(r"caravan: .*(memory|hold|fit)", refusal), refusal
    worker.start_worker()
    assert "Paris" in ask()


@scenario()
def a_worker_that_wakes_with_a_new_address_is_found_again(cluster, models):
    need_namespaces()
    speaker, laptop = models.speaker, cluster.add_worker()
    chat = Chat(cluster.root, *speaker.chat(), "--threads", 1, "--split", "tensor", "--workers", "auto")
    assert laptop.endpoint in chat.opening
    laptop.worker.signal(signal.SIGSTOP)
    laptop.host.partition()
    assert spoken_ids(chat.say(PROMPT)) == speaker.answer
    laptop.host.change_address()
    laptop.host.heal()
    laptop.worker.signal(signal.SIGCONT)
    await_ready(cluster, laptop)
    shown = chat.say(PROMPT)
    assert spoken_ids(shown) == speaker.answer
    assert laptop.endpoint in shown
    assert cluster.add_node().devices(laptop)[0]["state"] == "busy"


@scenario(("SIGKILL",), ("SIGINT",))
def workers_outlive_their_root_and_serve_the_next_at_once(cluster, models, name):
    workers = [cluster.add_worker() for _ in range(2)]
    root = answering(cluster, models.speaker, using("tensor", *workers))
    root.signal(signal.Signals[name])
    assert root.wait() != 0
    check_serves(cluster, models.speaker, *workers)


@scenario()
def a_paused_root_goes_on_with_its_worker(cluster, models):
    worker = cluster.add_worker()
    root = answering(cluster, models.speaker, (*using("pipeline", worker), "--stats"))
    root.signal(signal.SIGSTOP)
    await_ready(cluster, worker)
    root.signal(signal.SIGCONT)
    check_completes(root, models.speaker)
    assert int(re.findall(r"received (\d+) B", root.stderr)[-1]) > 0, root.stderr


@scenario()
def a_second_root_is_told_whom_the_worker_serves(cluster, models):
    speaker, worker, second = models.speaker, cluster.add_worker(), cluster.add_node()
    name = cluster.root.json("cluster", "status", "--workers", worker.endpoint)["devices"][0]["name"]
    chat = Chat(cluster.root, *speaker.chat(), *using("tensor", worker))
    (device,) = second.devices(worker)
    assert device["state"] == "busy"
    assert name in device["reason"]
    refusal = second(*speaker.question(), *using("tensor", worker), status=1).stderr
    assert "busy" in refusal
    assert name in refusal
    alone = second(*speaker.question(), *using("auto", worker))
    assert "busy" in alone.stderr
    assert spoken_ids(alone.stdout) == speaker.answer
    time.sleep(NOTICE_S)  # a chat that idles keeps its workers
    shown = chat.say(PROMPT)
    assert spoken_ids(shown) == speaker.answer
    assert "lost " not in shown


@scenario()
def status_says_that_beacons_are_blocked(cluster, models):
    need_namespaces()
    worker = cluster.add_worker()
    seen = cluster.root.json("cluster", "status")
    assert [(device["address"], device["state"]) for device in seen["devices"][1:]] == [(worker.endpoint, "ready")]
    assert not any("beacons" in note for note in seen["notes"])
    block(worker, "udp")
    notes = cluster.root.json("cluster", "status")["notes"]
    assert any("beacons" in note and f"--workers {worker.endpoint}" in note for note in notes), notes
    check_serves(cluster, models.speaker, worker)


@scenario()
def status_says_that_the_port_is_blocked(cluster, _):
    need_namespaces()
    worker = cluster.add_worker()
    block(worker, "tcp")
    _, device = cluster.root.json("cluster", "status")["devices"]
    assert (device["address"], device["state"]) == (worker.endpoint, "unreachable")
    assert "port" in device["reason"]
    assert device["reason"] in cluster.root("cluster", "status").stdout


@pytest.mark.parametrize("name", SCENARIOS)
def test_fault(outcomes, name):
    if figure := outcomes[name].result():
        print(name, figure)
