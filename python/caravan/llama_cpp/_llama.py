"""llama-cpp-python's `Llama`. Parameters keep its names, order and defaults."""

from __future__ import annotations

import importlib
import os
import random
import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from .._encoding import utf8
from .._errors import ContextError, InputError, LoadError
from .._library import library
from .._native import Handle, Request
from ._grammar import LlamaGrammar
from ._hub import pretrained_name
from ._loading import POOLING_TYPES, check_against_model, load_options
from ._results import Shape, pieces
from ._settings import chat_settings, sampling_settings, token_ids
from ._warnings import warn, warn_ignored

_RANDOM_SEEDS = (None, -1, 0xFFFFFFFF)

# The library writes ahead of its reader, so this bounds the work for a generator that is kept but no longer read.
_TOKENS_AHEAD = 64


class _LoadValueError(LoadError, ValueError):
    """Callers of llama-cpp-python catch ValueError."""


@dataclass(frozen=True)
class LlamaState:
    """Holds tokens, not keys and values: those are taken from the prefix cache, or computed again."""

    _tokens: tuple[int, ...] | None
    _seed: int | None


@dataclass
class LlamaRAMCache:
    """For `Llama.set_cache`. It holds nothing, since every model has a prefix cache of its own."""

    capacity_bytes: int = 2 << 30


