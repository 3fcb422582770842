"""The compiler pool as a Serve deployment."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from deployments.config import CompilersConfig
from deployments.observability.logs import silence_client_errors
from deployments.observability.metrics import Metrics
from deployments.serve_compat.transport import set_up_grpc
from grammar_cache.compiled import CompiledConstraint, Verdict
from grammar_cache.constraint import Constraint
from grammar_cache.forking.children import call_in_child, start_fork_server
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.pool.compiler_pool import CompilerPool
from grammar_cache.pool.settings import PoolSettings
from replicas.errors import EngineStartError
from replicas.model.checkpoints.files import model_folder

_LOAD_VOCABULARY = "grammar_cache.tokens.loading:load_vocabulary"


class Compilers:
    # Serve awaits a constructor that is a coroutine.
    async def __init__(self, model_ids: Iterable[str], config: CompilersConfig) -> None:  # type: ignore[misc]
        set_up_grpc()
        start_fork_server()
        silence_client_errors()
        settings = PoolSettings(**config.model_dump(exclude={"autoscaling_config"}))
        self._metrics = Metrics()
        self._loading = asyncio.Lock()
        self._pool = CompilerPool({}, settings, partial(self._metrics.observe, "compile_seconds"))
        for model_id in model_ids:
            # The model may since have been removed from the config, and from the disk.
            with suppress(OSError, ValueError, EngineStartError):
                await self._load_vocabulary(model_id)
        await self._pool.start()

    async def vet(self, model_id: str, constraint: Constraint) -> Verdict:
        return (await self.compile(model_id, constraint)).verdict

    async def compile(self, model_id: str, constraint: Constraint) -> CompiledConstraint:
        await self._load_vocabulary(model_id)
        return await self._pool.compile(model_id, constraint)

    async def compiled(self, key: str) -> CompiledConstraint:
        return self._pool.compiled(key)

    async def judge(self, model_id: str, constraint: Constraint, samples: list[str]) -> list[bool]:
        await self._load_vocabulary(model_id)
        return await self._pool.judge(model_id, constraint, samples)

    async def validate(self, model_id: str, schema: Constraint, text: str) -> bool:
        await self._load_vocabulary(model_id)
        return await self._pool.validate(model_id, schema, text)

    async def check_health(self) -> None:
        self._metrics.report_cache(self._pool.cache)
        self._metrics.report({"compiler_errors": self._pool.bugs})

    async def _load_vocabulary(self, model_id: str) -> None:
        """Loads on first use, since a model may be added to the config while this replica runs."""
        if model_id not in self._pool.vocabularies:
            async with self._loading:
                if model_id not in self._pool.vocabularies:
                    folder = await asyncio.to_thread(model_folder, model_id)
                    vocabulary = await asyncio.to_thread(
                        call_in_child, _LOAD_VOCABULARY, folder, CALL_MARKERS
                    )
                    self._pool.vocabularies[model_id] = vocabulary

    def __del__(self) -> None:
        self._pool.close()
