"""The one error that callers see, over HTTP and through a handle.

Its class lives with the client, so that a caller can unpickle it without importing this package.
"""

from gramserve.errors import RETRY_STATUSES, GramserveError, ingress_lost

__all__ = ["RETRY_AFTER_S", "RETRY_STATUSES", "GramserveError", "bad_request", "ingress_lost"]

RETRY_AFTER_S = 2


def bad_request(message: str, param: str | None = None, code: str = "invalid_request") -> GramserveError:
    return GramserveError(400, message, code, param)
