"""Turns a replica's events into a reply, whole or in chunks. Each wire format has its own subclass."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from deployments.wire.body import Json
from replicas.events import Content, Event, Finish, TokenLogprob, TracedToken


class Reply(ABC):
    id_prefix: ClassVar[str]

    def __init__(self, request_id: str) -> None:
        self.id = f"{self.id_prefix}{request_id}"
        self._created = int(time.time())
        self._opened = False

    def whole(self, events: Iterable[Event]) -> Json:
        """The reply to all of a request's events.

        The start of a withheld answer is left out, since some clients would repair it and return a value.
        """
        events = list(events)
        withheld = {event.choice for event in events if isinstance(event, Finish) and event.is_withheld}
        return self._whole(
            [each for each in events if not (isinstance(each, Content) and each.choice in withheld)]
        )

    @abstractmethod
    def chunks(self, events: Iterable[Event]) -> list[Json]:
        """What a stream sends for its next events."""

    @abstractmethod
    def _whole(self, events: list[Event]) -> Json: ...


def statuses(finish: Finish) -> Json:
    """Our own keys that say how a choice ended."""
    constraint = {"constraint_status": finish.constraint_status} if finish.constraint_status else {}
    return constraint | ({"reasoning_status": "truncated"} if finish.thought_is_cut else {})


def logprob_entries(tokens: Iterable[TokenLogprob]) -> list[Json]:
    return [{**_entry(token), "top_logprobs": list(map(_entry, token.alternatives))} for token in tokens]


def trace_entries(tokens: Iterable[TracedToken]) -> list[Json]:
    return [
        {**_spelled(each.token), "how": each.how, "step": each.step, "seconds": round(each.seconds, 4)}
        for each in tokens
    ]


def _entry(token: TokenLogprob) -> Json:
    return {**_spelled(token.token), "logprob": token.logprob}


def _spelled(token: bytes) -> Json:
    return {"token": token.decode(errors="replace"), "bytes": list(token)}
