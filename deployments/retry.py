"""Retries a call to another deployment when its replica dies.

Serve alone would wait for a replica for ever, and would not try a second one when the first dies.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from ray.exceptions import ObjectLostError, RayActorError
from ray.serve.exceptions import BackPressureError

from deployments.config import RecoveryConfig
from deployments.status import deployment_states
from grammar_cache.request_errors import GramserveError
from grammar_cache.single_flight import abandon
from replicas.errors import EngineStoppedError, EngineUnavailableError

logger = logging.getLogger("ray.serve")

_PAUSE_S = 1

Send = Callable[[], Any]
"""Makes one attempt and returns the handle's response, or None if nothing is left to ask for."""


@dataclass(frozen=True)
class RetryPolicy:
    deployment: str
    limits: RecoveryConfig
    on_resume: Callable[[], None] = lambda: None

    async def call(self, send: Send) -> Any:
        async with aclosing(self.stream(send)) as results:
            return await anext(results)

    async def stream(self, send: Send) -> AsyncGenerator[Any, None]:
        """Yields what each attempt yields. `send` must ask only for what has not been delivered yet."""
        resumes, refused_since = 0, None
        while (response := send()) is not None:
            try:
                if isinstance(response, AsyncIterator):
                    yield await self._while_a_replica_runs(anext(response))
                    async for result in response:
                        yield result
                else:
                    yield await self._while_a_replica_runs(response)
                return
            except (RayActorError, ObjectLostError, EngineStoppedError) as loss:
                # Limit the resumes, since this request may be what kills the replicas.
                if resumes == self.limits.max_resumes:
                    message = f"The request has lost {resumes + 1} replicas, and may be what stops them."
                    raise GramserveError(503, message, "too_many_resumes") from loss
                resumes, refused_since = resumes + 1, None
                logger.warning("Lost a replica of %s, and will go on with another", self.deployment)
                self.on_resume()
            except (EngineUnavailableError, BackPressureError) as refusal:
                # A full queue refuses a new request, but a resumed one waits for room.
                if isinstance(refusal, BackPressureError) and not resumes:
                    raise
                refused_since = refused_since or time.monotonic()
                if time.monotonic() - refused_since > self.limits.wait_s:
                    raise self._no_replica() from refusal
                await asyncio.sleep(_PAUSE_S)
            finally:
                response.cancel()  # merely dropping a response does not stop the replica

    async def _while_a_replica_runs(self, awaitable: Awaitable[Any]) -> Any:
        """Awaits `awaitable`, but checks every `wait_s` and gives up if the deployment has no replica."""
        task = asyncio.ensure_future(awaitable)
        try:
            while not (await asyncio.wait([task], timeout=self.limits.wait_s))[0]:
                state = (await deployment_states()).get(self.deployment)  # None while a config is built
                if not state or "RUNNING" not in state.replica_states:
                    raise self._no_replica()
            return task.result()
        finally:
            abandon(task)  # Serve turns the cancellation into an error of its own

    def _no_replica(self) -> GramserveError:
        message = f"No replica of {self.deployment} took the request within {self.limits.wait_s:g} s."
        return GramserveError(503, message, "replica_unavailable")
