"""Errors of a whole engine, and of a request's images or adapter."""


class EngineStartError(Exception):
    """The model cannot be served with these settings. The message names what is in the way."""


class HubUnavailableError(EngineStartError):
    """The model's files may well exist, but the hub is not answering."""


class EngineStoppedError(Exception):
    """The engine was closed or has died, and will answer no more requests."""


class EngineUnavailableError(Exception):
    """The engine had stopped before this request came, so the request is not to blame."""


class InputError(Exception):
    """One request's image or adapter cannot be served. The message says why."""

    def __init__(self, message: str, code: str) -> None:
        # An exception crosses a process boundary only with all its arguments in `args`.
        super().__init__(message, code)
        self.message = message
        self.code = code

    def __str__(self) -> str:
        return self.message


class AdapterUnavailableError(InputError):
    """The adapter cannot be loaded now, but a retry may succeed."""
