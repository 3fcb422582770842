"""Counts the requests inside an ingress replica, so that it can stop without losing one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from deployments.errors import GramserveError


class Door:
    def __init__(self) -> None:
        self._is_closed = False
        self._inside = 0

    @contextmanager
    def entered(self) -> Iterator[None]:
        if self._is_closed:
            raise GramserveError(503, "The server is stopping.", "stopping")
        self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1

    async def close(self) -> None:
        """Returns once the last request has left."""
        self._is_closed = True
        while self._inside:
            await asyncio.sleep(0.1)
