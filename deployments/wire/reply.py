"""From a replica's events to a reply, whole or in chunks. Each wire format words its own choices."""

import time
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from deployments.wire.body import Json
from deployments.wire.generation import GenerationFields
from replicas.events import Content, Event, Finish, TokenLogprob


@dataclass
class Piece:
    """What a run of events adds to one choice."""

    text: str = ""
    logprobs: list[TokenLogprob] = field(default_factory=list)
    finish: Finish | None = None

    @property
    def status(self) -> Json:
        status = self.finish and self.finish.constraint_status
        return {"constraint_status": status} if status else {}


class Reply(ABC):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, request: GenerationFields, prompts: list[list[int]]) -> None:
        self.id = f"{self.id_prefix}-{uuid.uuid4().hex}"
        self._request = request
        self._created = int(time.time())
        self._prompt_tokens = sum(map(len, prompts))
        self._choice_count = request.n * len(prompts)
        self._finishes: list[Finish] = []
        self._opened = False

    def whole(self, events: Iterable[Event]) -> Json:
        choices = [self._choice(i, piece, self._whole_fields(piece)) for i, piece in self._pieces(events)]
        return {**self._envelope(self.whole_object, choices), "usage": self._usage()}

    def chunks(self, events: Iterable[Event]) -> list[Json]:
        """One chunk for each choice that `events` moved on. The stream's last chunk has the usage."""
        chunks = [] if self._opened else self._opening_chunks()
        self._opened = True
        chunks += [self._chunk(i, piece, self._chunk_fields(piece)) for i, piece in self._pieces(events)]
        if len(self._finishes) == self._choice_count:
            if self._request.stream_options.include_usage:
                chunks.append(self._envelope(self.chunk_object, []))
            chunks[-1]["usage"] = self._usage()
        return chunks

    def _opening_chunks(self) -> list[Json]:
        return []

    @abstractmethod
    def _whole_fields(self, piece: Piece) -> Json: ...

    @abstractmethod
    def _chunk_fields(self, piece: Piece) -> Json: ...

    @abstractmethod
    def _logprobs(self, index: int, tokens: list[TokenLogprob]) -> Json: ...

    def _pieces(self, events: Iterable[Event]) -> list[tuple[int, Piece]]:
        pieces: defaultdict[int, Piece] = defaultdict(Piece)
        for event in events:
            piece = pieces[event.choice]
            match event:
                case Content():
                    piece.text += event.text
                    piece.logprobs += event.logprobs
                case Finish():
                    piece.finish = event
                    self._finishes.append(event)
        return sorted(pieces.items())

    def _choice(self, index: int, piece: Piece, fields: Json) -> Json:
        wants_logprobs = self._request.logprob_alternatives is not None
        return {
            "index": index,
            **fields,
            "logprobs": self._logprobs(index, piece.logprobs) if wants_logprobs else None,
            "finish_reason": piece.finish and piece.finish.reason,
            **piece.status,
        }

    def _chunk(self, index: int, piece: Piece, fields: Json) -> Json:
        return self._envelope(self.chunk_object, [self._choice(index, piece, fields)])

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self.id,
            "object": kind,
            "created": self._created,
            "model": self._request.model,
            "choices": choices,
        }

    def _usage(self) -> Json:
        completion_tokens = sum(finish.completion_tokens for finish in self._finishes)
        # A prompt counts once, however many choices share it.
        cached_tokens = sum(f.cached_prompt_tokens for f in self._finishes if f.choice % self._request.n == 0)
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": self._prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
        }
