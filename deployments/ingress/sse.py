"""A stream of chunks as server-sent events."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from deployments.wire.body import Json
from deployments.wire.message_blocks import message_error
from grammar_cache.request_errors import GramserveError


class EventStreamResponse(StreamingResponse):
    """The caller awaits the `first` chunk, so that an error before it can still set the HTTP status."""

    def __init__(self, first: Json, rest: AsyncGenerator[Json, None]) -> None:
        super().__init__(
            _events(first, rest), headers={"Cache-Control": "no-cache"}, media_type="text/event-stream"
        )
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette abandons the body when a client disconnects, and only closing it frees the model's slot.
        async with aclosing(self._rest):
            await super().__call__(scope, receive, send)


async def _events(first: Json, rest: AsyncIterator[Json]) -> AsyncIterator[str]:
    """Encodes the chunks, and sends an error in mid-stream as a last event.

    Chunks with a `type`, as in the Messages and Responses APIs, are named events and get no `[DONE]`.
    """
    last = first
    yield _event(first)
    try:
        async for last in rest:
            yield _event(last)
    except GramserveError as error:
        yield _event(_error_after(last, error))
    if "type" not in first:
        yield "data: [DONE]\n\n"


def _error_after(last: Json, error: GramserveError) -> Json:
    if "sequence_number" in last:
        return {
            **error.body,
            **error.body["error"],
            "type": "error",
            "sequence_number": last["sequence_number"] + 1,
        }
    return message_error(error) if "type" in last else error.body


def _event(data: Json) -> str:
    name = f"event: {data['type']}\n" if "type" in data else ""
    # Kept to ASCII, since some clients split lines at Unicode's line separators too.
    return f"{name}data: {json.dumps(data, separators=(',', ':'))}\n\n"
