"""From a replica's events to a reply, whole or in chunks. Each wire format words its own."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from deployments.wire.body import Json
from replicas.events import Event, TokenLogprob, TracedToken


class Reply(ABC):
    id_prefix: ClassVar[str]

    def __init__(self, request_id: str) -> None:
        self.id = f"{self.id_prefix}{request_id}"
        self._created = int(time.time())
        self._opened = False

    @abstractmethod
    def whole(self, events: Iterable[Event]) -> Json:
        """The reply to all of a request's events."""

    @abstractmethod
    def chunks(self, events: Iterable[Event]) -> list[Json]:
        """What a stream sends for its next events."""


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
