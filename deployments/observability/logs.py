"""Keeps client errors out of the log, except for Serve's one access line."""

import logging

from ray.exceptions import TaskCancelledError
from ray.serve.exceptions import BackPressureError

from grammar_cache.errors import ConstraintError, PoolBusyError, UnknownConstraintError
from grammar_cache.request_errors import GramserveError
from replicas.errors import InputError


def silence_client_errors() -> None:
    """Serve logs a traceback for all that a handle's method raises, and a refusal quotes the caller."""
    logging.getLogger("ray.serve").addFilter(_is_worth_logging)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, GramserveError):
        return error.status >= 500
    return not isinstance(
        error,
        ConstraintError
        | UnknownConstraintError
        | InputError
        | PoolBusyError
        | BackPressureError
        | TaskCancelledError,
    )
