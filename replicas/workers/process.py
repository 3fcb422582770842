"""A worker process's entry point: runs a `Worker` between its channels to the engine and the supervisor.

The process is forked from the fork server, which has run `preload`.
"""

import asyncio
import os
from collections.abc import Mapping
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

from tokenizers import Tokenizer

from grammar_cache.compile.compiler import warm_up
from grammar_cache.forking.children import limit_memory
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.pretrained import read_tokenizer
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.engine.garbage import tune_garbage_collector
from replicas.ipc.channel import Channel
from replicas.ipc.heartbeat import Heartbeat
from replicas.ipc.messages import Abort, Start, StepReport
from replicas.model.checkpoints.files import model_folder
from replicas.settings import EngineSettings
from replicas.speculation.proposer import SpeculationContext
from replicas.workers.lanes import Lane
from replicas.workers.masks import MaskRows
from replicas.workers.worker import Worker

_MEMORY_BYTES = 16 << 30
# A chunk costs milliseconds of CPU on its way through Ray, and no reader needs more than twenty a second.
_TICK_S = 0.05
# All of a replica's streams share this rate, so with many streams each gets fewer, longer chunks.
_CHUNKS_PER_SECOND = 160
_LONGEST_STREAM_INTERVAL_S = 0.5
_WHOLE_INTERVAL_S = 1.0
"""How often an unstreamed answer goes to the supervisor, so that little is lost if the worker dies."""


def preload(model_id: str) -> tuple[Vocabulary, Tokenizer]:
    vocabulary = load_vocabulary(folder := model_folder(model_id), CALL_MARKERS)
    warm_up(vocabulary)
    return vocabulary, read_tokenizer(folder).backend_tokenizer


def serve(
    pipe: Connection, preloaded: Mapping[str, Any], settings: EngineSettings, lane: Lane, workers: int
) -> None:
    """`workers` is the number of workers in this lane."""
    limit_memory(_MEMORY_BYTES)
    os.nice(lane.niceness)
    engine, masks, heartbeat = recv_handle(pipe), recv_handle(pipe), Heartbeat(recv_handle(pipe))
    [(vocabulary, tokenizer)] = preloaded.values()
    context = SpeculationContext(settings, vocabulary, tokenizer)
    worker = Worker(
        context, MaskRows(masks, vocabulary), heartbeat, lane, settings.constraint_cache_bytes // workers
    )
    tune_garbage_collector()
    heartbeat.excuse_full_collections()
    _WorkerServer(worker, heartbeat, os.dup(pipe.fileno()), engine, workers).run()


class _WorkerServer:
    def __init__(
        self, worker: Worker, heartbeat: Heartbeat, supervisor: int, engine: int, workers: int
    ) -> None:
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self._loop.set_exception_handler(_crash)
        self._worker, self._heartbeat, self._workers = worker, heartbeat, workers
        self._supervisor = Channel(supervisor, self._receive, on_close=partial(os._exit, 0))
        self._engine = Channel(engine, self._receive, on_close=lambda: None)  # the supervisor will end us
        self._is_working = False
        self._ticking: set[float] = set()
        """The intervals that already have a tick scheduled."""

    def run(self) -> None:
        self._loop.run_forever()

    def _receive(self, message: Start | Abort | StepReport) -> None:
        match message:
            case StepReport():
                self._worker.handle_report(message)
            case Start():
                self._worker.start(message)
            case Abort(job):
                self._worker.abort(job)
        self._send()

    def _work(self) -> None:
        self._is_working = False
        self._worker.work_in_background()
        self._send()

    def _tick(self, interval_s: float) -> None:
        self._ticking.remove(interval_s)
        self._heartbeat.beat()
        streams = self._workers * self._worker.streams
        self._worker.gather_events(
            min(streams / _CHUNKS_PER_SECOND, _LONGEST_STREAM_INTERVAL_S), _WHOLE_INTERVAL_S
        )
        self._send()

    def _send(self) -> None:
        """Sends the worker's pending messages, and schedules its background work and its next tick."""
        if reply := self._worker.take_reply():
            self._engine.send(reply)
        if updates := self._worker.take_updates():
            self._supervisor.send(updates)
        if self._worker.has_background_work and not self._is_working:
            self._is_working = True
            self._loop.call_later(0, self._work)  # unlike `call_soon`, runs after any waiting report
        # On a CPU each wake-up stalls one of the model's threads, so ticks are fast only for streams.
        interval_s = _TICK_S if self._worker.streams else _WHOLE_INTERVAL_S
        if self._worker.jobs and interval_s not in self._ticking:
            self._ticking.add(interval_s)
            self._loop.call_later(interval_s, self._tick, interval_s)


def _crash(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> NoReturn:
    """Exits on an error outside any job, since the worker's state is suspect.

    Its jobs are replayed elsewhere.
    """
    loop.default_exception_handler(context)
    os._exit(1)
