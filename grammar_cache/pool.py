"""Compiles constraints in child processes that can be killed, and remembers the results."""

import asyncio
import multiprocessing
from collections.abc import Mapping
from typing import Any

from grammar_cache import child
from grammar_cache.cache import SingleFlightCache
from grammar_cache.compiled import CompiledConstraint
from grammar_cache.compiler import compile_constraint, judge
from grammar_cache.constraint import Constraint, cache_key
from grammar_cache.errors import ConstraintError
from grammar_cache.settings import PoolSettings
from grammar_cache.vocabulary import Vocabulary

# Importing xgrammar takes seconds, so children are forked from a parent that has done it and has no threads.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([child.__name__])


class _Worker:
    def __init__(self, vocabularies: Mapping[str, Vocabulary], settings: PoolSettings) -> None:
        self._pipe, childs_end = _PROCESSES.Pipe()
        arguments = (childs_end, vocabularies, settings.memory_bytes)
        self.process = _PROCESSES.Process(target=child.serve, args=arguments, daemon=True)
        self.process.start()
        childs_end.close()
        self._pipe.recv()

    def run(self, job: tuple[child.Work, str, tuple[Any, ...]]) -> Any:
        self._pipe.send(job)
        return self._pipe.recv()


class CompilerPool:
    def __init__(self, vocabularies: Mapping[str, Vocabulary], settings: PoolSettings) -> None:
        self._vocabularies = vocabularies
        self._settings = settings
        self._compiled = SingleFlightCache[CompiledConstraint](settings.cache_bytes, lambda each: each.size)
        self._workers: set[_Worker] = set()
        self._idle: asyncio.Queue[_Worker | Exception] = asyncio.Queue()
        self._hiring: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        for _ in range(self._settings.workers):
            self._idle.put_nowait(await self._new_worker())

    def close(self) -> None:
        for task in self._hiring:
            task.cancel()
        for worker in self._workers:
            worker.process.kill()

    async def compile(self, model_id: str, constraint: Constraint) -> CompiledConstraint:
        key = cache_key(model_id, constraint)
        return await self._compiled.get(key, lambda: self.run(compile_constraint, model_id, constraint))

    async def judge(self, model_id: str, constraint: Constraint, samples: list[str]) -> list[bool]:
        verdicts: list[bool] = await self.run(
            judge, model_id, await self.compile(model_id, constraint), samples
        )
        return verdicts

    async def run(self, work: child.Work, model_id: str, *arguments: Any) -> Any:
        """Calls `work` in a child, within the limits. Cancelling the call kills the child."""
        worker = await self._take_worker()
        try:
            async with asyncio.timeout(self._settings.timeout_s):
                result = await asyncio.to_thread(worker.run, (work, model_id, arguments))
        except BaseException as failure:
            self._replace(worker)
            if isinstance(failure, TimeoutError):
                raise ConstraintError(
                    f"The constraint did not compile within the limit of {self._settings.timeout_s:g} s. "
                    "Make it smaller or simpler.",
                    "compile_timeout",
                ) from None
            if isinstance(failure, EOFError | OSError):
                raise ConstraintError(
                    "The compiler crashed on this constraint, or passed its memory limit of "
                    f"{self._settings.memory_bytes / 1024**2:,.0f} MiB. Make it smaller or simpler.",
                    "compile_crashed",
                ) from None
            raise
        self._idle.put_nowait(worker)
        if isinstance(result, ConstraintError):
            raise result
        return result

    async def _take_worker(self) -> _Worker:
        while True:
            worker = await self._idle.get()
            if isinstance(worker, Exception):
                self._hire()
                raise RuntimeError("A compiler process could not be started.") from worker
            if worker.process.is_alive():
                return worker
            self._replace(worker)  # it died while idle, which is no fault of the request in hand

    def _replace(self, worker: _Worker) -> None:
        worker.process.kill()
        self._workers.remove(worker)
        self._hire()

    def _hire(self) -> None:
        async def hire() -> None:
            try:
                self._idle.put_nowait(await self._new_worker())
            except Exception as error:
                self._idle.put_nowait(error)

        task = asyncio.create_task(hire())
        self._hiring.add(task)
        task.add_done_callback(self._hiring.discard)

    async def _new_worker(self) -> _Worker:
        worker = await asyncio.to_thread(_Worker, self._vocabularies, self._settings)
        self._workers.add(worker)
        return worker
