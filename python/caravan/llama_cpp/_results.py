"""Gives the library's answers the shapes that llama-cpp-python's have."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from .._native import RawPiece, Request
from ._warnings import warn


def pieces(request: Request) -> Iterator[RawPiece]:
    """Stops the work when it is dropped."""
    with closing(request):
        for piece in request:
            if piece.warning:
                warn(piece.warning)
            yield piece


class Shape(NamedTuple):
    model: str
    end_tokens: Collection[int]
    has_function_call: bool = False  # the first tool call comes in OpenAI's older form too

    def whole(self, request: Request) -> dict[str, Any]:
        *_, last = pieces(request)
        answer = json.loads(last.json or b"")
        read = answer["usage"]["prompt_tokens"]
        written = answer["usage"]["completion_tokens"] - (last.token in self.end_tokens)
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return {**self._envelope(answer, answer["choices"][0]), "usage": usage}

    def chunks(self, request: Request) -> Iterator[dict[str, Any]]:
        for piece in pieces(request):
            for chunk in json.loads(piece.json or b"[]"):
                choice = chunk["choices"][0]
                # Readers leave at the finish reason, so it comes alone.
                if choice["finish_reason"] and "text" in choice:
                    if choice["text"] or (choice["logprobs"] or {}).get("tokens"):
                        yield self._envelope(chunk, {**choice, "finish_reason": None})
                    choice = {**choice, "text": "", "logprobs": None}
                yield self._envelope(chunk, choice)

    def _envelope(self, answer: dict[str, Any], choice: dict[str, Any]) -> dict[str, Any]:
        if "content" in (choice.setdefault("logprobs", None) or ()):
            choice["logprobs"]["refusal"] = None
        if "role" in choice.get("delta", ()):
            del choice["delta"]["content"]
        if message := choice.get("message") or choice.get("delta"):
            message.pop("reasoning", None)  # a copy of reasoning_content
            calls = message.get("tool_calls")
            if self.has_function_call and calls and calls[0].get("index", 0) == 0:
                message["function_call"] = dict(calls[0]["function"])
        return {**{key: answer[key] for key in ("id", "object", "created")}, "model": self.model, "choices": [choice]}
