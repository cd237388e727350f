"""Keys, finding workers, what workers store, and what strangers and eavesdroppers get."""

import contextlib
import random
import resource
import signal
import socket
import stat
import struct

import pytest
from cluster_models import PROMPT, Speaker
from cluster_nodes import SPLITS, Cluster, need_namespaces, new_key, using
from lab import INTERFACE

LOOPBACK = ("--host", "127.0.0.1", "--no-discovery", "--port", 0)


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return Speaker(tmp_path_factory.mktemp("speaker"))


@pytest.fixture
def cluster(caravan, tmp_path):
    with Cluster(caravan, tmp_path) as cluster:
        yield cluster


@pytest.fixture
def steady(caravan, tmp_path):
    with Cluster(caravan, tmp_path, pace=0.3) as cluster:
        yield cluster


@pytest.fixture
def loopback(caravan, tmp_path):
    """A cluster whose ports the test itself can reach."""
    with Cluster(caravan, tmp_path, loopback=True) as cluster:
        yield cluster


def without_key(node):
    del node.environment["CARAVAN_CLUSTER_KEY"]
    return node


def ask(cluster, speaker, worker, split="tensor"):
    """Checks the answer, and returns what the root said."""
    result = cluster.root(*speaker.question(), *using(split, worker))
    assert result.stdout.strip() == "".join(f"<{id}>" for id in speaker.answer)
    assert "lost " not in result.stderr
    return result.stderr


def test_init_keeps_its_key_private_and_replaces_it_only_when_forced(loopback):
    node = without_key(loopback.root)
    key = node.json("cluster", "init")["key"]
    (stored,) = (path for path in node.home.rglob("*") if path.is_file())
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert key in node("cluster", "init").stdout
    assert node.json("cluster", "init", "--force")["key"] not in (key, loopback.key)
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600


def test_join_refuses_a_mistyped_key_and_keeps_another_unless_forced(caravan, loopback, tmp_path):
    node, key, other = without_key(loopback.root), loopback.key, new_key(caravan, tmp_path / "other")
    middle = len(key) // 2
    slip = next(letter for letter in key[middle:] if letter.isalnum() and letter.lower() != key[middle].lower())
    for typed in (key[:-3], key[:middle] + slip + key[middle + 1 :], "hello"):
        attempt = node.start("cluster", "join", typed)
        assert attempt.wait() in (1, 2)
        assert "key" in attempt.stderr
    node("cluster", "join", key)
    node("cluster", "join", key)
    assert "--force" in node("cluster", "join", other, status=1).stderr
    assert node.json("cluster", "init")["key"] == key
    node("cluster", "join", other, "--force")
    assert node.json("cluster", "init")["key"] == other


def test_nothing_starts_without_a_key(loopback, speaker):
    worker, node = loopback.add_worker(), without_key(loopback.add_node())
    assert "cluster join" in node("worker", *LOOPBACK, status=1).stderr
    assert "cluster init" in node(*speaker.question(), *using("tensor", worker), status=1).stderr


def test_the_set_up_from_the_manual(cluster, speaker):
    need_namespaces()
    key = without_key(cluster.root).json("cluster", "init")["key"]
    members = [without_key(cluster.add_node()) for _ in range(2)]
    for member in members:
        member("cluster", "join", key)
        member.start_worker("--max-memory", "300MiB")
    neighbour = cluster.add_worker()
    hidden = cluster.add_worker("--no-discovery", env={"CARAVAN_CLUSTER_KEY": key})

    _, *devices = cluster.root.json("cluster", "status")["devices"]
    ready = [device for device in devices if device["state"] == "ready"]
    assert sorted(device["address"] for device in ready) == sorted(member.endpoint for member in members)
    for device in ready:
        assert device["memory_budget_bytes"] == 300 << 20
        assert min(device["bytes_per_second"], device["latency_s"], device["link_bytes_per_second"]) > 0

    result = cluster.root.json(*speaker.question(), "--threads", 1, "--workers", "auto", "--split", "pipeline")
    assert (result["nodes"], result["ids"]) == (3, speaker.answer)
    assert [bool(node.blocks()) for node in (*members, neighbour, hidden)] == [True, True, False, False]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("run m --workers 127.0.0.1:99999", "--workers"),
        ("run m --workers 127.0.0.1:x", "--workers"),
        ("run m --workers ,", "--workers"),
        ("run m --workers 127.0.0.1:1 --split rows", "--split"),
        ("run m --workers 127.0.0.1:1 --wire q4_0", "--wire"),
        ("worker --host 127.0.0.1 --no-discovery --port 70000", "--port"),
        ("worker --host 127.0.0.1 --no-discovery --max-disk lots", "--max-disk"),
        ("cluster join", "KEY"),
        ("cluster", "init"),
    ],
)
def test_wrong_usage(caravan, words, named):
    assert named in caravan(*words.split(), stdin="Hello", status=2).stderr


def test_a_port_that_is_taken_is_named(loopback):
    port = loopback.add_worker().port
    assert str(port) in loopback.add_node()("worker", *LOOPBACK, "--port", port, status=1).stderr


def test_a_missing_worker_fails_a_named_split_but_not_auto(cluster, speaker):
    gone = cluster.add_worker()
    gone.worker.kill()
    assert gone.endpoint in cluster.root(*speaker.question(), *using("pipeline", gone), status=1).stderr
    assert gone.endpoint in ask(cluster, speaker, gone, "auto")


