"""Who may use the server, how much they may send, and how it starts and stops."""

import json
import signal
import socket
import sys
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import pytest
from cluster_models import ANSWER_TOKENS, spoken_ids
from cluster_nodes import need_namespaces
from lab import Lab, listening_port
from prometheus_client.parser import text_string_to_metric_families
from serve_client import Client, on_the_wire, read_answer, until
from served_models import EXACT, Machine, completion, speaker_in, text_of

WEB = Path(__file__).resolve().parents[2] / "web"
KEY = "sesame-4f9c"
MIB = 1 << 20
RESERVED = 96 * MIB


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return speaker_in(tmp_path_factory.getbasetemp())


@pytest.fixture
def machine(caravan, tmp_path):
    return Machine(caravan, tmp_path)


@pytest.fixture(scope="module")
def default(caravan, tmp_path_factory, speaker):
    with Machine(caravan, tmp_path_factory.mktemp("home")).serve(speaker.folder, *EXACT) as client:
        yield client


def metrics_of(client):
    families = list(text_string_to_metric_families(client.call("/metrics").text))
    assert all(family.documentation and family.type != "unknown" for family in families)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_browsers_get_the_page_and_ollama_clients_their_line(default):
    assert default.call("/health").status == 200
    assert default.call("/").text == "Ollama is running"
    probe = default.call("/", method="HEAD")
    assert (probe.status, probe.body, probe.headers["Content-Length"]) == (200, b"", "17")
    page = default.call("/", headers={"Accept": "text/html,*/*;q=0.8"})
    assert page.body == (WEB / "index.html").read_bytes()
    assert page.headers["Content-Security-Policy"].startswith("default-src 'self';")
    for file in WEB.glob("[!.]*"):
        answer = default.call(f"/web/{file.name}")
        assert answer.body == file.read_bytes()
        assert answer.headers["Content-Type"] != "application/octet-stream"
    assert default.call("/web/../CMakeLists.txt").status == 404
    assert default.call("/health", {}).status == 405


def test_one_connection_takes_plain_chunked_and_announced_bodies(default, speaker):
    body = json.dumps(completion(ANSWER_TOKENS, stream=True)).encode()
    with closing(HTTPConnection("localhost", default.port)) as connection:
        connection.connect()
        first = connection.sock
        for content in (body, iter([body[:9], body[9:]])):
            connection.request("POST", "/v1/completions?beta=true", content)
            assert spoken_ids(connection.getresponse().read().decode()) == speaker.answer
        assert connection.sock is first
        head = on_the_wire("/v1/completions", body).removesuffix(b"\r\n" + body)
        first.sendall(head + b"Expect: 100-continue\r\n\r\n")
        assert first.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        first.sendall(body)
        assert spoken_ids(text_of(read_answer(first))) == speaker.answer


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.:80", "127.0.0.1:1", "[::1]:8080", "0.0.0.0", "a.localhost"])
def test_local_host_names_are_answered(default, host):
    assert default.call("/v1/models", headers={"Host": host}).status == 200


@pytest.mark.parametrize("host", ["evil.example", "127.0.0.1.example", "localhost.example", "192.0.2.1"])
def test_a_foreign_host_is_refused_and_the_flag_named(default, host):
    for path in ("/", "/health", "/v1/models", "/api/tags"):
        answer = default.call(path, headers={"Host": f"{host}:{default.port}"})
        assert answer.status == 403 and f"--allow-host {host}" in answer.text


@pytest.mark.parametrize(
    "origin",
    ["https://evil.example", "null", "http://localhost.example", "http://127.0.0.1.example", "chrome-extension://abc"],
)
def test_a_foreign_page_is_refused_and_the_flag_named(default, origin):
    before = default.status()["totals"]
    for method in ("POST", "OPTIONS"):
        answer = default.call("/v1/completions", completion(1), {"Origin": origin}, method)
        assert answer.status == 403 and f"--allow-origin {origin}" in answer.json()["error"]["message"]
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert default.status()["totals"] == before


