"""Finds the model that `Llama.from_pretrained` asks for."""

from __future__ import annotations

import fnmatch
import importlib
import os
from collections.abc import Sequence

from .._errors import InputError


def pretrained_name(
    repository: str,
    pattern: str | None,
    more_patterns: Sequence[str],
    local_dir: str | os.PathLike[str] | None,
    cache_dir: str | os.PathLike[str] | None,
) -> str:
    """A name for Caravan to download, or else the path of what huggingface_hub has downloaded."""
    if not (more_patterns or local_dir or cache_dir):
        if pattern is None:
            return repository
        if not set(pattern) & set("*?["):
            return f"{repository}:{pattern}"
    try:
        hub = importlib.import_module("huggingface_hub")
    except ImportError:
        raise ImportError(
            "a pattern as filename, additional_files, local_dir and cache_dir need the package huggingface_hub; "
            "install it, or give only the file's exact name"
        ) from None
    files = hub.list_repo_files(repository)
    names = [_only_match(repository, files, one) for one in (pattern or "*.gguf", *more_patterns)]
    paths = [hub.hf_hub_download(repository, name, local_dir=local_dir, cache_dir=cache_dir) for name in names]
    return str(paths[0])


def _only_match(repository: str, files: list[str], pattern: str) -> str:
    matches = fnmatch.filter(files, pattern)
    if len(matches) != 1:
        raise InputError(
            f"{len(matches)} files of {repository} match {pattern!r}; name one of {', '.join(matches or files)}"
        )
    return matches[0]
