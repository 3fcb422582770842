"""The reply structure that chat and completions share: a list of choices, and the usage."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import ClassVar

from deployments.wire.body import Json
from deployments.wire.generation import GenerationFields
from deployments.wire.reply import Reply, statuses, trace_entries
from replicas.events import Arguments, CallStart, Content, Delta, Event, Finish, Thinking, TokenLogprob


@dataclass
class Piece:
    """What a run of events adds to one choice."""

    text: str = ""
    thinking: str = ""
    calls: list[tuple[str | None, str]] = field(default_factory=list)
    """Names and arguments. A call that began in an earlier piece has no name."""
    logprobs: list[TokenLogprob] = field(default_factory=list)
    trace: list[Json] = field(default_factory=list)
    finish: Finish | None = None
    fields: list[Json] | None = None

    def add(self, event: Delta) -> None:
        self.logprobs += event.logprobs
        self.trace += trace_entries(event.trace)
        match event:
            case Thinking():
                self.thinking += event.text
            case Content():
                self.text += event.text
            case CallStart():
                self.calls.append((event.text, ""))
            case Arguments():
                name, arguments = self.calls.pop() if self.calls else (None, "")
                self.calls.append((name, arguments + event.text))

    @property
    def status(self) -> Json:
        fields = {} if self.fields is None else {"fields": self.fields}
        return statuses(self.finish) | fields if self.finish else {}


class ChoicesReply(Reply):
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, request: GenerationFields, request_id: str, prompt_lengths: list[int]) -> None:
        super().__init__(request_id)
        self._request = request
        self._prompt_tokens = sum(prompt_lengths)
        self._choice_count = request.n * len(prompt_lengths)
        self._finishes: list[Finish] = []
        self._field_writer = cache(request.field_writer)

    def _whole(self, events: list[Event]) -> Json:
        choices = [self._choice(i, piece, self._whole_fields(i, piece)) for i, piece in self._pieces(events)]
        return {**self._envelope(self.whole_object, choices), "usage": self._usage()}

    def chunks(self, events: Iterable[Event]) -> list[Json]:
        """One chunk for each choice that has events. The stream's last chunk has the usage."""
        chunks = [] if self._opened else self._opening_chunks()
        self._opened = True
        chunks += [self._chunk(i, piece, self._chunk_fields(i, piece)) for i, piece in self._pieces(events)]
        if len(self._finishes) == self._choice_count:
            if self._request.stream_options.include_usage:
                chunks.append(self._envelope(self.chunk_object, []))
            chunks[-1]["usage"] = self._usage()
        return chunks

    def _opening_chunks(self) -> list[Json]:
        return []

    def _finish_reason(self, finish: Finish) -> str:
        return finish.reason

    @abstractmethod
    def _whole_fields(self, index: int, piece: Piece) -> Json: ...

    @abstractmethod
    def _chunk_fields(self, index: int, piece: Piece) -> Json: ...

    @abstractmethod
    def _logprobs(self, index: int, tokens: list[TokenLogprob]) -> Json: ...

    def _pieces(self, events: Iterable[Event]) -> list[tuple[int, Piece]]:
        pieces: defaultdict[int, Piece] = defaultdict(Piece)
        for event in events:
            if isinstance(event, Finish):
                pieces[event.choice].finish = event
                self._finishes.append(event)
                if self._request.fields:
                    writer = self._field_writer(event.choice // self._request.n)
                    pieces[event.choice].fields = writer.entries(event.fields or ())
            else:
                pieces[event.choice].add(event)
        return sorted(pieces.items())

    def _choice(self, index: int, piece: Piece, fields: Json) -> Json:
        wants_logprobs = self._request.logprob_alternatives is not None
        return {
            "index": index,
            **fields,
            "logprobs": self._logprobs(index, piece.logprobs) if wants_logprobs else None,
            "finish_reason": piece.finish and self._finish_reason(piece.finish),
            **piece.status,
            **(
                {"stop_reason": stop}
                if piece.finish and (stop := piece.finish.stopped_by) is not None
                else {}
            ),
            **({"token_trace": piece.trace} if self._request.token_trace else {}),
        }

    def _chunk(self, index: int, piece: Piece, fields: Json) -> Json:
        return self._envelope(self.chunk_object, [self._choice(index, piece, fields)])

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        head = {"id": self.id, "object": kind, "created": self._created, "model": self._request.model}
        return {**head, "choices": choices}

    def _usage(self) -> Json:
        completion_tokens = sum(finish.completion_tokens for finish in self._finishes)
        # A prompt counts once, however many choices share it.
        cached_tokens = sum(f.cached_prompt_tokens for f in self._finishes if f.choice % self._request.n == 0)
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": self._prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": sum(f.thinking_tokens for f in self._finishes)},
        }