@pytest.mark.parametrize("origin", ["http://localhost:5173", "https://[::1]", "app://obsidian.md", "tauri://localhost"])
def test_a_local_page_passes_its_preflight(default, origin):
    wanted = "authorization, x-stainless-os"
    asking = {"Origin": origin, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": wanted}
    preflight = default.call("/v1/completions", headers=asking, method="OPTIONS")
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, wanted)
    assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
    streamed = default.call("/v1/completions", completion(1, stream=True), {"Origin": origin})
    refused = default.call("/v1/completions", b"{", {"Origin": origin})
    assert (streamed.status, refused.status) == (200, 400)
    assert {answer.headers["Access-Control-Allow-Origin"] for answer in (preflight, streamed, refused)} == {origin}


def test_the_flags_allow_what_they_name_and_no_more(machine):
    with machine.serve("--allow-host", "Box.example", "--allow-origin", "https://App.example:443/") as client:

        def status(**headers):
            return client.call("/v1/models", headers=headers).status

        assert status(Host="box.example:9") == status(Origin="https://app.example") == 200
        assert status(Host="box.example:9", Origin="http://box.example:9") == 200
        assert status(Host="box.example:9", Origin="http://box.example:10") == 403
        assert status(Host="a.box.example") == status(Origin="http://app.example") == 403


@pytest.mark.parametrize(("arguments", "env"), [(("--api-key", KEY), {}), ((), {"CARAVAN_API_KEY": KEY + "\n"})])
def test_a_key_guards_all_but_health_and_the_page(machine, arguments, env):
    wrong = [{}, {"x-api-key": KEY[:-1]}, {"x-api-key": KEY + "0"}, {"Authorization": KEY}, {"x-api-key": ""}]
    right = [{"Authorization": f"Bearer {KEY}"}, {"x-api-key": KEY, "Authorization": "Bearer other"}]
    right.append({"Authorization": f"bearer {KEY}", "Host": "host.docker.internal:8080"})
    with machine.serve(*arguments, "--verbose", **env) as client:
        for path in ("/v1/models", "/api/tags", "/status", "/metrics"):
            assert [client.call(f"{path}?key={KEY}", headers=headers).status for headers in wrong] == [401] * 5
            assert [client.call(path, headers=headers).status for headers in right] == [200] * 3
        assert client.call("/v1/messages", {}).json()["error"]["type"] == "authentication_error"
        assert client.call("/status", method="OPTIONS").status == 401
        assert client.call("/status", headers={"Origin": "http://localhost"}, method="OPTIONS").status == 204
        assert client.call("/status", headers={"Origin": "http://evil.example", "x-api-key": KEY}).status == 403
        assert [client.call(path).status for path in ("/", "/web/index.html", "/health")] == [200] * 3
        machine.process.wait_for("GET /health 200")
        assert KEY[:-1] not in machine.process.stderr


def test_any_key_will_do_when_none_is_set(default):
    assert default.call("/v1/models", headers={"Authorization": "Bearer anything"}).status == 200


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("--host", "0.0.0.0"), "--no-api-key"),
        (("--host", "::"), "--api-key"),
        (("--host", "localhost:80"), "--port"),
        (("--allow-origin", "app.example"), "https://app.example.com"),
        (("--allow-host", "http://box"), "--allow-host takes one name"),
        (("--api-key", "clé"), "ASCII"),
    ],
)
def test_unsafe_or_mistaken_options_are_refused_before_the_model_is_looked_at(caravan, machine, arguments, named):
    assert named in caravan("serve", "./absent.gguf", *arguments, "--port", 0, env=machine.env, status=1).stderr


def test_a_port_in_use_is_named_before_the_model_is_looked_at(caravan, machine, default):
    message = caravan("serve", "./absent.gguf", "--port", default.port, env=machine.env, status=1).stderr
    assert f"127.0.0.1:{default.port}" in message and "--port" in message


