"""The package's model class."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

from ._encoding import utf8
from ._errors import InputError
from ._library import library
from ._native import Handle, Request, Switch
from ._reply import Reply
from ._settings import ChatSettings, GenerateSettings, Messages, Order, Prompt, chat_order, generate_order
from ._stream import Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Start = Callable[[Mapping[str, Any]], Request]


def set_verbosity(level: Literal[0, 1, 2]) -> None:
    """What the process writes to standard error: 0 nothing, 1 (the default) the device, plan and downloads, 2 more."""
    if level not in (0, 1, 2):
        raise InputError(f"the verbosity must be 0, 1 or 2, not {level!r}")
    library().caravan_set_verbosity(int(level))


def _answer(start: _Start, order: Order, streams: bool) -> Reply | Stream:
    stream = Stream(start(order.body), order)
    if streams:
        return stream
    with stream:
        for _ in stream:
            pass
    return stream.reply


async def _answer_async(start: _Start, order: Order, streams: bool) -> Reply | Stream:
    import asyncio

    # Starting renders the prompt, tokenizes it and compiles any grammar.
    stream = Stream(await asyncio.to_thread(start, order.body), order)
    if streams:
        return stream
    with stream:
        async for _ in stream:
            pass
    return stream.reply


class Model:
    """A loaded model. Any number of threads and tasks may use it, and their requests run together.

    `name` is anything that `caravan run` takes, and is downloaded if need be. The options are that command's, and
    None stands for its default.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        quantize: str | None = None,
        device: str | None = None,
        gpu_layers: int | None = None,
        threads: int | None = None,
        context: int | None = None,
        max_context: int | None = None,
        max_memory: int | str | None = None,
        from_disk: bool | None = None,
        kv: Literal["f16", "q8_0"] | None = None,
        batch: int | None = None,
        parallel: int | None = None,
        chat_template: str | os.PathLike[str] | None = None,
        speculate: Literal["auto", "off"] | None = None,
        draft: str | os.PathLike[str] | None = None,
        workers: str | Sequence[str] | None = None,
        split: Literal["auto", "tensor", "pipeline"] | None = None,
        wire: Literal["q8_0", "f32"] | None = None,
    ) -> None:
        options = {
            "quantize": quantize,
            "device": device,
            "gpu_layers": gpu_layers,
            "threads": threads,
            "context": context,
            "max_context": max_context,
            "max_memory": max_memory,
            "from_disk": from_disk,
            "kv": kv,
            "batch": batch,
            "parallel": parallel,
            "chat_template": chat_template,
            "speculate": speculate,
            "draft": draft,
            "workers": workers,
            "split": split,
            "wire": wire,
        }
        self._name = os.fsdecode(name)
        self._handle = Handle(name, options)

    def __repr__(self) -> str:
        return f"<caravan.Model {self._name!r}{', closed' if self._handle.closed else ''}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be copied or pickled; share it between threads, or load one in each process")

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops its work and releases its memory. Safe from any thread, and more than once."""
        self._handle.close()

    def describe(self) -> dict[str, Any]:
        """The device, the context, the special tokens and so on."""
        return self._handle.describe()

    @overload
    def generate(
        self, prompt: Prompt, *, stream: Literal[False] = False, **settings: Unpack[GenerateSettings]
    ) -> Reply: ...
    @overload
    def generate(self, prompt: Prompt, *, stream: Literal[True], **settings: Unpack[GenerateSettings]) -> Stream: ...
    @overload
    def generate(self, prompt: Prompt, *, stream: bool, **settings: Unpack[GenerateSettings]) -> Reply | Stream: ...
    def generate(self, prompt: Prompt, *, stream: bool = False, **settings: Unpack[GenerateSettings]) -> Reply | Stream:
        """Continues a text, or token ids, with no chat template. Special tokens in the text are parsed."""
        return _answer(self._handle.generate, generate_order(prompt, settings), stream)

    @overload
    def chat(
        self, messages: Messages, *, stream: Literal[False] = False, **settings: Unpack[ChatSettings]
    ) -> Reply: ...
    @overload
    def chat(self, messages: Messages, *, stream: Literal[True], **settings: Unpack[ChatSettings]) -> Stream: ...
    @overload
    def chat(self, messages: Messages, *, stream: bool, **settings: Unpack[ChatSettings]) -> Reply | Stream: ...
    def chat(self, messages: Messages, *, stream: bool = False, **settings: Unpack[ChatSettings]) -> Reply | Stream:
        """Answers one message of the user's, or a conversation in OpenAI's form."""
        return _answer(self._handle.chat, chat_order(messages, settings), stream)

    @overload
    async def agenerate(
        self, prompt: Prompt, *, stream: Literal[False] = False, **settings: Unpack[GenerateSettings]
    ) -> Reply: ...
    @overload
    async def agenerate(
        self, prompt: Prompt, *, stream: Literal[True], **settings: Unpack[GenerateSettings]
    ) -> Stream: ...
    @overload
    async def agenerate(
        self, prompt: Prompt, *, stream: bool, **settings: Unpack[GenerateSettings]
    ) -> Reply | Stream: ...
    async def agenerate(
        self, prompt: Prompt, *, stream: bool = False, **settings: Unpack[GenerateSettings]
    ) -> Reply | Stream:
        """`generate` for asyncio. Cancelling the task stops the work."""
        return await _answer_async(self._handle.generate, generate_order(prompt, settings), stream)

    @overload
    async def achat(
        self, messages: Messages, *, stream: Literal[False] = False, **settings: Unpack[ChatSettings]
    ) -> Reply: ...
    @overload
    async def achat(self, messages: Messages, *, stream: Literal[True], **settings: Unpack[ChatSettings]) -> Stream: ...
    @overload
    async def achat(self, messages: Messages, *, stream: bool, **settings: Unpack[ChatSettings]) -> Reply | Stream: ...
    async def achat(
        self, messages: Messages, *, stream: bool = False, **settings: Unpack[ChatSettings]
    ) -> Reply | Stream:
        """`chat` for asyncio. Cancelling the task stops the work."""
        return await _answer_async(self._handle.chat, chat_order(messages, settings), stream)

    @overload
    def embed(self, texts: str, *, truncate: bool = False) -> list[float]: ...  # type: ignore[overload-overlap]
    @overload
    def embed(self, texts: Iterable[str], *, truncate: bool = False) -> list[list[float]]: ...
    def embed(self, texts: str | Iterable[str], *, truncate: bool = False) -> list[float] | list[list[float]]:
        """A vector of length 1 for a text, or a list of them for several. `truncate` cuts a text to the context."""
        return self._embed(texts, truncate, Switch())

    @overload
    async def aembed(self, texts: str, *, truncate: bool = False) -> list[float]: ...  # type: ignore[overload-overlap]
    @overload
    async def aembed(self, texts: Iterable[str], *, truncate: bool = False) -> list[list[float]]: ...
    async def aembed(self, texts: str | Iterable[str], *, truncate: bool = False) -> list[float] | list[list[float]]:
        """`embed` for asyncio. Cancelling the task stops the work."""
        import asyncio

        switch = Switch()
        try:
            return await asyncio.to_thread(self._embed, texts, truncate, switch)
        finally:
            switch.close()

    def _embed(self, texts: str | Iterable[str], truncate: bool, switch: Switch) -> list[float] | list[list[float]]:
        vectors = self._handle.embed([texts] if isinstance(texts, str) else list(texts), truncate, switch)
        return vectors[0] if isinstance(texts, str) else vectors

    def tokenize(self, text: str, *, add_bos: bool = False, special: bool = True) -> list[int]:
        """With `special`, text such as <|im_end|> stands for its control token."""
        return self._handle.tokenize(utf8(text, "text"), add_bos=add_bos, special=special)

    def detokenize(self, ids: Iterable[int], *, special: bool = True) -> str:
        """Without `special`, control tokens are left out. Part of a character becomes U+FFFD."""
        return self._handle.detokenize(ids, special=special).decode(errors="replace").removeprefix(self._added_space)

    @functools.cached_property
    def _added_space(self) -> str:
        """SentencePiece puts one before a text."""
        ids = self._handle.tokenize(b"a", add_bos=False, special=False)
        return " " if self._handle.detokenize(ids, special=False).startswith(b" ") else ""
