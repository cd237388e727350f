"""Finds libcaravan, and declares what the package uses of caravan.h."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from ._errors import ClosedError, ContextError, Error, InputError, LoadError, RunError

API_VERSION = 1
ADD_BOS = 1
SPECIAL = 2

_EXCEPTIONS: dict[int, type[Error]] = {1: InputError, 2: ContextError, 3: LoadError, 4: RunError, 5: ClosedError}


class CError(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", c_char_p))


class CPiece(ctypes.Structure):
    _fields_ = (
        ("text", POINTER(ctypes.c_char)),
        ("text_size", c_size_t),
        ("reasoning", POINTER(ctypes.c_char)),
        ("reasoning_size", c_size_t),
        ("token", c_int32),
        ("choice", c_int32),
        ("finish_reason", c_char_p),
        ("is_last", c_int),
        ("json", c_char_p),
        ("warning", c_char_p),
    )


_OUT = c_void_p  # where a result goes
_FAILS = POINTER(CError)
_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "caravan_api_version": (c_int, []),
    "caravan_set_verbosity": (None, [c_int]),
    "caravan_free": (None, [c_void_p]),
    "caravan_load": (_FAILS, [c_char_p, c_char_p, c_void_p, c_void_p, _OUT]),
    "caravan_close": (None, [c_void_p]),
    "caravan_describe": (_FAILS, [c_void_p, _OUT]),
    "caravan_tokenize": (_FAILS, [c_void_p, c_char_p, c_size_t, c_int, _OUT, _OUT]),
    "caravan_detokenize": (_FAILS, [c_void_p, POINTER(c_int32), c_size_t, c_int, _OUT, _OUT]),
    "caravan_generate": (_FAILS, [c_void_p, c_char_p, c_char_p, _OUT]),
    "caravan_chat": (_FAILS, [c_void_p, c_void_p, c_size_t, c_char_p, _OUT]),
    "caravan_next": (_FAILS, [c_void_p, c_double, _OUT]),
    "caravan_cancel": (None, [c_void_p]),
    "caravan_end": (None, [c_void_p]),
    "caravan_embed": (
        _FAILS,
        [c_void_p, POINTER(c_char_p), c_void_p, c_size_t, c_char_p, c_void_p, c_void_p, _OUT, _OUT],
    ),
}


def native_file(folder: str, name: str) -> Path:
    """A file that a wheel carries in `folder`, or else the one that a checkout has built."""
    package = Path(__file__).resolve().parent
    carried = package / folder / name
    if carried.exists() or not (package.parents[1] / "CMakeLists.txt").exists():
        return carried
    return package.parents[1] / "build" / name


@functools.cache
def library() -> ctypes.CDLL:
    """Loaded at first use, so that importing the package is quick and cannot fail. Its calls release the GIL."""
    name = "libcaravan.dylib" if sys.platform == "darwin" else "libcaravan.so"
    path = os.environ.get("CARAVAN_LIBRARY") or str(native_file("lib", name))
    try:
        loaded = ctypes.CDLL(path)
        if loaded.caravan_api_version() < API_VERSION:
            raise OSError(f"{path} is older than this package")
        for function, (result, arguments) in _FUNCTIONS.items():
            getattr(loaded, function).restype = result
            getattr(loaded, function).argtypes = arguments
    except (OSError, AttributeError) as error:
        raise LoadError(
            f"Caravan's library cannot be loaded: {error}. Install the package again, build the checkout with "
            f"./run.sh, or set CARAVAN_LIBRARY to the path of {name}"
        ) from None
    return loaded


def exception_from(error: ctypes._Pointer[CError]) -> Error:
    """Frees `error`."""
    try:
        return _EXCEPTIONS.get(error[0].code, Error)(error[0].message.decode(errors="replace"))
    finally:
        library().caravan_free(error)
