"""Compiles constraints in child processes that can be killed, and remembers the results.

Work starts in the quick lane, where it gets a slice of time. What needs more starts over in the slow lane,
at a lower priority, so slow schemas wait only for each other.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from cachetools import TTLCache

from grammar_cache import child
from grammar_cache.cache import SingleFlightCache
from grammar_cache.compiled import CompiledConstraint
from grammar_cache.compiler import compile_constraint, judge
from grammar_cache.constraint import Constraint, cache_key
from grammar_cache.errors import CompilerLostError, ConstraintError
from grammar_cache.lane import Lane
from grammar_cache.settings import PoolSettings
from grammar_cache.vocabulary import Vocabulary

SLICE_S = 0.5
"""Of CPU time. It is enough for 99 real schemas in 100."""
MAX_WAITING_QUICK = 512
MAX_WAITING_SLOW = 16
QUARANTINE_S = 300
"""For how long a constraint that cost a child its life is refused untried."""

_SLOW_NICENESS = 10


class CompilerPool:
    def __init__(
        self,
        vocabularies: Mapping[str, Vocabulary],
        settings: PoolSettings,
        on_compile: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self.cache = SingleFlightCache[CompiledConstraint](settings.cache_bytes, lambda each: each.size)
        self._on_compile = on_compile
        self._quarantine: TTLCache[str, tuple[str, str]] = TTLCache(maxsize=4096, ttl=QUARANTINE_S)
        quick = child.Limits(settings.memory_bytes, slice_s=SLICE_S)
        slow = child.Limits(settings.memory_bytes, niceness=_SLOW_NICENESS)
        self._quick = Lane(vocabularies, settings, settings.workers, MAX_WAITING_QUICK, quick)
        self._slow = Lane(vocabularies, settings, max(1, settings.workers // 2), MAX_WAITING_SLOW, slow)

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

    async def judge(self, model_id: str, constraint: Constraint, samples: list[str]) -> list[bool]:
        verdicts: list[bool] = await self.run(
            judge, model_id, await self.compile(model_id, constraint), samples
        )
        return verdicts

    async def run(self, work: child.Work, model_id: str, *arguments: Any) -> Any:
        """Calls `work` in a child, within the limits. Cancelling the call kills the child."""
        job = work, model_id, arguments
        try:
            return await self._quick.run(job)
        except (child.OutOfSlice, CompilerLostError):
            return await self._slow.run(job)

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
