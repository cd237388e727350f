"""Turns Python's values into the UTF-8 and JSON that the library reads."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ._errors import InputError


def utf8(text: object, name: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        around = text[max(0, error.start - 20) : error.start + 20]
        raise InputError(
            f"there is a lone surrogate in {name}, at {around!a}; it is not a character, so remove it, or decode "
            "the text's source with errors='replace'"
        ) from None


def without_nul(text: bytes, name: str) -> bytes:
    """For what is passed as a C string, which would end there."""
    if b"\0" in text:
        raise InputError(f"there is a NUL character in {name}; remove it")
    return text


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):  # the arrays and numbers of NumPy and PyTorch
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} has no form in JSON")


def json_object(fields: Mapping[str, Any]) -> bytes:
    """Leaves out what is None. A field at a time, so that an error can name it."""
    members = []
    for name, value in fields.items():
        if value is None:
            continue
        try:
            text = json.dumps({name: value}, ensure_ascii=False, allow_nan=False, default=_plain)
        except TypeError as error:
            raise TypeError(f"{name} cannot be used: {error}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} cannot be used: {error}") from None
        members.append(utf8(text[1:-1], name))
    return b"{" + b",".join(members) + b"}"
