"""Translates any exception behind the ingress into a `GramserveError`, the only kind that callers see."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ray.exceptions import TaskCancelledError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError

from grammar_cache.errors import ConstraintError, InvalidAnswerError, PoolBusyError
from grammar_cache.request_errors import GramserveError, bad_request
from replicas.errors import AdapterUnavailableError, InputError

logger = logging.getLogger("ray.serve")


@contextmanager
def as_gramserve_errors() -> Iterator[None]:
    try:
        yield
    except GramserveError as error:  # unwrap it: from a model replica it comes inside Ray's own error
        raise GramserveError(error.status, error.message, error.code, error.param) from None
    except AdapterUnavailableError:
        raise GramserveError(
            503, "The adapter's hub is out of reach. Try again.", "adapter_unavailable"
        ) from None
    except (ConstraintError, InputError) as error:
        raise bad_request(error.message, code=error.code) from None
    except TaskCancelledError:
        raise GramserveError(499, "The request was cancelled.", "cancelled") from None
    except (BackPressureError, PoolBusyError):
        raise GramserveError(429, "The server is overloaded. Try again.", "overloaded") from None
    except MemoryError:
        logger.exception("A request ran out of memory")
        raise GramserveError(503, "The model ran out of memory on this request.", "out_of_memory") from None
    except DeploymentUnavailableError:
        logger.exception("A replica is unavailable")
        raise GramserveError(503, "A replica is unavailable. Try again.", "replica_unavailable") from None
    except InvalidAnswerError:
        logger.exception("An answer broke its constraint")
        message = "The answer broke its constraint. This is a bug in gramserve: please report it."
        raise GramserveError(500, message, "invalid_answer") from None
    except Exception:
        # Keep the details in the log: `str()` of an exception from another process is its whole traceback.
        logger.exception("A request failed")
        raise GramserveError(500, "The server failed. Its log says why.", "internal_error") from None
