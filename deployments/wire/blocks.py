"""A reply that is a list of blocks, each a thought, a text or a call, as in Responses and Messages."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from deployments.dialect.message import new_call_id
from deployments.wire.body import Json
from deployments.wire.generation import GenerationFields
from deployments.wire.reply import Reply, statuses, trace_entries
from replicas.events import Arguments, CallStart, Content, Delta, Event, Finish, Thinking


class Extras:
    """Our own keys on a reply that has one answer and no list of choices."""

    def __init__(self, request: GenerationFields) -> None:
        self._request = request
        self._trace: list[Json] = []

    def add(self, piece: Delta) -> None:
        self._trace += trace_entries(piece.trace)

    def at(self, finish: Finish) -> Json:
        extras = statuses(finish)
        if self._request.fields:
            extras["fields"] = self._request.field_writer().entries(finish.fields or ())
        if self._request.token_trace:
            extras["token_trace"] = self._trace
        return extras


@dataclass
class Block:
    kind: type[Delta]
    text: str = field(default="", init=False)
    is_cut: bool = field(default=False, init=False)
    call_id: str = field(default_factory=new_call_id, init=False)


_B = TypeVar("_B", bound=Block)


class BlockReply(Reply, Generic[_B]):
    """Decides where blocks begin and end. `_open`, `_write` and `_close` act on the last block."""

    def __init__(self, request_id: str, prompt_tokens: int, extras: Extras) -> None:
        super().__init__(request_id)
        self._prompt_tokens = prompt_tokens
        self._extras = extras
        self._blocks: list[_B] = []

    def chunks(self, events: Iterable[Event]) -> list[Json]:
        chunks = [] if self._opened else [*self._begin()]
        self._opened = True
        for event in events:
            chunks += self._follow(event)
        return chunks

    def _follow(self, event: Event) -> Iterator[Json]:
        last = self._blocks[-1].kind if self._blocks else None
        if isinstance(event, Finish):
            # Clients expect a text block, even an empty one. A withheld answer gets none, or they would parse
            # it.
            if last in (None, Thinking) and not event.is_withheld:
                yield from self._next_block(Content)
            if self._blocks:
                self._blocks[-1].is_cut |= self._cuts_last_block(event)
                yield from self._close()
            yield from self._finish(event)
            return
        self._extras.add(event)
        if isinstance(event, CallStart):
            yield from self._next_block(Arguments, event.text)
        elif event.text:
            if last is not type(event):
                yield from self._next_block(type(event))
            yield from self._write(event)
        if isinstance(event, Thinking) and event.is_cut and self._blocks:
            self._blocks[-1].is_cut = True

    def _cuts_last_block(self, finish: Finish) -> bool:
        is_cut = finish.reason == "length" or finish.constraint_status == "truncated"
        return is_cut and self._blocks[-1].kind is not Thinking

    def _next_block(self, kind: type[Delta], tool: str = "") -> Iterator[Json]:
        if self._blocks:
            yield from self._close()
        self._blocks.append(self._new_block(kind, tool))
        yield from self._open()

    @abstractmethod
    def _new_block(self, kind: type[Delta], tool: str) -> _B: ...

    @abstractmethod
    def _begin(self) -> Iterator[Json]: ...

    @abstractmethod
    def _open(self) -> Iterator[Json]: ...

    @abstractmethod
    def _write(self, piece: Delta) -> Iterator[Json]: ...

    @abstractmethod
    def _close(self) -> Iterator[Json]: ...

    @abstractmethod
    def _finish(self, finish: Finish) -> Iterator[Json]: ...
