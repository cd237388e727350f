"""Runs open language models on this computer, or on several together."""

from ._errors import ClosedError, ContextError, Error, InputError, LoadError, RunError

__all__ = ["ClosedError", "ContextError", "Error", "InputError", "LoadError", "RunError"]
