"""One request as the supervisor sees it: its undelivered events, and all that is needed to resume it."""

import asyncio
from copy import deepcopy
from dataclasses import replace
from itertools import groupby
from typing import Any

from grammar_cache.compiled import CompiledConstraint
from replicas.events import CallStart, Delta, Event
from replicas.ipc.messages import Start
from replicas.ipc.sent_constraints import SentConstraints
from replicas.request import Delivered, GenerationRequest

_LARGE_CONSTRAINT_BYTES = 400_000
_LARGE_TEXT_CHARACTERS = 200_000
"""Above either size, loading a job may take a tenth of a second, so it goes to the large lane."""


class SupervisedJob:
    def __init__(
        self,
        number: int,
        request: GenerationRequest,
        constraint: CompiledConstraint | None,
        is_streamed: bool,
    ) -> None:
        self.number, self.constraint = number, constraint
        self.mailbox = Mailbox()
        self.is_slow = False
        self.moves = self.crashes = 0
        """How many workers the job has lost, and how many of those crashed while working on it."""
        self.unexplained_losses = 0
        """Workers lost while busy with no job, since this job last delivered an event."""
        self._request, self._is_streamed = replace(request, images=()), is_streamed
        self._delivered = deepcopy(request.delivered) or tuple(Delivered() for _ in range(request.n))

    @property
    def is_finished(self) -> bool:
        return all(each.is_finished for each in self._delivered)

    @property
    def sequences(self) -> int:
        return len(self._delivered)

    @property
    def is_large(self) -> bool:
        return self.constraint is not None and (
            self.constraint.size > _LARGE_CONSTRAINT_BYTES
            or sum(map(len, self._request.quotable)) > _LARGE_TEXT_CHARACTERS
        )

    def start_message(self, sent: SentConstraints) -> Start:
        """The message that makes a worker start the job, or resume it after what has been delivered."""
        request = replace(self._request, delivered=self._delivered)
        return Start(
            self.number, request, self.constraint and sent.to_send(self.constraint), self._is_streamed
        )

    def deliver(self, events: list[Event]) -> None:
        for event in events:
            self._delivered[event.choice].add(event)
        self.unexplained_losses = 0
        self.mailbox.put(events, None)

    def fail(self, error: Exception) -> None:
        self.mailbox.put([], error)


class Mailbox:
    """Buffers one job's events until `Engine.generate` takes them."""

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
