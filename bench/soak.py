"""Many clients at once, in every dialect: some leave early, some send nonsense, and the rest must not notice."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPException

from lab import Environment
from serve_client import Answer, Client, Json, encoded, held_pages, is_idle, on_the_wire, read_answer, started

SYSTEMS = ("Be brief.", "You guide travellers across the desert, and answer in few words.", "Réponds vite. 🐪")
OPENINGS = ("Describe", "Say something about", "Write a line on", "What is", "Give one fact about")
TOPICS = ("salt", "a camel", "the moon", "tea", "an oasis", "silk", "sand", "a map", "rain", "the number 12", "東京")
WRITING_PATHS = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/api/chat",
    "/api/generate",
)
EMBEDDING_PATHS = ("/v1/embeddings", "/api/embed")
# The members of an answer that may differ between two runs of one request.
INCIDENTAL = ("id", "created", "_at", "_duration", "timings", "tokens_details", "input_tokens", "prompt_eval_count")
# A stream that waits is kept alive with these events, which shift the numbers of the later ones.
KEEP_ALIVES = ("ping", "response.in_progress")
REPEATS = 4  # of each valid request, on average
RETRY_S = 0.1  # sooner than the server asks, to press it harder


@dataclass(frozen=True)
class Call:
    path: str
    body: Json

    @property
    def wire(self) -> bytes:
        return on_the_wire(self.path, self.body)


def valid_call(draw: random.Random, model: str, tokens: int, path: str = "") -> Call:
    path = path or draw.choice(WRITING_PATHS * 3 + EMBEDDING_PATHS)
    system, question = draw.choice(SYSTEMS), f"{draw.choice(OPENINGS)} {draw.choice(TOPICS)}."
    user = [{"role": "user", "content": question}]
    messages = [{"role": "system", "content": system}, *user]
    sampler = {"temperature": draw.choice((0, 0.8)), "seed": draw.randrange(1000)}
    options = {"options": sampler | {"num_predict": tokens}}
    # Two of the dialects have no seed.
    bodies: dict[str, Json] = {
        "/v1/chat/completions": {"messages": messages, "max_tokens": tokens, **sampler},
        "/v1/completions": {"prompt": question, "max_tokens": tokens, **sampler},
        "/v1/responses": {"instructions": system, "input": question, "max_output_tokens": tokens, "temperature": 0},
        "/v1/messages": {"system": system, "messages": user, "max_tokens": tokens, "temperature": 0},
        "/api/chat": {"messages": messages, **options},
        "/api/generate": {"system": system, "prompt": question, **options},
    }
    body = bodies[path] | {"stream": draw.random() < 0.5} if path in bodies else {"input": [system, question]}
    return Call(path, body | {"model": model})


def malformed(draw: random.Random, model: str, context: int) -> bytes:
    call = valid_call(draw, model, 4, draw.choice(WRITING_PATHS))
    text = encoded(call.body)
    inputs = [name for name in ("messages", "prompt", "input") if name in call.body]
    bodies: list[Json | bytes] = [
        text[: draw.randrange(1, len(text))],
        text.replace(b'"model"', b'"\xff\xfe"'),
        b"[" * 5000,
        b"[1, 2]",
        call.body | {"model": "no-such-model"},
        call.body | dict.fromkeys(inputs, 7.5),
        call.body | {"temperature": "hot", "options": {"temperature": "hot"}},
    ]
    return draw.choice(
        [
            *(on_the_wire(call.path, body) for body in bodies),
            on_the_wire("/v1/completions", {"model": model, "prompt": "1 " * context}),
            on_the_wire("/v1/nowhere", text),
            call.wire.replace(b"Content-Length: ", b"Content-Length: 9999999"),
            call.wire.replace(b"Content-Length: ", b"Content-Length: x"),
            call.wire.replace(b"HTTP/1.1", b"HTTP/9"),
        ]
    )


def essence(value: object) -> object:
    if isinstance(value, dict):
        dropped = (*INCIDENTAL, "sequence_number")
        return {name: essence(member) for name, member in value.items() if not name.endswith(dropped)}
    if isinstance(value, list):
        return [essence(item) for item in value if not (isinstance(item, dict) and item.get("type") in KEEP_ALIVES)]
    return value


@dataclass
class Outcome:
    faults: list[str] = field(default_factory=list)
    kinds: Counter[str] = field(default_factory=Counter)
    statuses: list[int] = field(default_factory=list)  # of every answer that was read
    different_answers: int = 0
    seconds: float = 0
    peak_resident_bytes: int = 0
    status: Json = field(default_factory=dict)  # the server's, afterwards


class Crowd:
    """Each method is one client's visit, and returns what went wrong, or ""."""

    def __init__(self, client: Client, statuses: list[int]) -> None:
        self.client = client
        self.statuses = statuses

    def insist(self, wire: bytes) -> Answer:
        while True:
            with self.client.send(wire) as connection:
                answer = read_answer(connection)
            self.statuses.append(answer.status)
            if answer.status != 429 or "Retry-After" not in answer.headers:
                return answer
            time.sleep(RETRY_S)

    def valid(self, call: Call, alone: object) -> str:
        answer = self.insist(call.wire)
        if answer.status == 200 and essence(answer.documents()) == alone:
            return ""
        return f"{call} got {answer.status} {answer.text}, and alone {alone}"

    def malformed(self, wire: bytes) -> str:
        answer = self.insist(wire)
        return "" if 400 <= answer.status < 500 else f"{wire[:400]!r} got {answer.status} {answer.text}"

    def leaving(self, wire: bytes, seconds: float) -> str:
        with self.client.send(wire):
            time.sleep(seconds)
        return ""


