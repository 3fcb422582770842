"""A stream of chunks as server-sent events."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from deployments.errors import GramserveError
from deployments.wire.body import Json


class EventStreamResponse(StreamingResponse):
    """Takes a stream whose `first` chunk has come already, so that earlier errors have their own status."""

    def __init__(self, first: Json, rest: AsyncGenerator[Json, None]) -> None:
        super().__init__(
            _events(first, rest), headers={"Cache-Control": "no-cache"}, media_type="text/event-stream"
        )
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette abandons the body when a client leaves, and only closing it frees the model's slot.
        async with aclosing(self._rest):
            await super().__call__(scope, receive, send)


async def _events(first: Json, rest: AsyncIterator[Json]) -> AsyncIterator[str]:
    """The Responses API names and numbers its events. The others mark their stream's end."""
    is_typed, last = "type" in first, first
    yield _event(first)
    try:
        async for last in rest:
            yield _event(last)
    except GramserveError as error:
        number = last.get("sequence_number", 0) + 1
        typed = error.body["error"] | {"type": "error", "sequence_number": number}
        yield _event(error.body | typed if is_typed else error.body)
    if not is_typed:
        yield "data: [DONE]\n\n"


def _event(data: Json) -> str:
    name = f"event: {data['type']}\n" if "type" in data else ""
    # Kept to ASCII, since some clients split lines at Unicode's line separators too.
    return f"{name}data: {json.dumps(data, separators=(',', ':'))}\n\n"
