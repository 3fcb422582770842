"""Counts the requests inside an ingress replica, so that it can stop without losing one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from grammar_cache.request_errors import GramserveError


class InFlightRequests:
    def __init__(self) -> None:
        self._is_draining = False
        self._count = 0

    @contextmanager
    def counted(self) -> Iterator[None]:
        if self._is_draining:
            raise GramserveError(503, "The server is stopping.", "stopping")
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1

    async def drain(self) -> None:
        """Refuses new requests, and returns once those in flight are answered."""
        self._is_draining = True
        while self._count:
            await asyncio.sleep(0.1)
