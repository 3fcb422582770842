"""Compiles constraints in child processes that can be killed, and caches the results.

There are two worker pools. Work starts in the quick pool, with a short slice of CPU time. Work that needs
more starts over in the slow pool, at a lower priority, so slow schemas wait only for each other.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from cachetools import TTLCache

from grammar_cache.compiled import CompiledConstraint
from grammar_cache.constraint import Constraint, cache_key
from grammar_cache.errors import CompilerBugError, CompilerLostError, ConstraintError, UnknownConstraintError
from grammar_cache.pool.compiler_calls import compile_constraint, judge, validate
from grammar_cache.pool.settings import PoolSettings
from grammar_cache.pool.worker import Limits, Work
from grammar_cache.pool.worker_pool import OutOfCpuTime, WorkerPool
from grammar_cache.single_flight import SingleFlightCache
from grammar_cache.tokens.vocabulary import Vocabulary

SLICE_S = 0.5
"""The CPU time that work gets in the quick pool. It is enough for 99 real schemas in 100."""
MAX_WAITING_QUICK = 512
MAX_WAITING_SLOW = 16
QUARANTINE_S = 300
"""For how long a constraint that timed out or crashed its worker is refused without another try."""

_SLOW_NICENESS = 10


class CompilerPool:
    def __init__(
        self,
        vocabularies: Mapping[str, Vocabulary],
        settings: PoolSettings,
        on_compile: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self.cache = SingleFlightCache[CompiledConstraint](settings.cache_bytes, lambda each: each.size)
        self.vocabularies = dict(vocabularies)
        """By model id. More may be added at any time."""
        self.bugs = 0
        self._on_compile = on_compile
        self._timeout_s = settings.timeout_s
        self._quarantine: TTLCache[str, tuple[str, str]] = TTLCache(maxsize=4096, ttl=QUARANTINE_S)
        quick = Limits(settings.memory_bytes, min(SLICE_S, settings.timeout_s))
        slow = Limits(settings.memory_bytes, settings.timeout_s, _SLOW_NICENESS)
        self._quick = WorkerPool(self.vocabularies, settings.workers, MAX_WAITING_QUICK, quick)
        self._slow = WorkerPool(self.vocabularies, max(1, settings.workers // 2), MAX_WAITING_SLOW, slow)

    async def start(self) -> None:
        await asyncio.gather(self._quick.start(), self._slow.start())

    def close(self) -> None:
        self._quick.close()
        self._slow.close()

    async def compile(self, model_id: str, constraint: Constraint) -> CompiledConstraint:
        key = cache_key(model_id, constraint)
        if refusal := self._quarantine.get(key):
            raise ConstraintError(*refusal)
        return await self.cache.get(key, lambda: self._compile(key, model_id, constraint))

    def compiled(self, key: str) -> CompiledConstraint:
        """Looks a constraint up by its `cache_key`, without compiling."""
        if not (compiled := self.cache.peek(key)):
            raise UnknownConstraintError
        return compiled

    async def judge(self, model_id: str, constraint: Constraint, samples: list[str]) -> list[bool]:
        verdicts: list[bool] = await self.run(
            judge, model_id, await self.compile(model_id, constraint), samples
        )
        return verdicts

    async def validate(self, model_id: str, schema: Constraint, text: str) -> bool:
        return bool(await self.run(validate, model_id, await self.compile(model_id, schema), text))

    async def run(self, work: Work, model_id: str, *arguments: Any) -> Any:
        """Calls `work` in a child, within the limits.

        If cancelled, the work still finishes its first slice.
        """
        item = work, model_id, arguments
        try:
            with suppress(OutOfCpuTime, CompilerLostError):
                return await self._quick.run(item, finish_if_cancelled=True)
            return await self._slow.run(item)
        except OutOfCpuTime:
            raise ConstraintError(
                f"The constraint did not compile within the limit of {self._timeout_s:g} s. "
                "Make it smaller or simpler.",
                "compile_timeout",
            ) from None
        except CompilerBugError:
            self.bugs += 1
            raise

    async def _compile(self, key: str, model_id: str, constraint: Constraint) -> CompiledConstraint:
        started = time.monotonic()
        try:
            compiled: CompiledConstraint = await self.run(compile_constraint, model_id, constraint)
        except ConstraintError as error:
            if error.code in ("compile_timeout", "compile_crashed"):
                self._quarantine[key] = error.message, error.code
            raise
        self._on_compile(time.monotonic() - started)
        return compiled
