"""Why a model cannot be served."""


class UnsupportedError(Exception):
    """Names what the model needs."""
