"""Says which arguments have no effect."""

from __future__ import annotations

import inspect
import reprlib
import warnings


def warn(message: str) -> None:
    """Points at the nearest caller outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(f"caravan.llama_cpp: {message}", stacklevel=level)


def warn_ignored(name: str, value: object, reason: str) -> None:
    warn(f"{name}={reprlib.repr(value)} is ignored: {reason}")
