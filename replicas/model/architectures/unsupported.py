"""Why a model cannot be served."""


class UnsupportedError(Exception):
    """The message names the unsupported feature that the model needs."""
