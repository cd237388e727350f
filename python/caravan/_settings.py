"""Checks the keywords of generate and chat, and turns them into the request bodies that the library reads."""

from __future__ import annotations

import difflib
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict, Union

from ._errors import InputError


class SchemaClass(Protocol):
    """What is used of a Pydantic model's class."""

    def model_json_schema(self) -> dict[str, Any]: ...

    def model_validate_json(self, text: str, /) -> Any: ...


Schema = Union[Mapping[str, Any], SchemaClass]
Prompt = Union[str, Sequence[int]]
Messages = Union[str, Sequence[Mapping[str, Any]]]


class Settings(TypedDict, total=False):
    """None stands for the default."""

    max_tokens: int | None
    stop: str | Sequence[str] | None
    seed: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    repeat_last_n: int | None
    logit_bias: Mapping[int, float] | None
    sampler: Literal["standard", "entropy"] | None
    entropy: Mapping[str, float | str] | None
    logprobs: bool | None
    top_logprobs: int | None
    schema: Schema | None
    grammar: str | None


class GenerateSettings(Settings, total=False):
    suffix: str | None


class ChatSettings(Settings, total=False):
    system: str | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    reasoning_effort: str | None
    chat_template_kwargs: Mapping[str, Any] | None
    continue_final_message: bool | None


@dataclass
class Order:
    """A request's body, and what is needed to read its reply."""

    body: dict[str, Any]
    schema: Schema | None
    alternatives: int | None  # None if tokens are not scored
    opening: str = ""  # the start of the assistant's turn, which the reply continues


def _refuse_unknown(method: str, settings: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    """The library passes over unknown fields, as the server must."""
    for name in settings:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            advice = f"did you mean {near[0]!r}?" if near else f"it takes {', '.join(known)}"
            raise TypeError(f"{method}() has no setting {name!r}; {advice}")


def _json_schema(schema: Any) -> Any:
    if schema is None or isinstance(schema, Mapping):
        return schema
    if hasattr(schema, "model_json_schema") and hasattr(schema, "model_validate_json"):
        return schema.model_json_schema()
    raise TypeError(
        "schema must be a dict, or a class with model_json_schema() and model_validate_json() as Pydantic's have, "
        f"not {schema!r:.60}"
    )


def _alternatives(logprobs: object, count: Any, by_default: bool) -> Any:
    if logprobs is not None and not isinstance(logprobs, bool):
        raise TypeError("logprobs must be True or False; top_logprobs is the number of alternatives")
    if count is None:
        return 0 if (by_default if logprobs is None else logprobs) else None
    if logprobs is False:
        raise InputError("top_logprobs cannot be used with logprobs=False; leave one of them out")
    return count


def _order(settings: Mapping[str, Any]) -> Order:
    body = {name: value for name, value in settings.items() if value is not None}
    schema = body.pop("schema", None)
    uses_entropy = body.get("sampler", "entropy" if "entropy" in body else None) == "entropy"
    alternatives = _alternatives(body.pop("logprobs", None), body.pop("top_logprobs", None), uses_entropy)
    # Drawn here, so that the reply can tell it.
    if body.get("seed", -1) == -1:
        body["seed"] = int.from_bytes(os.urandom(4), "little")
    body.update(json_schema=_json_schema(schema), stream=True, stream_options={"include_usage": True})
    return Order(body, schema, alternatives)


def _text_or_ids(prompt: Any) -> str | list[int]:
    if isinstance(prompt, str):
        return prompt
    if not isinstance(prompt, (bytes, bytearray, Mapping, set, frozenset)):
        try:
            return [operator.index(id) for id in prompt]
        except TypeError:
            pass
    raise TypeError(f"prompt must be one str or a sequence of token ids, not {prompt!r:.60}")


def generate_order(prompt: Prompt, settings: GenerateSettings) -> Order:
    _refuse_unknown("generate", settings, GenerateSettings.__annotations__)
    order = _order(settings)
    order.body.update(prompt=_text_or_ids(prompt), logprobs=order.alternatives)
    return order


def _text_of(message: object) -> str:
    """What is not text is left for the library to refuse."""
    content = message.get("content") if isinstance(message, Mapping) else None
    if isinstance(content, (list, tuple)):
        return "\n".join(str(part.get("text", "")) for part in content if isinstance(part, Mapping))
    return content if isinstance(content, str) else ""


def chat_order(messages: Messages, settings: ChatSettings) -> Order:
    _refuse_unknown("chat", settings, ChatSettings.__annotations__)
    if isinstance(messages, (bytes, bytearray)) or not isinstance(messages, Sequence):
        raise TypeError(f"messages must be a str or a list of dicts, not {type(messages).__name__}")
    turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
    order = _order(settings)
    if turns and order.body.get("continue_final_message"):
        order.opening = _text_of(turns[-1])
    if "system" in order.body:
        turns = [{"role": "system", "content": order.body.pop("system")}, *turns]
    order.body.update(messages=turns, logprobs=order.alternatives is not None, top_logprobs=order.alternatives)
    return order