def fault_of(visit: Callable[[], str]) -> str:
    try:
        return visit()
    except (OSError, HTTPException, ValueError) as error:
        return f"{error!r} in {visit}"


def run_alone(client: Client, call: Call) -> object:
    answer = client.call(call.path, call.body)
    documents = answer.documents()
    if answer.status != 200 or not documents or any(document.get("error") for document in documents):
        raise RuntimeError(f"{call} got {answer.status} {answer.text}")
    return essence(documents)


def soak(
    program: object,
    arguments: Sequence[object],
    *,
    requests: int,
    clients: int,
    max_memory: int,
    tokens: int = 12,
    stay_s: float = 3,
    seed: int = 1,
    environment: Environment | None = None,
) -> Outcome:
    """`arguments` are those of `serve`. A reply has up to `tokens`, and a client that leaves stays up to `stay_s`."""
    draw = random.Random(seed)
    start = partial(started, program, *arguments, "--max-memory", max_memory, environment=environment)
    with start() as (_, client):
        loaded = client.status()["models"][0]
        model, context = loaded["name"], loaded["context"]
        paths = [*WRITING_PATHS, *EMBEDDING_PATHS, *[""] * requests][: requests // REPEATS]
        calls = [valid_call(draw, model, draw.randint(tokens // 3, tokens), path) for path in paths]
        solos = [(call, run_alone(client, call)) for call in calls]

    outcome = Outcome(different_answers=len({str(alone) for _, alone in solos}))
    with start() as (process, client):
        crowd = Crowd(client, outcome.statuses)
        visits = [partial(crowd.malformed, malformed(draw, model, context)) for _ in range(requests // 10)]
        for _ in range(requests // 10):
            wire = valid_call(draw, model, 10 * tokens).wire
            visits.append(partial(crowd.leaving, wire[: draw.choice((30, -5, *[None] * 6))], draw.uniform(0, stay_s)))
        visits += [partial(crowd.valid, *solos[index % len(solos)]) for index in range(requests - len(visits))]
        draw.shuffle(visits)
        outcome.kinds.update(visit.func.__name__ for visit in visits)

        began = time.monotonic()
        with ThreadPoolExecutor(clients) as pool:
            outcome.faults += filter(None, pool.map(fault_of, visits))
        outcome.seconds = time.monotonic() - began
        if not process.running:
            raise process.failure("has crashed")

        outcome.status = client.wait_until(is_idle)
        outcome.peak_resident_bytes = process.peak_resident_bytes()
        metrics = client.call("/metrics").text
        process.signal(signal.SIGTERM)
        checks = {
            "pages are still held": held_pages(outcome.status) == 0,
            "resident memory passed the limit": outcome.peak_resident_bytes <= max_memory,
            "the server counted a 5xx": 'code="5' not in metrics,
            "a sequence failed": outcome.status["totals"]["failed_sequences"] == 0,
            "SIGTERM did not end the server cleanly": process.wait() == 0,
        }
        outcome.faults += [fault for fault, passed in checks.items() if not passed]
    return outcome
