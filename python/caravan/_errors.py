"""The package's exceptions. Each message says what went wrong, why, and what to do."""


class Error(Exception):
    """The base of Caravan's exceptions."""


class InputError(Error, ValueError):
    """An argument, an option or a setting is wrong."""


class ContextError(InputError):
    """The prompt does not fit the context."""


class LoadError(Error):
    """The model is missing, damaged or too large, or its device cannot be used."""


class RunError(Error, RuntimeError):
    """The model, its device or its cluster failed. The request was not at fault."""


class ClosedError(Error):
    """The model or the stream was closed, before the call or during it."""
