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

# That of CMakeLists.txt. Asking the library would make the import slow, and able to fail.
__version__ = "0.1.0"

# Tracebacks and pickles then hold the public names.
for _exception in (Error, ClosedError, ContextError, InputError, LoadError, RunError):
    _exception.__module__ = __name__
