"""A plain client of `caravan serve`, light enough to share the server's cores."""

import http.client
import json
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from lab import Environment, Process, listening_port

PATIENCE_S = 600

Json = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)

    def documents(self) -> list[Json]:
        """The one of a whole answer, or each of a stream's."""
        return [found for line in self.body.split(b"\n") if (found := document_in(line))]


def document_in(line: bytes) -> Json | None:
    line = line.removeprefix(b"data: ")
    return json.loads(line) if line.startswith(b"{") else None


def encoded(body: Json | bytes) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def on_the_wire(path: str, body: Json | bytes) -> bytes:
    content = encoded(body)
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content


def read_answer(connection: socket.socket) -> Answer:
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return Answer(response.status, response.headers, response.read())


@dataclass(frozen=True)
class Client:
    port: int
    host: str = "127.0.0.1"

    @contextmanager
    def _open(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Iterator[http.client.HTTPResponse]:
        with closing(http.client.HTTPConnection(self.host, self.port, PATIENCE_S)) as connection:
            connection.request(method, path, body, headers)
            with closing(connection.getresponse()) as response:
                yield response

    def call(
        self, path: str, body: Json | bytes | None = None, headers: Mapping[str, str] | None = None, method: str = ""
    ) -> Answer:
        content = None if body is None else encoded(body)
        with self._open(method or ("GET" if body is None else "POST"), path, content, headers or {}) as response:
            return Answer(response.status, response.headers, response.read())

    def stream(self, path: str, body: Json) -> Iterator[Json]:
        with self._open("POST", path, encoded(body | {"stream": True}), {}) as response:
            if response.status != 200:
                raise RuntimeError(f"{path} answered {response.status}: {response.read().decode()}")
            yield from filter(None, map(document_in, response))

    def send(self, data: bytes = b"") -> socket.socket:
        """A connection that has sent `data` and read nothing."""
        connection = socket.create_connection((self.host, self.port), PATIENCE_S)
        connection.sendall(data)
        return connection

    def status(self) -> Any:
        return self.call("/status").json()

    def wait_until(self, holds: Callable[[Json], object]) -> Any:
        """The first /status of which that holds."""
        return until(self.status, holds)


def until(look: Callable[[], Any], holds: Callable[[Any], object] = bool, patience: float = 60) -> Any:
    """Looks again and again, and returns the first sight of which that holds."""
    deadline = time.monotonic() + patience
    while not holds(sight := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {str(sight)[:2000]} after {patience} s")
        time.sleep(0.005)
    return sight


def held_pages(status: Json) -> int:
    return sum(model["pages"]["held"] for model in status["models"])


def is_idle(status: Json) -> bool:
    return bool(status["running"] == status["waiting"] == 0)


@contextmanager
def started(
    program: object, *arguments: object, environment: Environment | None = None
) -> Iterator[tuple[Process, Client]]:
    variables = {"CARAVAN_API_KEY": "", **(environment or {})}
    with Process(program, "serve", *arguments, "--port", 0, environment=variables) as process:
        yield process, Client(listening_port(process))
