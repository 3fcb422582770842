"""The engine's side of the mask process: it orders masks, and takes those that have come."""

import time
from collections import deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, WeakSet, finalize

from grammar_cache.compile.masks import Masks
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.matcher import shared_start
from grammar_cache.pool.children import Child
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.masking.messages import Ask, Order, Orders, Reply, Rows
from replicas.masking.server import serve

MASK_LIMIT_S = 3.0
"""Of CPU time, for one token. Past it the request fails, and the process is replaced."""

Job = TypeVar("Job", bound=Hashable)


class Wanted(NamedTuple):
    answer: Hashable
    guide: Guide
    draft: tuple[int, ...]


@dataclass
class _Answer:
    number: int
    sent: list[int] = field(default_factory=list)
    """The tokens that the process knows of."""
    rows: Rows | None = None


class MaskClient(Generic[Job]):
    """A job has one order out at a time, and its answers must not move on until the reply has come."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.failures: dict[Job, Exception] = {}
        """For the owner to take."""
        self._vocabulary = vocabulary
        self._numbers = count()
        self._answers: dict[Hashable, _Answer] = {}
        self._ended: deque[int] = deque()
        self._suspects: WeakSet[Job] = WeakSet()
        self._start_process()

    @property
    def awaited(self) -> set[Job]:
        """The jobs whose orders are out."""
        return {job for job, _ in self._out.values()}

    def order(self, wanted: Mapping[Job, list[Wanted]]) -> None:
        new = [self._order(job, answers) for job, answers in wanted.items()]
        ended = [self._ended.popleft() for _ in range(len(self._ended))]
        if new or ended:
            with suppress(OSError):  # it has died, which `receive` will find
                self._child.pipe.send(Orders(new, ended, reply_singly=bool(self._suspects)))

    def receive(self, seconds: float = 0, until: set[Job] | None = None) -> None:
        """Takes in what has come. Waits that long for the replies of `until`, or else for any."""
        end = time.monotonic() + seconds
        while self._out:
            is_done = until is not None and until.isdisjoint(self.awaited)
            if not self._child.pipe.poll(0 if is_done else max(end - time.monotonic(), 0)):
                return
            try:
                for reply in self._child.pipe.recv():
                    self._take_in(reply)
            except (EOFError, OSError):
                self._recover_from_crash()
            until = until or set()

    def has_rows(self, answer: Hashable) -> bool:
        return answer in self._answers and self._answers[answer].rows is not None

    def take_rows(self, answer: Hashable) -> Rows | None:
        if not (known := self._answers.get(answer)):
            return None
        rows, known.rows = known.rows, None
        return rows

    def forget(self, answer: Hashable) -> None:
        if known := self._answers.pop(answer, None):
            self._ended.append(known.number)
            if any(known is each for _, answers in self._out.values() for each in answers):
                self.order({})  # so that the work stops now

    def _order(self, job: Job, wanted: list[Wanted]) -> Order:
        masks, source = wanted[0].guide.state.constraint.masks, None
        if masks not in self._grammars:
            self._grammars[masks] = next(self._numbers)
            finalize(masks, self._ended.append, self._grammars[masks])
            source = masks.ebnf
        order = Order(next(self._numbers), self._grammars[masks], source, list(map(self._ask, wanted)))
        self._out[order.number] = job, [self._answers[each.answer] for each in wanted]
        return order

    def _ask(self, wanted: Wanted) -> Ask:
        answer, guide = self._answers.get(wanted.answer), wanted.guide
        if answer is None:
            answer = self._answers[wanted.answer] = _Answer(next(self._numbers))
        keep = shared_start(answer.sent, guide.token_ids)
        token_ids = guide.token_ids[keep:]
        answer.sent[keep:] = token_ids
        return Ask(answer.number, guide.skips_space, keep, token_ids, wanted.draft)

    def _take_in(self, reply: Reply) -> None:
        job, answers = self._out.pop(reply.number)
        self._suspects.discard(job)
        if isinstance(reply.result, Exception):
            self.failures[job] = reply.result
        else:
            for answer, rows in zip(answers, reply.result, strict=True):
                answer.rows = rows
        if reply.is_last:
            self._replace_process()

    def _recover_from_crash(self) -> None:
        """Orders are served in turn, so the oldest is the likely cause. It gets one more try."""
        job, _ = next(iter(self._out.values()))
        if job in self._suspects:
            self.failures[job] = RuntimeError("The mask process crashed twice on this request.")
        self._suspects.add(job)
        self._replace_process()

    def _replace_process(self) -> None:
        self._child.reap()
        for answer in self._answers.values():
            answer.sent = []
        self._start_process()

    def _start_process(self) -> None:
        self._child = Child(serve, {"": self._vocabulary}, MASK_LIMIT_S)
        self._grammars: WeakKeyDictionary[Masks, int] = WeakKeyDictionary()
        self._out: dict[int, tuple[Job, list[_Answer]]] = {}
