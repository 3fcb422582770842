"""Reads request bodies, and gives up on those that stall."""

import asyncio

from starlette.types import Message, Receive

from deployments.wire.body import MAX_BODY_BYTES, MAX_TEXT_BYTES
from grammar_cache.request_errors import GramserveError

DEADLINE_S = 60
_MAX_BYTES = 2**30
"""The total size of all unfinished bodies. Past it, bodies with large images are refused."""
_GRACE_S = 2
"""The time left to an evicted upload.

A burst of good requests may pass the limit too, but finishes quickly.
"""


class Uploads:
    """Reads each body under a deadline.

    With more than `most` unfinished, the idlest one's deadline is cut short.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._bytes = 0
        self._last_activity: dict[asyncio.Timeout, float] = {}  # the idlest is first

    async def read(self, receive: Receive) -> Message:
        """The whole body as one message, or the disconnect.

        `more_body` is set only if the body is too large.
        """
        clock, body = asyncio.get_running_loop().time, bytearray()
        try:
            async with asyncio.timeout(DEADLINE_S) as deadline:
                self._make_room()
                self._last_activity[deadline] = clock()
                while (message := await receive())["type"] == "http.request":
                    body += (piece := message.get("body", b""))
                    self._bytes += len(piece)
                    if len(body) > MAX_TEXT_BYTES and self._bytes > _MAX_BYTES:
                        raise GramserveError(429, "Too many large bodies are on their way.", "overloaded")
                    if not message.get("more_body") or len(body) > MAX_BODY_BYTES:
                        return {**message, "body": bytes(body)}
                    if self._last_activity.pop(deadline, None) is not None:
                        self._last_activity[deadline] = clock()
                return message
        except TimeoutError:
            raise GramserveError(408, "The request's body did not arrive in time.", "body_timeout") from None
        finally:
            self._bytes -= len(body)
            self._last_activity.pop(deadline, None)

    def _make_room(self) -> None:
        if len(self._last_activity) >= self._most:
            idlest = next(iter(self._last_activity))
            cutoff = self._last_activity.pop(idlest) + _GRACE_S
            if not idlest.expired():
                idlest.reschedule(cutoff)
