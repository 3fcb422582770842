"""What can go wrong with an engine as a whole."""


class EngineStartError(Exception):
    """The model cannot be served with these settings. The message names what is in the way."""


class EngineStoppedError(Exception):
    """The engine was closed or has died, and will answer no more requests."""


class EngineUnavailableError(Exception):
    """The engine had stopped before this request came, so the request is not to blame."""