class Llama:
    """A loaded model. Threads may share its completions and embeddings, which then run together."""

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        n_gpu_layers: int | None = -1,
        n_ctx: int | None = 512,
        seed: int | None = -1,
        last_n_tokens_size: int | None = 64,
        verbose: bool = True,
        **kwargs: Any,
    ) -> None:
        """`model_path` is anything that `caravan run` takes. `verbose` holds for the whole process."""
        self.model_path = os.fspath(model_path)
        self.last_n_tokens_size = last_n_tokens_size
        self.verbose = verbose
        self._arguments = {**kwargs, "n_gpu_layers": n_gpu_layers}
        self._asked_context = n_ctx
        self._tokens: list[int] | None = []  # None after a completion, whose prompt's ids stay in the library
        self._seed: int | None = None
        self.set_seed(seed)

        options = load_options(n_ctx, self._arguments)
        library().caravan_set_verbosity(1 if verbose else 0)
        try:
            self._handle = Handle(self.model_path, options)
        except LoadError as error:
            raise _LoadValueError(str(error)) from None
        self._facts = self._handle.describe()
        check_against_model(self._arguments, self._facts)
        self.context_params = SimpleNamespace(n_ctx=self.n_ctx())
        if n_ctx and self.n_ctx() < n_ctx:
            warn(f"n_ctx={n_ctx} is lowered to {self.n_ctx()}, the most that this model is made for")

    @classmethod
    def from_pretrained(
        cls,
        repo_id: str,
        filename: str | None = None,
        additional_files: Sequence[str] | None = None,
        local_dir: str | os.PathLike[str] | None = None,
        local_dir_use_symlinks: bool | str = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> Llama:
        if local_dir_use_symlinks is True:
            warn_ignored("local_dir_use_symlinks", True, "local_dir gets the files themselves")
        return cls(pretrained_name(repo_id, filename, additional_files or (), local_dir, cache_dir), **kwargs)

    def close(self) -> None:
        self._handle.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads the model again."""
        kept = {name: getattr(self, name) for name in ("model_path", "last_n_tokens_size", "verbose")}
        return {**self._arguments, **kept, "n_ctx": self._asked_context, "seed": self._seed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Llama.__init__(self, **state)

    if not TYPE_CHECKING:  # or any name would pass a type check

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(
                f"Caravan's stand-in for llama_cpp.Llama has no {name!r}. It gives no logits and none of llama.cpp's "
                "objects; for the probabilities of tokens, pass logprobs to a completion"
            )

    def n_ctx(self) -> int:
        return int(self._facts["context"])

    def n_vocab(self) -> int:
        return int(self._facts["vocabulary"])

    def n_embd(self) -> int:
        return int(self._facts["width"])

    def token_bos(self) -> int:
        return -1 if self._facts["bos"] is None else int(self._facts["bos"])

    def token_eos(self) -> int:
        return -1 if self._facts["eos"] is None else int(self._facts["eos"])

    def token_nl(self) -> int:
        return self.tokenize(b"\n", add_bos=False)[-1]

    def pooling_type(self) -> int:
        return POOLING_TYPES[self._facts["pooling"]]

    @property
    def metadata(self) -> dict[str, str]:
        """Only the GGUF keys that callers commonly read."""
        facts, family = self._facts, self._facts["family"]
        values = {
            "general.architecture": family,
            f"{family}.context_length": facts["trained_context"],
            f"{family}.embedding_length": facts["width"],
            f"{family}.block_count": facts["layers"],
            "tokenizer.ggml.bos_token_id": facts["bos"],
            "tokenizer.ggml.eos_token_id": facts["eos"],
            "tokenizer.chat_template": facts["chat_template"],
        }
        return {key: str(value) for key, value in values.items() if value is not None}

    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = False) -> list[int]:
        if not isinstance(text, bytes):
            raise TypeError(f"text must be bytes, not {type(text).__name__}; pass text.encode()")
        return self._handle.tokenize(text, add_bos=add_bos, special=special)

    def detokenize(
        self, tokens: Iterable[int], prev_tokens: Iterable[int] | None = None, special: bool = False
    ) -> bytes:
        """A token's bytes do not depend on `prev_tokens`."""
        ids = token_ids(tokens)
        text = self._handle.detokenize(ids, special=special)
        return text.removeprefix(b" ") if ids[:1] == [self.token_bos()] else text

    def create_completion(
        self,
        prompt: str | Sequence[int],
        suffix: str | None = None,
        max_tokens: int | None = 16,
        temperature: float = 0.8,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        logprobs: int | None = None,
        echo: bool = False,
        stop: str | Sequence[str] | None = None,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        top_k: int = 40,
        stream: bool = False,
        seed: int | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        stopping_criteria: object = None,
        logits_processor: object = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Mapping[int, float] | None = None,
    ) -> Any:
        """Gives a dict in OpenAI's form, or with `stream` an iterator of them."""
        given = dict(locals())
        settings = {
            "prompt": prompt if isinstance(prompt, str) else token_ids(prompt),
            "suffix": suffix,
            "logprobs": None if logprobs is None else int(logprobs),
            "echo": bool(echo) and not stream,  # llama-cpp-python's streams never echo
        }
        return self._complete(self._handle.generate, given, settings)

    def __call__(self, prompt: str | Sequence[int], *args: Any, **kwargs: Any) -> Any:
        return self.create_completion(prompt, *args, **kwargs)

    def create_chat_completion(
        self,
        messages: Iterable[Mapping[str, Any]],
        functions: Sequence[Mapping[str, Any]] | None = None,
        function_call: str | Mapping[str, Any] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        temperature: float = 0.2,
        top_p: float = 0.95,
        top_k: int = 40,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        stream: bool = False,
        stop: str | Sequence[str] | None = None,
        seed: int | None = None,
        response_format: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        logits_processor: object = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: bool | None = None,
        top_logprobs: int | None = None,
    ) -> Any:
        """Gives a dict in OpenAI's form, or with `stream` an iterator of them."""
        given = dict(locals())
        if self._facts["chat_template"] is None:
            raise InputError(
                "this model has no chat template; name a Jinja file with Llama(..., chat_template=FILE), or format "
                "the prompt yourself and call create_completion"
            )
        settings = chat_settings(given)
        has_function_call = bool(functions) or isinstance(settings["tool_choice"], dict)
        return self._complete(self._handle.chat, given, settings, has_function_call)

    def create_chat_completion_openai_v1(self, *args: Any, **kwargs: Any) -> Any:
        """Gives the objects of the package `openai`."""
        types = importlib.import_module("openai.types.chat")
        answer = self.create_chat_completion(*args, **kwargs)
        if isinstance(answer, dict):
            return types.ChatCompletion(**answer)
        return (types.ChatCompletionChunk(**chunk) for chunk in answer)

    def _complete(
        self,
        start: Callable[[Mapping[str, Any]], Request],
        given: Mapping[str, Any],
        settings: Mapping[str, Any],
        has_function_call: bool = False,
    ) -> Any:
        # One seed fixes a whole series of replies, which differ from each other.
        if given["seed"] is not None:
            self.set_seed(given["seed"])
        elif self._seed is not None:
            self._seed = random.Random(self._seed).getrandbits(63)
        seed = self._seed if given["seed"] in _RANDOM_SEEDS else given["seed"]  # another thread may have set it since
        body = {**self._sampling(given), **settings, "seed": seed, "stream": bool(given["stream"])}
        request = self._start(start, body)
        self._tokens = None
        shape = Shape(given["model"] or self.model_path, self._facts["end_tokens"], has_function_call)
        return shape.chunks(request) if given["stream"] else shape.whole(request)

    def _sampling(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**sampling_settings(given), "repeat_last_n": self.last_n_tokens_size, "seed": self._seed}

    def _start(self, start: Callable[[Mapping[str, Any]], Request], body: Mapping[str, Any]) -> Request:
        try:
            return start(body)
        except ContextError as error:
            counted = re.search(r"has (\d+) tokens", str(error))  # a huge prompt is refused before it is counted
            raise self._overflow(int(counted[1]) if counted else None) from None

    def _overflow(self, count: int | None) -> ContextError:
        # Callers look for these first words.
        counted = "" if count is None else f" ({count})"
        return ContextError(
            f"Requested tokens{counted} exceed context window of {self.n_ctx()}, which must hold the reply too; "
            "shorten the prompt, or raise n_ctx (0 is all that the model allows)"
        )

    def generate(
        self,
        tokens: Iterable[int],
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        temp: float = 0.8,
        repeat_penalty: float = 1.0,
        reset: bool = True,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        penalize_nl: bool = True,
        logits_processor: object = None,
        stopping_criteria: object = None,
        grammar: LlamaGrammar | None = None,
    ) -> Generator[int, Iterable[int] | None, None]:
        """Yields tokens, past any end token, until the context overflows. Under a grammar it ends with the end token.

        Tokens that are sent in follow the one just yielded.
        """
        settings = self._sampling(dict(locals()))
        if grammar is None:
            settings["max_tokens"] = _TOKENS_AHEAD
        history = self._tokens = ([] if reset else self._history()) + token_ids(tokens)
        # A draw depends only on the seed and the position, so it does not matter where one request follows another.
        while True:
            with closing(self._start(self._handle.generate, {**settings, "prompt": history})) as request:
                for piece in pieces(request):
                    sent = yield piece.token
                    inserted = [] if sent is None else token_ids(sent)
                    history += [piece.token, *inserted]
                    if inserted:
                        break
            if grammar is not None and inserted:
                raise NotImplementedError("tokens cannot be sent into a generator that follows a grammar")
            if grammar is not None and piece.finish_reason == "stop":
                return

    def reset(self) -> None:
        self._tokens = []

    def eval(self, tokens: Iterable[int]) -> None:
        """Adds tokens for `sample` to follow. They are computed when it is called."""
        history = self._history() + token_ids(tokens)
        if len(history) > self.n_ctx():
            raise self._overflow(len(history))
        self._tokens = history

    def sample(
        self,
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        temp: float = 0.8,
        repeat_penalty: float = 1.0,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_eta: float = 0.1,
        mirostat_tau: float = 5.0,
        penalize_nl: bool = True,
        logits_processor: object = None,
        grammar: LlamaGrammar | None = None,
        idx: int | None = None,
    ) -> int:
        """The token after those given to `eval`, or after the one at `idx`."""
        settings = self._sampling(dict(locals()))
        history = self._history()
        position = len(history) - 1 if idx is None else idx
        if not 0 <= position < len(history):
            raise InputError(f"there is no token to follow: eval() has been given {len(history)}, and idx is {idx}")
        body = {**settings, "prompt": history[: position + 1], "max_tokens": 1}
        (piece,) = pieces(self._start(self._handle.generate, body))
        return piece.token

    @property
    def n_tokens(self) -> int:
        return len(self._history())

    def _history(self) -> list[int]:
        if self._tokens is None:
            raise NotImplementedError(
                "Caravan's stand-in keeps no tokens of a completion to go on from; call reset() and give eval() or "
                "generate() the whole text, of which the cached part is not computed again"
            )
        return self._tokens

    def set_seed(self, seed: int | None) -> None:
        self._seed = None if seed is None or seed in _RANDOM_SEEDS else int(seed)

    def set_cache(self, cache: object) -> None:
        if cache is not None:
            warn_ignored("cache", cache, "the model's own prefix cache is always on, within its memory budget")

    def save_state(self) -> LlamaState:
        return LlamaState(None if self._tokens is None else tuple(self._tokens), self._seed)

    def load_state(self, state: LlamaState) -> None:
        if not isinstance(state, LlamaState):
            raise TypeError("only a state from this stand-in's save_state() can be loaded, and none of llama.cpp's")
        self._tokens = None if state._tokens is None else list(state._tokens)
        self._seed = state._seed

    def embed(
        self,
        input: str | Iterable[str],
        normalize: bool | None = None,
        truncate: bool = True,
        return_count: bool = False,
    ) -> Any:
        """One vector of length 1 for a text, or a list of them for a list."""
        if normalize is False:
            warn_ignored("normalize", False, "every embedding has length 1")
        texts = [input] if isinstance(input, str) else list(input)
        count = sum(self._embedded_tokens(text, truncate) for text in texts)
        vectors = self._handle.embed(texts, bool(truncate))
        result = vectors[0] if isinstance(input, str) else vectors
        return (result, count) if return_count else result

    def create_embedding(self, input: str | Iterable[str], model: str | None = None) -> dict[str, Any]:
        vectors, count = self.embed([input] if isinstance(input, str) else input, return_count=True)
        return {
            "object": "list",
            "data": [{"object": "embedding", "embedding": row, "index": index} for index, row in enumerate(vectors)],
            "model": model or self.model_path,
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }

    def _embedded_tokens(self, text: str, truncates: bool) -> int:
        """Warns of a text that will be cut."""
        closing = 0 if self._facts["closing_token"] is None else 1
        whole = len(self.tokenize(utf8(text, "a text to embed"))) + closing
        if whole <= self.n_ctx():
            return whole
        if not truncates:
            raise self._overflow(whole)
        warn(f"a text of {whole} tokens is embedded by its first {self.n_ctx()}; raise n_ctx, or split it")
        return self.n_ctx()
