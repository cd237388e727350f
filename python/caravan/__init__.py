"""Runs open language models on this computer, or on several together."""

from ._errors import ClosedError, ContextError, Error, InputError, LoadError, RunError
from ._model import Model, set_verbosity
from ._reply import Piece, Reply, Token, ToolCall
from ._stream import Stream

__all__ = [
    "ClosedError",
    "ContextError",
    "Error",
    "InputError",
    "LoadError",
    "Model",
    "Piece",
    "Reply",
    "RunError",
    "Stream",
    "Token",
    "ToolCall",
    "set_verbosity",
]
