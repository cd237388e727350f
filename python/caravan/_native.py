"""The library's models and streams, made safe against other threads, Ctrl-C, the collector, fork and exit.

A pointer is freed when Python drops its last reference, and a call holds one while it runs. So closing only cancels
the work and drops a reference: it takes no lock, and cannot free what another thread is using.
"""

from __future__ import annotations

import array
import atexit
import ctypes
import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any, Generic, NamedTuple, TypeVar

from ._encoding import json_object, utf8, without_nul
from ._errors import ClosedError, InputError, RunError
from ._library import ADD_BOS, SPECIAL, CPiece, exception_from, library

T = TypeVar("T")

# Python runs signal handlers only between calls, so no wait of the main thread is longer than this.
_WAIT_SECONDS = 0.05
# Cancelling wakes a reader, and hundreds may be waiting for their turn.
_THREAD_WAIT_SECONDS = 5.0
_EXIT_SECONDS = 30.0
_STOPPED = "the reply was stopped: its stream or its model was closed"

# One entry for each model that the library holds or is loading.
_held: set[object] = set()
_is_exiting = threading.Event()


class _Members(Generic[T]):
    """A weak set that can be listed while other threads add to it."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[T]] = set()

    def add(self, member: T) -> None:
        self._references.add(weakref.ref(member, self._references.discard))

    def __iter__(self) -> Iterator[T]:
        return (member for reference in self._references.copy() if (member := reference()) is not None)


class _Owner:
    """Owns what the library writes to `address`, from that instant."""

    def __init__(self, free: Callable[[c_void_p], None], keeps: object = None) -> None:
        self.address = self._as_parameter_ = c_void_p()
        self._free = free
        self._keeps = keeps

    def __del__(self) -> None:
        self._free(self.address)


class _Hold:
    """Makes the interpreter's exit wait, since the library's threads must not outlive its globals."""

    def __init__(self) -> None:
        self._entry, self._discard = object(), _held.discard
        _held.add(self._entry)

    def __del__(self) -> None:
        self._discard(self._entry)


class Switch:
    """Stops a load or an embedding, from any thread.

    Its caravan_go_on is C's atoi, reading "1" or "0". A callback in Python would need the GIL, and swallow Ctrl-C.
    """

    def __init__(self) -> None:
        self._digit = ctypes.create_string_buffer(b"1")
        self.arguments = (ctypes.cast(library().atoi, c_void_p), self._digit)

    def close(self) -> None:
        self._digit[0] = b"0"


def _interruptibly(work: Callable[[], T], switch: Switch) -> T:
    """Keeps the main thread, which alone hears signals, out of the library while `work` runs."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    results: list[T] = []
    errors: list[BaseException] = []
    running = threading.Lock()
    running.acquire()

    def run(results: list[T]) -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        finally:
            running.release()

    try:
        try:
            threading.Thread(target=run, args=(results,), name="caravan", daemon=True).start()
        except RuntimeError:  # no thread can start while the interpreter exits
            return work()
        while not running.acquire(timeout=_WAIT_SECONDS):
            pass
        if errors:
            raise errors.pop()
        return results.pop()
    finally:
        switch.close()
        del results  # or a traceback would keep a model that came too late


def _check(error: Any) -> None:
    if error:
        raise exception_from(error)


class RawPiece(NamedTuple):
    """A copy of a caravan_piece."""

    text: str
    reasoning: str
    token: int
    choice: int
    finish_reason: str | None
    is_last: bool
    json: bytes | None
    warning: str | None


