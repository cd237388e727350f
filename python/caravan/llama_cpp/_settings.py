"""Turns the arguments of a call into the library's settings."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from ._grammar import grammar_settings
from ._warnings import warn_ignored

_LARGEST_BIAS = 100.0
_SAME = ("top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty", "stop")

# With the value at which each does nothing. mirostat_tau and mirostat_eta do nothing without mirostat_mode.
_LACKED_SAMPLERS = {"typical_p": 1, "tfs_z": 1, "mirostat_mode": 0, "penalize_nl": True}


def token_ids(tokens: Iterable[int]) -> list[int]:
    if isinstance(tokens, (str, bytes)):
        raise TypeError(f"token ids are needed here, not {type(tokens).__name__}; call tokenize() first")
    return [operator.index(token) for token in tokens]


def sampling_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` holds a method's arguments by name."""
    for name, idle in _LACKED_SAMPLERS.items():
        if given.get(name) not in (None, idle):
            warn_ignored(name, given[name], "Caravan's sampler has no such step")
    for name in ("logits_processor", "stopping_criteria"):
        if given.get(name):
            warn_ignored(name, given[name], "logits do not reach Python; use grammar, logit_bias or stop")

    settings = {name: given.get(name) for name in _SAME}
    settings["temperature"] = temperature = given.get("temperature", given.get("temp"))
    if given["top_k"] is not None:
        settings["top_k"] = max(given["top_k"], 0)
    if temperature is not None and temperature < 0:  # asks for the model's distribution as it is
        settings.update(temperature=1, top_k=0, top_p=1, min_p=0)
    if (given.get("max_tokens") or 0) > 0:
        settings["max_tokens"] = given["max_tokens"]
    if biases := given.get("logit_bias"):
        # Callers forbid a token with -inf, which JSON lacks.
        settings["logit_bias"] = {
            str(int(token)): min(max(float(bias), -_LARGEST_BIAS), _LARGEST_BIAS) for token, bias in biases.items()
        }
    return {**settings, **grammar_settings(given["grammar"])}


def chat_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Puts OpenAI's older functions in the form of tools."""
    tools = list(given["tools"] or ())
    tools += [{"type": "function", "function": function} for function in given["functions"] or ()]
    return {
        "messages": [_message(message) for message in given["messages"]],
        "tools": tools or None,
        "tool_choice": _tool_choice(given["function_call"] or given["tool_choice"]),
        "response_format": given["response_format"],
        "logprobs": bool(given["logprobs"]),
        "top_logprobs": given["top_logprobs"],
    }


def _tool_choice(choice: Any) -> Any:
    """LangChain may pass False, a bare name or a tool's whole definition."""
    if isinstance(choice, Mapping):
        return {"type": "function", **choice}
    if isinstance(choice, str) and choice not in ("", "auto", "none", "required"):
        return {"type": "function", "function": {"name": choice}}
    return choice or None


def _message(message: Any) -> Any:
    if not isinstance(message, Mapping):
        return message  # for the library to refuse
    fields = dict(message)
    if (call := fields.pop("function_call", None)) and not fields.get("tool_calls"):
        fields["tool_calls"] = [{"type": "function", "function": call}]
    if fields.get("role") == "function":
        fields["role"] = "tool"
    return fields
