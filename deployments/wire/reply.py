"""From a replica's events to a reply, whole or in chunks. Each wire format words its own."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from deployments.wire.body import Json
from replicas.events import Event, TokenLogprob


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


def _entry(token: TokenLogprob) -> Json:
    text = token.token.decode(errors="replace")
    return {"token": text, "logprob": token.logprob, "bytes": list(token.token)}
