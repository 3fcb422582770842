"""A fixed number of worker processes. One that passes a limit is killed and replaced."""

import asyncio
import multiprocessing
import signal
from collections.abc import Mapping
from typing import Any

from grammar_cache.errors import CompilerLostError, ConstraintError, PoolBusyError
from grammar_cache.pool.worker import Limits, OutOfSlice, WorkItem, serve
from grammar_cache.tokens.vocabulary import Vocabulary

# Importing xgrammar takes seconds, so children are forked from a parent that has done it and has no threads.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([serve.__module__])

# The timeout counts CPU time. A child that is blocked, or short of a core, gets this many times as long.
_CLOCK_ALLOWANCE = 3


class _Worker:
    def __init__(self, vocabularies: Mapping[str, Vocabulary], limits: Limits) -> None:
        self._pipe, childs_end = _PROCESSES.Pipe()
        self.process = _PROCESSES.Process(target=serve, args=(childs_end, vocabularies, limits), daemon=True)
        self.process.start()
        childs_end.close()
        self._pipe.recv()

    def run(self, item: WorkItem) -> Any:
        try:
            self._pipe.send(item)
            return self._pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            raise


class WorkerPool:
    """The newest waiter is served first, so a burst of slow work delays what comes after it by one piece."""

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
        self._starting: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        for _ in range(self._size):
            self._offer(await self._new_worker())

    def close(self) -> None:
        for task in self._starting:
            task.cancel()
        for worker in self._workers:
            worker.process.kill()

    async def run(self, item: WorkItem) -> Any:
        """Cancelling the call kills the child."""
        worker = await self._take_worker()
        try:
            async with asyncio.timeout(_CLOCK_ALLOWANCE * self._limits.timeout_s):
                result = await asyncio.to_thread(worker.run, item)
        except BaseException as failure:
            self._replace(worker)
            if isinstance(failure, TimeoutError) or worker.process.exitcode == -signal.SIGVTALRM:
                raise ConstraintError(
                    f"The constraint did not compile within the limit of {self._limits.timeout_s:g} s. "
                    "Make it smaller or simpler.",
                    "compile_timeout",
                ) from None
            if isinstance(failure, EOFError | OSError):
                was_killed = worker.process.exitcode in (-signal.SIGKILL, -signal.SIGTERM)
                raise (CompilerLostError if was_killed else ConstraintError)(
                    "The compiler crashed on this constraint, or passed its memory limit of "
                    f"{self._limits.memory_bytes / 1024**2:,.0f} MiB. Make it smaller or simpler.",
                    "compile_crashed",
                ) from None
            raise
        self._offer(worker)
        if isinstance(result, ConstraintError | OutOfSlice):
            raise result
        return result

    async def _take_worker(self) -> _Worker:
        while True:
            worker = self._idle.pop() if self._idle else await self._wait()
            if isinstance(worker, Exception):
                self._start_worker()
                raise RuntimeError("A compiler process could not be started.") from worker
            if worker.process.is_alive():
                return worker
            self._replace(worker)  # it died while idle, which is no fault of the request in hand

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
        worker.process.kill()
        self._workers.remove(worker)
        self._start_worker()

    def _start_worker(self) -> None:
        async def start() -> None:
            try:
                self._offer(await self._new_worker())
            except Exception as error:
                self._offer(error)

        task = asyncio.create_task(start())
        self._starting.add(task)
        task.add_done_callback(self._starting.discard)

    async def _new_worker(self) -> _Worker:
        worker = await asyncio.to_thread(_Worker, self._vocabularies, self._limits)
        self._workers.add(worker)
        return worker
