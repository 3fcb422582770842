"""A replica's engine and workers without Ray or HTTP, for a benchmark to call."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil
from tqdm.asyncio import tqdm_asyncio

from grammar_cache.compiled import CompiledConstraint
from replicas.events import Content, Event, Finish
from replicas.request import GenerationRequest
from replicas.settings import EngineSettings
from replicas.supervisor.engine import Engine


class Job(NamedTuple):
    request: GenerationRequest
    constraint: CompiledConstraint | None = None


class Answer(NamedTuple):
    events: list[Event]
    seconds: float

    @property
    def text(self) -> str:
        return "".join(event.text for event in self.events if isinstance(event, Content))

    @property
    def finish(self) -> Finish:
        [finish] = [event for event in self.events if isinstance(event, Finish)]
        return finish


async def run_job(engine: Engine, job: Job) -> Answer:
    started = time.perf_counter()
    events = [event async for events in engine.generate(*job) for event in events]
    return Answer(events, time.perf_counter() - started)


def processes_of(engine: Engine) -> dict[str, list[psutil.Process]]:
    workers = [psutil.Process(worker.child.pid) for worker in engine.workers.processes]
    return {"engine": [psutil.Process(engine.process.pid)], "workers": workers}


def cpu_seconds(groups: dict[str, list[psutil.Process]]) -> dict[str, float]:
    return {name: sum(sum(each.cpu_times()[:2]) for each in group) for name, group in groups.items()}


class BareEngine:
    def __init__(self, engine: Engine, loop: asyncio.Runner) -> None:
        self._engine, self._loop = engine, loop
        self.device = engine.device

    def run(self, jobs: list[Job], concurrency: int | None = None, name: str | None = None) -> list[Answer]:
        """Starts the jobs in order, and waits for all of them. A `name` turns on a progress bar."""
        slots = asyncio.Semaphore(concurrency or len(jobs))

        async def answer(job: Job) -> Answer:
            async with slots:
                return await run_job(self._engine, job)

        async def answer_all() -> list[Answer]:
            tasks = [asyncio.create_task(answer(job)) for job in jobs]
            answers: list[Answer] = await tqdm_asyncio.gather(*tasks, desc=name, disable=name is None)
            return answers

        return self._loop.run(answer_all())

    def totals(self) -> dict[str, float]:
        """The replica's counters, and the CPU seconds of the `engine` and the `workers`."""
        return self._engine.stats() | cpu_seconds(processes_of(self._engine))

    def resident_bytes(self) -> int:
        """The resident memory of the engine's process."""
        return psutil.Process(self._engine.process.pid).memory_info().rss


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
