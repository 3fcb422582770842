"""What runs in the mask process.

One thread works through the orders. When one takes long, that thread is left to it and a new one takes the
rest, which works since xgrammar releases the GIL. The main thread reads the pipe and keeps the time.
"""

import os
import signal
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import NamedTuple

import torch
import xgrammar

from grammar_cache.compile.masks import load_masks
from grammar_cache.errors import TooSlowError
from grammar_cache.guiding.matcher import Matcher
from grammar_cache.pool.children import limit_memory
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.masking.messages import Ask, Orders, Reply, Rows

_PATIENCE_S = 0.01
"""By the clock. After it, the orders behind a slow one get a new thread."""
_DRAFT_S = 0.05
"""The rest of a draft is not worth more CPU time."""
_LOAD_FACTOR = 10
"""Loading a grammar may take this many times the limit for one mask."""
_LOWER_PRIORITY_AFTER_S = 0.25
_NICENESS = 10
_MEMORY_BYTES = 16 * 2**30
"""Of address space, of which each thread's heap reserves far more than it uses."""


def serve(pipe: Connection, vocabularies: Mapping[str, Vocabulary], limit_s: float) -> None:
    limit_memory(_MEMORY_BYTES)
    [vocabulary] = vocabularies.values()
    _Server(pipe, vocabulary, limit_s).run()


@dataclass
class _Grammar:
    ebnf: str
    ready: xgrammar.CompiledGrammar | None = None
    loading: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _Answer:
    matcher: Matcher | None = None
    has_ended: bool = False


class _Task(NamedTuple):
    """An order, with what its numbers stand for."""

    number: int
    grammar: _Grammar
    asks: list[tuple[Ask, _Answer]]


class _Server:
    def __init__(self, pipe: Connection, vocabulary: Vocabulary, limit_s: float) -> None:
        self.vocabulary = vocabulary
        self.limit_s = limit_s
        self.queue: SimpleQueue[_Task] = SimpleQueue()
        self._grammars: dict[int, _Grammar] = {}
        self._answers: dict[int, _Answer] = {}
        self._unanswered: set[int] = set()
        self._unsent: list[Reply] = []
        self._replies_singly = False
        self._pipe = pipe
        self._sending = threading.Lock()
        self._workers = [_Worker(self)]
        """The last one takes new orders."""

    def run(self) -> None:
        while True:
            if self._pipe.poll(_PATIENCE_S if self._unanswered else None):
                self._take(self._pipe.recv())
            else:
                self.send()
            if self._workers[-1].step_aside_if_slow():
                self._workers.append(_Worker(self))
            self._workers = [worker for worker in self._workers if worker.is_alive()]
            for worker in self._workers[:-1]:
                worker.enforce_limit()

    def send(self, *replies: Reply, may_wait: bool = False) -> None:
        """A message costs more than a mask, so replies that `may_wait` go with the next ones."""
        with self._sending:
            self._unsent += replies
            if self._unsent and (self._replies_singly or not may_wait):
                self._unanswered.difference_update(reply.number for reply in self._unsent)
                self._pipe.send(self._unsent)
                self._unsent = []

    def _take(self, orders: Orders) -> None:
        self._replies_singly = orders.reply_singly
        for number in orders.ended:
            self._grammars.pop(number, None)
            self._answers.pop(number, _Answer()).has_ended = True
        for order in orders.new:
            if order.ebnf:
                self._grammars[order.grammar] = _Grammar(order.ebnf)
            asks = [(ask, self._answers.setdefault(ask.answer, _Answer())) for ask in order.asks]
            self._unanswered.add(order.number)
            self.queue.put(_Task(order.number, self._grammars[order.grammar], asks))


class _Worker(threading.Thread):
    def __init__(self, server: _Server) -> None:
        super().__init__(daemon=True)
        self._server = server
        self._lock = threading.Lock()
        self._task: _Task | None = None
        self._is_aside = False
        self._task_began = (0.0, 0.0)
        """By the clock, and in CPU time."""
        self._deadline = 0.0
        """In CPU time, for the token that it is at."""
        self.start()

    def run(self) -> None:
        is_aside = False
        while not is_aside:
            task = self._server.queue.get()
            self._task_began = time.monotonic(), time.thread_time()
            self._deadline = time.thread_time() + _LOAD_FACTOR * self._server.limit_s
            self._task = task
            try:
                grammar = self._loaded(task.grammar)
                reply = Reply(task.number, [self._rows(grammar, *each) for each in task.asks])
            except Exception as error:
                reply = Reply(task.number, error)
            with self._lock:
                self._task, is_aside = None, self._is_aside
            self._server.send(reply, may_wait=not (is_aside or self._server.queue.empty()))

    def step_aside_if_slow(self) -> bool:
        with self._lock:
            self._is_aside = bool(self._task) and time.monotonic() - self._task_began[0] > _PATIENCE_S
            return self._is_aside

    def enforce_limit(self) -> None:
        with self._lock:
            if not (self._task and self.ident and self.native_id):
                return
            spent = time.clock_gettime(time.pthread_getcpuclockid(self.ident))
            if spent - self._task_began[1] > _LOWER_PRIORITY_AFTER_S:
                os.setpriority(os.PRIO_PROCESS, self.native_id, max(_NICENESS, os.nice(0)))
            if spent > self._deadline:
                signal.alarm(1)  # which ends us, should the pipe be full
                error = TooSlowError.after(self._server.limit_s)
                self._server.send(Reply(self._task.number, error, is_last=True))
                os._exit(0)

    def _loaded(self, grammar: _Grammar) -> xgrammar.CompiledGrammar:
        with grammar.loading:
            grammar.ready = grammar.ready or load_masks(grammar.ebnf, self._server.vocabulary)
            return grammar.ready

    def _rows(self, grammar: xgrammar.CompiledGrammar, ask: Ask, answer: _Answer) -> Rows:
        began = self._begin_token(answer)
        answer.matcher = matcher = answer.matcher or Matcher(grammar, ask.skips_space)
        matcher.rewind(ask.keep)
        for token_id in ask.token_ids:
            began = self._begin_token(answer)
            matcher.take(token_id)
        shape = xgrammar.get_bitmask_shape(1 + len(ask.draft), len(self._server.vocabulary.tokens))
        bitmask, rows = torch.empty(shape, dtype=torch.int32), 1
        matcher.fill(bitmask, 0)
        for token_id in ask.draft:
            if self._begin_token(answer) - began > _DRAFT_S:
                break
            matcher.take(token_id)
            matcher.fill(bitmask, rows)
            rows += 1
        return Rows(bitmask.numpy()[:rows], time.thread_time() - began)

    def _begin_token(self, answer: _Answer) -> float:
        if answer.has_ended:
            raise ConnectionAbortedError("The answer's job has ended.")
        now = time.thread_time()
        self._deadline = now + self._server.limit_s
        return now
