"""Buffers one request's events until its consumer takes them."""

import asyncio
from dataclasses import replace
from itertools import groupby
from typing import Any

from replicas.events import CallStart, Delta, Event


class Mailbox:
    def __init__(self) -> None:
        self._events: list[Event] = []
        self._failure: Exception | None = None
        self._has_news = asyncio.Event()

    def put(self, events: list[Event], failure: Exception | None) -> None:
        self._events += events
        self._failure = self._failure or failure
        self._has_news.set()

    async def take(self) -> list[Event]:
        """Waits for events and returns them all.

        A failure is raised only after the events before it are taken.
        """
        await self._has_news.wait()
        if self._failure is None:
            self._has_news.clear()
        elif not self._events:
            raise self._failure
        events, self._events = self._events, []
        return _coalesce(events) if events[1:] else events


def _coalesce(events: list[Event]) -> list[Event]:
    """Joins each choice's consecutive deltas of the same type."""
    merged: list[Event] = []
    in_order = sorted(events, key=lambda event: event.choice)
    for (_, kind), group in groupby(in_order, key=lambda event: (event.choice, type(event))):
        run = list(group)
        pieces = [event for event in run if isinstance(event, Delta)]
        if pieces and kind is not CallStart:
            text = "".join(piece.text for piece in pieces)
            by_token: dict[str, Any] = {
                name: tuple(each for piece in pieces for each in getattr(piece, name))
                for name in ("token_ids", "logprobs", "evidence", "trace")
            }
            merged.append(replace(pieces[-1], text=text, **by_token))
        else:
            merged += run
    return merged
