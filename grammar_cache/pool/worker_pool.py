"""A fixed number of worker processes. One that passes a limit is killed and replaced."""

import asyncio
import pickle
import signal
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from grammar_cache.errors import CompilerBugError, CompilerLostError, ConstraintError, PoolBusyError
from grammar_cache.forking.children import Child, Preload
from grammar_cache.pool.worker import Limits, WorkItem
from grammar_cache.tokens.vocabulary import Vocabulary

STALL_S = 15
STALL_CPU_S = 0.5
"""Work that gets less CPU time than this in `STALL_S` is starved, and fails with `PoolBusyError`."""


class OutOfCpuTime(Exception):
    pass


@lru_cache(maxsize=32)
def _preload_of(vocabulary: Vocabulary) -> Preload:
    return Preload("grammar_cache.pool.worker:preload", pickle.dumps(vocabulary))


class _Worker(Child):
    def __init__(self, vocabularies: Mapping[str, Vocabulary], limits: Limits) -> None:
        preloads = {model_id: _preload_of(each) for model_id, each in vocabularies.items()}
        super().__init__("grammar_cache.pool.worker:serve", preloads, limits)
        self.model_ids = set(vocabularies)

    def run(self, item: WorkItem) -> Any:
        self.pipe.send(item)
        return self.pipe.recv()

    async def run_while_it_progresses(self, item: WorkItem) -> Any:
        running, spent = asyncio.ensure_future(asyncio.to_thread(self.run, item)), self.cpu_seconds()
        try:
            while not (await asyncio.wait([running], timeout=STALL_S))[0]:
                before, spent = spent, self.cpu_seconds()
                if spent - before < STALL_CPU_S:
                    raise PoolBusyError
            return running.result()
        finally:
            running.cancel()


class WorkerPool:
    """Serves the newest waiter first, so a burst of slow work delays later work by only one piece."""

    def __init__(
        self, vocabularies: Mapping[str, Vocabulary], size: int, max_waiting: int, limits: Limits
    ) -> None:
        self._vocabularies = vocabularies
        self._size = size
        self._max_waiting = max_waiting
        self._limits = limits
        self._workers: set[_Worker] = set()
        self._idle: list[_Worker | Exception] = []
        self._waiting: list[asyncio.Future[_Worker | Exception]] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    async def start(self) -> None:
        for _ in range(self._size):
            self._offer(await self._new_worker())

    def close(self) -> None:
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        for worker in self._workers:
            worker.reap()

    async def run(self, item: WorkItem, finish_if_cancelled: bool = False) -> Any:
        """Runs `item` in a worker. Cancelling the call kills the worker, unless `finish_if_cancelled`."""
        running = self._run_on(await self._take_worker(item[1]), item)
        return await (asyncio.shield(self._in_background(running)) if finish_if_cancelled else running)

    async def _run_on(self, worker: _Worker, item: WorkItem) -> Any:
        try:
            result = await worker.run_while_it_progresses(item)
        except BaseException as failure:
            self._replace(worker)
            if isinstance(failure, EOFError | OSError):
                raise self._cause_of(await asyncio.to_thread(worker.reap)) from None
            raise
        self._offer(worker)
        if isinstance(result, ConstraintError | CompilerBugError):
            raise result
        return result

    def _cause_of(self, exit_code: int) -> Exception:
        if exit_code == -signal.SIGPROF:
            return OutOfCpuTime()
        return (CompilerLostError if -exit_code in (signal.SIGKILL, signal.SIGTERM) else ConstraintError)(
            "The compiler crashed on this constraint, or passed its memory limit of "
            f"{self._limits.memory_bytes / 1024**2:,.0f} MiB. Make it smaller or simpler.",
            "compile_crashed",
        )

    async def _take_worker(self, model_id: str) -> _Worker:
        while True:
            worker = self._idle.pop() if self._idle else await self._wait()
            if isinstance(worker, Exception):
                self._in_background(self._start_worker())
                raise RuntimeError("A compiler process could not be started.") from worker
            # An idle worker sends nothing, so its pipe is readable only if it has died.
            if model_id in worker.model_ids and not worker.pipe.poll():
                return worker
            self._replace(worker)

    async def _wait(self) -> _Worker | Exception:
        if len(self._waiting) >= self._max_waiting:
            raise PoolBusyError
        turn: asyncio.Future[_Worker | Exception] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            return await asyncio.shield(turn)
        except asyncio.CancelledError:
            if turn.done():
                self._offer(turn.result())
            else:
                self._waiting.remove(turn)
            raise

    def _offer(self, worker: _Worker | Exception) -> None:
        if self._waiting:
            self._waiting.pop().set_result(worker)
        else:
            self._idle.append(worker)

    def _replace(self, worker: _Worker) -> None:
        worker.kill()
        self._workers.remove(worker)
        if not self._is_closed:
            self._in_background(asyncio.to_thread(worker.reap))
            self._in_background(self._start_worker())

    async def _start_worker(self) -> None:
        try:
            self._offer(await self._new_worker())
        except Exception as error:
            self._offer(error)

    async def _new_worker(self) -> _Worker:
        worker = await asyncio.to_thread(_Worker, dict(self._vocabularies), self._limits)
        self._workers.add(worker)
        return worker

    def _in_background(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        with suppress(asyncio.CancelledError):
            task.exception()  # or asyncio would log the exception of a task whose caller has left
