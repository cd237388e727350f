"""What a model gives back, and how it is put together from the library's pieces."""

from __future__ import annotations

import functools
import itertools
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ._errors import InputError
from ._native import RawPiece
from ._settings import Order, Schema


@dataclass(frozen=True)
class Token:
    """How sure the model was of one token. `logprob` is natural; `entropy` and `varentropy` are in bits."""

    id: int
    text: str
    logprob: float
    entropy: float
    varentropy: float
    regime: str | None
    alternatives: dict[str, float]


@dataclass(frozen=True)
class Piece:
    """What one token adds to a reply. Either text may be empty. `token` is there if log-probabilities are."""

    text: str
    reasoning: str
    token: Token | None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class ToolCall:
    """`arguments` is the text of a JSON object, unless the reply was cut off inside it."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Reply:
    """A whole answer. `finish_reason` is "stop", "length" or "tool_calls"."""

    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: str
    ids: list[int] = field(repr=False)
    tokens: list[Token] = field(repr=False)
    seed: int = field(repr=False)
    prompt_tokens: int = field(repr=False)
    cached_tokens: int = field(repr=False, compare=False)
    prefill_tps: float = field(repr=False, compare=False)
    decode_tps: float = field(repr=False, compare=False)
    _schema: Schema | None = field(repr=False, compare=False)
    _opening: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's whole turn, to append to a conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self._opening + self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.tool_calls
            ]
        return message

    @functools.cached_property
    def parsed(self) -> Any:
        """The value that the text holds: an instance of the schema, if that is a class."""
        if self._schema is None:
            raise InputError("the reply was not asked to be JSON; pass schema=, or read its text")
        if self.tool_calls:
            raise InputError("the reply calls a tool in place of an answer; read its tool_calls")
        text = self._opening + self.text
        is_long = self.finish_reason == "length"
        cause = "max_tokens or the context; raise that" if is_long else "a stop string; leave that out"
        cut_off = InputError(f"the reply is not whole JSON: it was cut off by {cause}")
        # The start of a number is a number too.
        if is_long and text[-1:].isdigit():
            raise cut_off
        try:
            value = json.loads(text)
        except ValueError:
            raise cut_off from None
        return value if isinstance(self._schema, Mapping) else self._schema.model_validate_json(text)


def _label(entry: Mapping[str, Any]) -> str:
    """Spells out part of a character, as text completions do."""
    spelling = bytes(entry["bytes"])
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


def _token_of_chat(id: int, scores: Mapping[str, Any]) -> Token:
    (entry,) = scores["content"]
    alternatives: dict[str, float] = {}
    for other in entry["top_logprobs"]:
        alternatives.setdefault(_label(other), other["logprob"])
    signals = entry["entropy"], entry["varentropy"], entry.get("regime")
    return Token(id, _label(entry), entry["logprob"], *signals, alternatives)


def _token_of_completion(id: int, scores: Mapping[str, Any], most: int) -> Token:
    entry = {name: values[0] for name, values in scores.items()}
    # The token itself is added behind them, if it is not among them.
    alternatives = dict(itertools.islice(entry["top_logprobs"].items(), most))
    signals = entry["entropy"], entry["varentropy"], entry.get("regime")
    return Token(id, entry["tokens"], entry["token_logprobs"], *signals, alternatives)


class Gatherer:
    """Takes a reply's pieces in order. `reply` is set by the last."""

    def __init__(self, order: Order) -> None:
        self.reply: Reply | None = None
        self._order = order
        self._reads_chunks = order.alternatives is not None or order.body.get("tools") is not None
        self._pieces: list[Piece] = []
        self._ids: list[int] = []
        self._calls: list[tuple[str, str, list[str]]] = []

    def take(self, raw: RawPiece) -> Piece:
        if raw.warning:
            warnings.warn(raw.warning, stacklevel=3)
        chunks: list[Any] = json.loads(raw.json or b"[]") if self._reads_chunks or raw.is_last else []
        token = None
        for chunk in chunks:
            for choice in chunk["choices"]:
                token = self._read_token(raw.token, choice.get("logprobs") or {}) or token
                self._read_calls(choice.get("delta") or {})
        piece = Piece(raw.text, raw.reasoning, token)
        self._pieces.append(piece)
        if raw.token >= 0:
            self._ids.append(raw.token)
        if raw.is_last:
            self.reply = self._whole(raw.finish_reason or "stop", chunks[-1]["usage"], chunks[-1]["timings"])
        return piece

    def _read_token(self, id: int, scores: Mapping[str, Any]) -> Token | None:
        if scores.get("content"):
            return _token_of_chat(id, scores)
        if scores.get("tokens"):
            return _token_of_completion(id, scores, self._order.alternatives or 0)
        return None

    def _read_calls(self, delta: Mapping[str, Any]) -> None:
        for call in delta.get("tool_calls", ()):
            if "id" in call:
                self._calls.append((call["id"], call["function"]["name"], []))
            self._calls[call["index"]][2].append(call["function"]["arguments"])

    def _whole(self, finish_reason: str, usage: Mapping[str, Any], timings: Mapping[str, Any]) -> Reply:
        return Reply(
            text="".join(piece.text for piece in self._pieces),
            reasoning="".join(piece.reasoning for piece in self._pieces),
            tool_calls=[ToolCall(id, name, "".join(arguments)) for id, name, arguments in self._calls],
            finish_reason=finish_reason,
            ids=self._ids,
            tokens=[piece.token for piece in self._pieces if piece.token],
            seed=self._order.body["seed"],
            prompt_tokens=usage["prompt_tokens"],
            cached_tokens=usage["prompt_tokens_details"]["cached_tokens"],
            prefill_tps=timings["prompt_per_second"],
            decode_tps=timings["predicted_per_second"],
            _schema=self._order.schema,
            _opening=self._order.opening,
        )
