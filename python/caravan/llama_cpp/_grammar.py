"""A grammar or a JSON schema that a reply must fit."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from .._errors import InputError


class LlamaGrammar:
    """Compiled, and so checked, by the call that uses it."""

    def __init__(self, *, _settings: dict[str, Any]) -> None:
        self._settings = _settings

    @classmethod
    def from_string(cls, grammar: str, verbose: bool = True) -> LlamaGrammar:
        """`grammar` is GBNF."""
        if not grammar.strip():  # the library would take it for no grammar
            raise InputError("the grammar is empty; it needs at least the rule root")
        return cls(_settings={"grammar": grammar})

    @classmethod
    def from_file(cls, file: str | os.PathLike[str], verbose: bool = True) -> LlamaGrammar:
        return cls.from_string(Path(file).read_text(encoding="utf-8"))

    @classmethod
    def from_json_schema(cls, json_schema: str, verbose: bool = True) -> LlamaGrammar:
        try:
            schema = json.loads(json_schema)
        except json.JSONDecodeError as error:
            raise InputError(f"the schema is not JSON: {error}") from None
        if not isinstance(schema, dict):
            raise InputError("the schema must be a JSON object")
        return cls(_settings={"json_schema": schema})


def grammar_settings(grammar: object) -> dict[str, Any]:
    if grammar is None:
        return {}
    if not isinstance(grammar, LlamaGrammar):
        raise TypeError(f"grammar must be a caravan.llama_cpp.LlamaGrammar, not {type(grammar).__name__}")
    return grammar._settings
