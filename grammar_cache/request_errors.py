"""The one error that callers see, over HTTP and through a Ray handle.

The server raises the error and the client catches it, so it lives in the lowest package, which both import.
"""

from typing import Any

RETRY_AFTER_S = 2
RETRY_STATUSES = (429, 503)


class GramserveError(Exception):
    """A request that failed. `status` and `body` are what the HTTP route answers with."""

    def __init__(self, status: int, message: str, code: str, param: str | None = None) -> None:
        # An exception crosses a handle only with all its arguments in `args`.
        super().__init__(status, message, code, param)
        self.status = status
        self.message = message
        self.code = code
        self.param = param

    @property
    def body(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    def __str__(self) -> str:
        return self.message


def bad_request(message: str, param: str | None = None, code: str = "invalid_request") -> GramserveError:
    return GramserveError(400, message, code, param)


def ingress_lost() -> GramserveError:
    return GramserveError(503, "The connection to the ingress was lost.", "replica_unavailable")