@pytest.mark.parametrize("split", SPLITS)
def test_a_worker_gets_only_its_slice_and_only_once(steady, speaker, split):
    need_namespaces()
    worker = steady.add_worker()

    def sent():
        before = worker.host.traffic()
        ask(steady, speaker, worker, split)
        return (worker.host.traffic() - before).received

    first = sent()
    stored = sum(block.stat().st_size for block in worker.blocks())
    assert speaker.weight_bytes / 10 < stored < 0.9 * speaker.weight_bytes
    worker.worker.kill()
    worker.start_worker()
    assert first - sent() > 0.9 * stored


def test_no_node_holds_the_whole_model(cluster, smollm):
    limit = 150 << 20
    assert (smollm / "model.safetensors").stat().st_size > 1.5 * limit
    workers = [cluster.add_worker("--max-memory", limit) for _ in range(2)]
    options = ("--quantize", "none", "--prefill", 16, "--decode", 2, "--repeat", 1, "--max-memory", limit)
    result = cluster.root.json("bench", smollm, *options, *using("auto", *workers))
    assert result["nodes"] == 3
    assert max(result["peak_rss_bytes"], *(worker.worker.peak_resident_bytes() for worker in workers)) <= limit


def test_damaged_blocks_are_sent_again(steady, speaker):
    worker = steady.add_worker()
    ask(steady, speaker, worker)
    whole = {block: block.read_bytes() for block in worker.blocks()}
    flipped, cut, removed = sorted(whole, key=lambda block: len(whole[block]))[-3:]
    flipped.write_bytes(whole[flipped][:-1] + bytes([whole[flipped][-1] ^ 1]))
    cut.write_bytes(whole[cut][:100])
    removed.unlink()
    ask(steady, speaker, worker)
    assert [block for block, data in whole.items() if block.read_bytes() != data] == []


def test_a_full_disk_costs_only_the_stored_copy(steady, speaker):
    worker = steady.add_worker()
    # The limit is on its log too.
    resource.prlimit(worker.worker.popen.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    assert "without storing" in ask(steady, speaker, worker)
    assert all(block.stat().st_size < 4096 for block in worker.blocks()), "a block was left half written"
    assert worker.worker.running


def test_stored_blocks_stay_under_their_cap(steady, speaker):
    cap = speaker.weight_bytes // 10
    worker = steady.add_worker("--max-disk", cap)
    for split in SPLITS:
        assert "without storing" in ask(steady, speaker, worker, split)
        assert sum(block.stat().st_size for block in worker.blocks()) <= cap


def test_a_wrong_key_gets_nothing_in_either_direction(caravan, cluster, speaker, tmp_path):
    worker, stranger = cluster.add_worker(), cluster.add_node()
    stranger.environment["CARAVAN_CLUSTER_KEY"] = new_key(caravan, tmp_path / "other")
    (device,) = stranger.devices(worker)
    assert device["state"] == "unreachable"
    assert "key" in device["reason"]
    assert not {"device", "memory_budget_bytes"} & set(device)
    assert "key" in stranger(*speaker.question(), *using("tensor", worker), status=1).stderr
    assert worker.blocks() == []
    ask(cluster, speaker, worker)


def greeting(mechanism):
    """How a ZeroMQ client opens."""
    return b"\xff" + bytes(8) + b"\x7f\x03\x01" + mechanism.ljust(20, b"\0") + bytes(32)


def test_junk_and_clients_with_no_key_get_nothing_and_harm_nothing(loopback, speaker):
    worker, noise = loopback.add_worker(), random.Random(1).randbytes(100_000)
    for junk in (
        noise,
        b"GET / HTTP/1.1\r\n\r\n",
        greeting(b"NULL") + b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER" + b"\x00\x05hello",
        greeting(b"CURVE") + b"\x04\xc8\x05HELLO\x01\x00" + noise[:192],
        greeting(b"CURVE") + b"\x06" + struct.pack(">Q", 1 << 40) + noise,
    ):
        reply = b""
        with socket.create_connection((worker.address, worker.port), 60) as line, contextlib.suppress(ConnectionError):
            line.sendall(junk)
            line.settimeout(0.3)
            with contextlib.suppress(TimeoutError):
                while piece := line.recv(4096):
                    reply += piece
        assert len(reply) <= len(greeting(b"CURVE"))
    with socket.create_connection((worker.address, worker.port), 60):  # which says nothing, and stays
        ask(loopback, speaker, worker)


def test_a_capture_shows_no_prompt_ids_weights_or_key(steady, speaker, tmp_path):
    need_namespaces()
    worker, file = steady.add_worker(), tmp_path / "capture"
    options = ("-i", INTERFACE, "-Z", "root", "-B", 65536, "--immediate-mode", "-U", "-w", file)
    tcpdump = worker.host.start("tcpdump", *options)
    tcpdump.wait_for("listening on")
    steady.root(*speaker.question(), "--threads", 1, "--split", "tensor", "--workers", "auto")
    tcpdump.signal(signal.SIGINT)
    tcpdump.wait()
    capture = file.read_bytes()

    blocks = [block.read_bytes() for block in worker.blocks()]
    assert len(capture) > sum(map(len, blocks)) > speaker.weight_bytes / 10
    model_file = (speaker.folder / "model.safetensors").read_bytes()
    weights = [data[len(data) // 2 :][:32] for data in blocks]
    weights = [piece for piece in weights if len(set(piece)) > 8 and piece in model_file]
    assert len(weights) > 10
    ids = [struct.pack(f"<4{kind}", *speaker.prompt_ids[at : at + 4]) for kind in "hiq" for at in (0, 20)]
    secrets = [PROMPT[:12].encode(), steady.key.encode(), b"blk.0.attn", *ids, *weights]
    assert [secret for secret in secrets if secret in capture] == []
