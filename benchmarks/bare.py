"""A replica's engine and workers without Ray or HTTP, for a benchmark to call."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil
from tqdm.asyncio import tqdm_asyncio

from grammar_cache.compiled import CompiledConstraint
from replicas.events import Event
from replicas.request import GenerationRequest
from replicas.settings import EngineSettings
from replicas.supervisor.engine import Engine


class Job(NamedTuple):
    request: GenerationRequest
    constraint: CompiledConstraint | None = None


class Answer(NamedTuple):
    events: list[Event]
    seconds: float


class BareEngine:
    def __init__(self, engine: Engine, loop: asyncio.Runner) -> None:
        self._engine, self._loop = engine, loop
        self.device = engine.device

    def run(self, jobs: list[Job], concurrency: int | None = None, name: str | None = None) -> list[Answer]:
        """Starts the jobs in order, and waits for all of them. A `name` turns on a progress bar."""
        slots = asyncio.Semaphore(concurrency or len(jobs))

        async def answer(job: Job) -> Answer:
            async with slots:
                started = time.perf_counter()
                events = [event async for events in self._engine.generate(*job) for event in events]
                return Answer(events, time.perf_counter() - started)

        async def answer_all() -> list[Answer]:
            tasks = [asyncio.create_task(answer(job)) for job in jobs]
            answers: list[Answer] = await tqdm_asyncio.gather(*tasks, desc=name, disable=name is None)
            return answers

        return self._loop.run(answer_all())

    def totals(self) -> dict[str, float]:
        """The replica's counters, and the CPU seconds of the `engine` and the `workers`."""
        workers_s = sum(each.child.cpu_seconds() for each in self._engine.workers.processes)
        return self._engine.stats() | {"engine": sum(self._process.cpu_times()[:2]), "workers": workers_s}

    def resident_bytes(self) -> int:
        """The resident memory of the engine's process."""
        return self._process.memory_info().rss

    @property
    def _process(self) -> psutil.Process:
        return psutil.Process(self._engine.process.pid)


@contextmanager
def bare_engine(settings: EngineSettings, kind: type[Engine] = Engine) -> Iterator[BareEngine]:
    async def close() -> None:
        engine.close()

    with asyncio.Runner() as loop:
        engine = loop.run(kind.start(settings))
        try:
            yield BareEngine(engine, loop)
        finally:
            loop.run(close())
