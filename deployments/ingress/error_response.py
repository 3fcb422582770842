"""An error as an HTTP response."""

from starlette.responses import JSONResponse
from starlette.types import Scope

from deployments.wire.message_blocks import message_error
from grammar_cache.request_errors import RETRY_AFTER_S, RETRY_STATUSES, GramserveError


def error_response(error: GramserveError, scope: Scope) -> JSONResponse:
    body = message_error(error) if "/v1/messages" in scope["path"] else error.body
    return JSONResponse(body, error.status, _headers(error))


def _headers(error: GramserveError) -> dict[str, str]:
    if error.code == "too_many_resumes":
        return {"X-Should-Retry": "false"}  # the OpenAI SDKs obey this header
    if error.status in RETRY_STATUSES:
        return {"Retry-After": str(RETRY_AFTER_S)}
    if error.status == 408:
        return {"Connection": "close"}
    return {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