class Request:
    """A reply that is being written. Iterating gives its pieces; an exception meanwhile stops the work."""

    def __init__(self, stream: _Owner) -> None:
        self._stream: _Owner | None = stream
        self._is_complete = self._is_closed = False
        self._process = os.getpid()
        self._reading = threading.RLock()
        self._next = library().caravan_next
        self._piece = ctypes.POINTER(CPiece)()
        self._place = byref(self._piece)

    def __iter__(self) -> Request:
        return self

    def __next__(self) -> RawPiece:
        if self._is_complete:
            raise StopIteration
        if os.getpid() != self._process:  # the lock may be held for good
            raise RunError("the stream was opened before this process was forked; load the model here")
        try:
            while not self._is_complete:
                with self._reading:
                    if piece := self._poll():
                        return piece
        except BaseException:
            self._stop()
            raise
        raise StopIteration

    def _poll(self) -> RawPiece | None:
        stream = self._stream
        try:
            if stream is None:
                if self._is_complete:
                    return None
                raise ClosedError(_STOPPED)
            seconds = _WAIT_SECONDS if threading.get_ident() == threading.main_thread().ident else _THREAD_WAIT_SECONDS
            if error := self._next(stream, seconds, self._place):
                if isinstance(failure := exception_from(error), ClosedError):
                    self._stream = None
                    return None
                raise failure
            if not self._piece:
                return None
            given = self._piece[0]
            reason, warning = given.finish_reason, given.warning
            piece = RawPiece(
                given.text[: given.text_size].decode(errors="replace"),
                given.reasoning[: given.reasoning_size].decode(errors="replace"),
                given.token,
                given.choice,
                reason and reason.decode(),
                given.is_last != 0,
                given.json,
                warning and warning.decode(errors="replace"),
            )
            if piece.is_last:
                self._is_complete, self._stream = True, None
            return piece
        finally:
            del stream  # or a traceback would keep it

    def close(self) -> None:
        """Stops the work. Safe from any thread; a reader then gets ClosedError."""
        self._is_closed = True
        self._stop()

    def _stop(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            library().caravan_cancel(stream)

    def check_not_closed(self) -> None:
        """For a reader that holds pieces in a queue. A failure is not a closing."""
        if self._is_closed:
            raise ClosedError(_STOPPED)


class Handle:
    """A loaded model. Any number of threads may use it."""

    def __init__(self, name: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
        if _is_exiting.is_set() and threading.current_thread() is not threading.main_thread():
            raise ClosedError("the interpreter is exiting, so no model can be loaded")
        path, given = without_nul(os.fsencode(name), "the model's name"), json_object(options)
        switch = Switch()
        _open.add(switch)

        def load() -> _Owner:
            model = _Owner(library().caravan_close, keeps=_Hold())
            try:
                _check(library().caravan_load(path, given, *switch.arguments, byref(model.address)))
                return model
            finally:
                del model

        self._work: _Members[Request | Switch] = _Members()
        self._model: _Owner | None = _interruptibly(load, switch)
        _open.add(self)

    @property
    def closed(self) -> bool:
        return self._model is None

    def close(self) -> None:
        """Stops all of its work. The memory is released as the last call in another thread returns."""
        model, self._model = self._model, None
        for work in self._work:
            work.close()
        del model

    def _call(self, function: Callable[..., Any], *arguments: object) -> None:
        # The library refuses a null model, so one that is closed at any moment needs no check beforehand.
        if error := function(self._model, *arguments):
            failure = exception_from(error)
            raise ClosedError("the model is closed; load it again") if self.closed else failure

    def describe(self) -> dict[str, Any]:
        text = _Owner(library().caravan_free)
        self._call(library().caravan_describe, byref(text.address))
        description: dict[str, Any] = json.loads(ctypes.string_at(text.address).decode(errors="replace"))
        return description

    def tokenize(self, text: bytes, *, add_bos: bool, special: bool) -> list[int]:
        ids, count = _Owner(library().caravan_free), c_size_t()
        flags = (ADD_BOS if add_bos else 0) | (SPECIAL if special else 0)
        self._call(library().caravan_tokenize, text, len(text), flags, byref(ids.address), byref(count))
        return ctypes.cast(ids.address, ctypes.POINTER(ctypes.c_int32))[: count.value]

    def detokenize(self, ids: Iterable[int], *, special: bool) -> bytes:
        if isinstance(ids, (bytes, bytearray)):
            raise TypeError("ids must be a sequence of integers, not bytes")
        try:
            packed = array.array("i", iter(ids))
        except OverflowError:
            raise InputError("a token id does not fit 32 bits, so the model has no such token") from None
        except TypeError as error:
            raise TypeError(f"ids must be a sequence of integers: {error}") from None
        given = (ctypes.c_int32 * len(packed)).from_buffer(packed)
        text, size = _Owner(library().caravan_free), c_size_t()
        flags = SPECIAL if special else 0
        self._call(library().caravan_detokenize, given, len(given), flags, byref(text.address), byref(size))
        return ctypes.string_at(text.address, size.value)

    def embed(self, texts: Sequence[str], truncate: bool, switch: Switch | None = None) -> list[list[float]]:
        encoded = [utf8(text, f"text {index}") for index, text in enumerate(texts)]
        given = (ctypes.c_char_p * len(encoded))(*encoded)
        sizes = (c_size_t * len(encoded))(*map(len, encoded))
        inputs = (given, sizes, len(encoded), json_object({"truncate": truncate}))
        stop = switch or Switch()
        self._work.add(stop)

        def embed() -> list[list[float]]:
            vectors, size = _Owner(library().caravan_free), c_size_t()
            self._call(library().caravan_embed, *inputs, *stop.arguments, byref(vectors.address), byref(size))
            values, width = ctypes.cast(vectors.address, ctypes.POINTER(ctypes.c_float)), size.value
            return [values[row * width : (row + 1) * width] for row in range(len(given))]

        return _interruptibly(embed, stop)

    def generate(self, body: Mapping[str, Any]) -> Request:
        """`body` is that of /v1/completions."""
        return self._start(library().caravan_generate, None, json_object(body))

    def chat(self, body: Mapping[str, Any]) -> Request:
        """`body` is that of /v1/chat/completions."""
        return self._start(library().caravan_chat, None, 0, json_object(body))

    def _start(self, function: Callable[..., Any], *arguments: object) -> Request:
        stream = _Owner(library().caravan_end, keeps=self._model)
        try:
            self._call(function, *arguments, byref(stream.address))
            request = Request(stream)
        finally:
            del stream
        self._work.add(request)
        _open.add(request)  # it may outlive this handle
        if self.closed:
            request.close()
        return request


_open: _Members[Handle | Request | Switch] = _Members()


@atexit.register
def _close_all() -> None:
    _is_exiting.set()
    deadline = time.monotonic() + _EXIT_SECONDS
    while time.monotonic() < deadline:
        for member in _open:
            member.close()
        if not _held:
            return
        time.sleep(0.005)


os.register_at_fork(after_in_child=_held.clear)
