"""A stand-in for llama-cpp-python's `Llama` and `LlamaGrammar`. docs/moving.md lists the differences."""

import sys

from ._grammar import LlamaGrammar
from ._llama import Llama, LlamaRAMCache, LlamaState
from ._loading import (
    GGML_TYPE_F16,
    GGML_TYPE_Q8_0,
    LLAMA_POOLING_TYPE_CLS,
    LLAMA_POOLING_TYPE_LAST,
    LLAMA_POOLING_TYPE_MEAN,
)

__all__ = [
    "GGML_TYPE_F16",
    "GGML_TYPE_Q8_0",
    "LLAMA_POOLING_TYPE_CLS",
    "LLAMA_POOLING_TYPE_LAST",
    "LLAMA_POOLING_TYPE_MEAN",
    "Llama",
    "LlamaCache",
    "LlamaGrammar",
    "LlamaRAMCache",
    "LlamaState",
    "LogitsProcessorList",
    "StoppingCriteriaList",
    "install",
]

# The release of llama-cpp-python that this follows, since libraries choose their calls by it.
__version__ = "0.3.38"

LlamaCache = LlamaRAMCache
# Not honoured, but code that imports them gets as far as the warning.
LogitsProcessorList = StoppingCriteriaList = list


def install() -> None:
    """Makes `import llama_cpp` give this module, in this process. Call it before the libraries that import that."""
    module = sys.modules[__name__]
    if sys.modules.get("llama_cpp") not in (None, module):
        raise ImportError(
            "llama_cpp has been imported already, and whatever imported it would go on using it; call "
            "caravan.llama_cpp.install() before that import"
        )
    sys.modules["llama_cpp"] = module
    # Code also imports the classes from the submodules that define them.
    for name in ("llama", "llama_cache", "llama_grammar"):
        sys.modules[f"llama_cpp.{name}"] = module
        setattr(module, name, module)
