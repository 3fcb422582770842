"""The errors that callers see."""

from typing import Any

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


class ClosedEarlyError(Exception):
    """The answer is valid, but it is not what the model meant."""

    def __init__(self, status: str, text: str) -> None:
        super().__init__(status, text)
        self.status = status
        self.text = text

    def __str__(self) -> str:
        return f"The answer is marked {self.status}. Raise max_tokens, or pass allow_closed_early=True."


class CalibrationError(ValueError):
    """A calibration cannot be read, or was made for another model, schema or prompt."""


def ingress_lost() -> GramserveError:
    return GramserveError(503, "The connection to the ingress was lost.", "replica_unavailable")