@pytest.mark.parametrize(("host", "address"), [("localhost", "127.0.0.1"), ("::1", "::1"), ("[::1]", "::1")])
def test_other_spellings_of_loopback_need_no_key(machine, host, address):
    try:
        socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with machine.serve("--host", host) as client:
        assert Client(client.port, address).call("/v1/models").status == 200


def test_another_machine_gets_in_by_key_or_by_flag(caravan, machine):
    need_namespaces()
    script = """if True:
        import http.client, json, sys
        for headers in json.loads(sys.argv[2]):
            connection = http.client.HTTPConnection(sys.argv[1])
            connection.request("GET", "/v1/models", headers=headers)
            print(connection.getresponse().status)"""
    with Lab() as lab:
        server, other = lab.add_host(), lab.add_host()

        def statuses(*arguments):
            process = server.start(caravan.binary, "serve", "--host", "0.0.0.0", *arguments, environment=machine.env)
            address = f"{server.address}:{listening_port(process)}"
            own_page, named = {"Origin": f"http://{address}"}, {"Host": "caravan:8080"}
            cases = [{}, *(headers | {"x-api-key": KEY} for headers in (own_page, named))]
            return other.run(sys.executable, "-S", "-c", script, address, json.dumps(cases)).stdout.split()

        assert statuses("--api-key", KEY) == ["401", "200", "200"]
        assert statuses("--no-api-key", "--port", 0) == ["200", "200", "403"]


def padded(size):
    body = json.dumps(completion(1, padding="")).encode()
    return body[:-2] + b"x" * (size - len(body)) + body[-2:]


def test_the_limits_on_a_request_are_stated_in_its_dialect(default):
    assert default.call("/v1/completions", padded(8 * MIB)).status == 200
    large = default.call("/api/generate", padded(8 * MIB + 1))
    assert large.status == 413 and "8" in large.json()["error"] and "MiB" in large.json()["error"]
    assert default.call("/v1/completions", completion(1, padding=[[]] * 500_000)).status == 413
    deep = default.call("/v1/completions", b"[" * 10_000)
    assert deep.status == 400 and "128 levels" in deep.json()["error"]["message"]
    assert default.call("/health", headers={"Cookie": "x" * 30_000}).status == 200
    assert default.call("/health", headers={"Cookie": "x" * 33_000}).status == 431


def test_bodies_share_a_bounded_memory(machine, speaker):
    wire = on_the_wire("/v1/completions", padded(8 * MIB))
    with machine.serve(speaker.folder, *EXACT) as client, client.send(wire[:-1]) as first:
        until(lambda: metrics_of(client)["caravan_http_request_memory_bytes",] > 63 * MIB)
        second = client.call("/v1/completions", padded(8 * MIB))
        assert (second.status, second.headers["Retry-After"]) == (429, "1")
        assert client.call("/v1/completions", completion(1)).status == 200
        first.sendall(wire[-1:])
        assert read_answer(first).status == 200


