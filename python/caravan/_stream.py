"""A reply that is read as it is written, with `for` or with `async for`."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING

from ._errors import InputError
from ._native import RawPiece, Request
from ._reply import Gatherer, Piece, Reply
from ._settings import Order

if TYPE_CHECKING:
    import asyncio


class _Relay:
    """Hands a request's pieces to an event loop.

    It has a thread of its own: in a pool, requests that wait for their turn would keep out those that are running.
    """

    def __init__(self, request: Request) -> None:
        import asyncio  # slow to import, and most programs never get here

        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[RawPiece | Exception] = asyncio.Queue()
        threading.Thread(target=self._read, args=(request,), name="caravan", daemon=True).start()

    def _read(self, request: Request) -> None:
        def post(item: RawPiece | Exception) -> None:
            try:
                self._loop.call_soon_threadsafe(self._queue.put_nowait, item)
            except RuntimeError:  # the loop is closed, so nobody waits
                request.close()

        try:
            for raw in request:
                post(raw)
        except Exception as error:
            post(error)

    def check_loop(self) -> None:
        import asyncio

        if asyncio.get_running_loop() is not self._loop:
            raise InputError("the stream was first read in another event loop; read all of it in one")

    async def take(self) -> RawPiece:
        item = await self._queue.get()
        if isinstance(item, Exception):
            self._queue.put_nowait(item)  # for any later call
            raise item
        return item


class Stream:
    """Gives a Piece for each token. The work stops when it is closed or dropped, or a wait for it is interrupted."""

    def __init__(self, request: Request, order: Order) -> None:
        self._request = request
        self._gatherer = Gatherer(order)
        self._relay: _Relay | None = None

    @property
    def reply(self) -> Reply:
        """The whole answer, once the last piece has been read."""
        if self._gatherer.reply is None:
            raise InputError("the stream has no reply until its last piece has been read; iterate to its end first")
        return self._gatherer.reply

    def close(self) -> None:
        """Stops the work. Safe from any thread; reading on then raises ClosedError."""
        self._request.close()

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Piece:
        if self._relay is not None and self._gatherer.reply is None:
            raise InputError("the stream is being read with `async for`; finish it that way")
        try:
            return self._gatherer.take(next(self._request))
        except BaseException:
            self.close()
            raise

    def __aiter__(self) -> Stream:
        return self

    async def __anext__(self) -> Piece:
        if self._gatherer.reply is not None:
            raise StopAsyncIteration
        if self._relay is not None:
            self._relay.check_loop()
        try:
            if self._relay is None:
                self._relay = _Relay(self._request)
                # The relay's thread keeps the request alive.
                weakref.finalize(self, self._request.close)
            raw = await self._relay.take()
            self._request.check_not_closed()  # pieces may have been waiting in the queue
            return self._gatherer.take(raw)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Stream:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