def test_the_largest_requests_stay_within_the_memory_set_aside(machine, speaker):
    def chat(*contents):
        return {"model": "speaker", "messages": [{"role": "user", "content": content} for content in contents]}

    size = 8 * MIB - 1000
    bodies = [chat("th" * (size // 2)), chat("1 " * (size // 2)), chat(*["hi"] * 24_000)]
    bodies.append(completion(1, [1] * 190_000))
    with machine.serve(speaker.folder, *EXACT) as client, ExitStack() as idle:
        before = client.status()["resident_bytes"]
        for _ in range(190):
            connection = idle.enter_context(client.send(on_the_wire("/v1/completions", completion(1))))
            assert read_answer(connection).status == 200
        for body in bodies:
            path = "/v1/completions" if "prompt" in body else "/v1/chat/completions"
            answer = until(partial(client.call, path, body), lambda answer: answer.status != 429)
            assert answer.status == 400 and "context" in answer.text
        assert machine.process.peak_resident_bytes() - before < RESERVED


def test_a_connection_past_the_limit_is_told_to_try_again(machine):
    with machine.serve() as client:
        with ExitStack() as crowd:
            connections = [crowd.enter_context(client.send(b"GET /metrics HTTP/1.1\r\n")) for _ in range(256)]
            answer = client.call("/health")
            assert answer.status == 429 and answer.headers["Retry-After"] and "256 connections" in answer.text
            connections[0].sendall(b"Host: localhost\r\n\r\n")
            assert read_answer(connections[0]).headers["Connection"] == "close"
        until(lambda: client.call("/health").status == 200)


def test_the_log_has_one_plain_line_for_each_request_but_polls(machine):
    with machine.serve() as client:
        for path in ("/health", "/status", "/metrics", "/v1/models", "/a%0Ab%1B[2J"):
            client.call(path)
        machine.process.signal(signal.SIGTERM)
        assert machine.process.wait() == 0
        lines = machine.process.stderr.split("listening on")[1].splitlines()[1:]
    assert len(lines) == 2 and all(line.isprintable() for line in lines)
    assert sorted(line.split()[3] for line in lines) == ["200", "404"]
    assert any(line.startswith("127.0.0.1 GET /v1/models 200 ") for line in lines)


def test_metrics_count_what_was_served(machine, speaker, tmp_path):
    name = 'a "quoted\\" näme'
    (tmp_path / name).symlink_to(speaker.folder)
    with machine.serve(tmp_path / name, *EXACT) as client:
        name = client.status()["default_model"]
        with client.send() as connection:
            for body in (completion(5, model=name), completion(7, model=name), b"{"):
                connection.sendall(on_the_wire("/v1/completions", body))
                read_answer(connection)
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            read_answer(connection)
        metrics, status = metrics_of(client), client.status()
    assert metrics["caravan_generated_tokens_total",] == status["totals"]["generated_tokens"] == 12
    assert metrics["caravan_prompt_tokens_total",] == 2 * len(speaker.prompt_ids)
    assert 0 < metrics["caravan_reused_tokens_total",] < len(speaker.prompt_ids)
    assert metrics["caravan_first_token_seconds_count",] == 2
    assert metrics["caravan_http_requests_total", "400"] == 1
    assert metrics["caravan_kv_pages", name, "held"] == 0 < metrics["caravan_kv_pages", name, "cached"]
    assert 0 < status["resident_bytes"] < status["machine"]["planned_bytes"] <= status["machine"]["budget_bytes"]
    assert status["sampling"]["temperature"] == 0.7


def is_listening(client):
    try:
        client.send().close()
    except ConnectionError:
        return False
    return True


def test_sigterm_finishes_running_and_waiting_requests(machine, speaker):
    with machine.serve(speaker.folder, *EXACT, "--parallel", 1) as client, client.send() as idle:
        running = client.send(on_the_wire("/v1/completions", completion(4000, stream=True)))
        client.wait_until(lambda status: status["running"] == 1)
        waiting = client.send(on_the_wire("/v1/completions", completion(ANSWER_TOKENS)))
        client.wait_until(lambda status: status["waiting"] == 1 or status["totals"]["finished_sequences"])
        machine.process.signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        until(lambda: not is_listening(client))
        with running, waiting:
            assert len(spoken_ids(text_of(read_answer(running)))) == 4000
            assert spoken_ids(text_of(read_answer(waiting))) == speaker.answer
        assert machine.process.wait() == 0


def test_ctrl_c_or_a_second_sigterm_does_not_wait(machine, speaker):
    for signals, exit_status in (([signal.SIGINT], 130), ([signal.SIGTERM] * 2, -signal.SIGTERM)):
        with (
            machine.serve(speaker.folder, *EXACT) as client,
            client.send(on_the_wire("/v1/completions", completion(30000))),
        ):
            client.wait_until(lambda status: status["running"] == 1)
            for number in signals:
                machine.process.signal(number)
                until(lambda: not is_listening(client))
            assert machine.process.wait() == exit_status
