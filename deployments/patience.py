"""How a call to another deployment outlives the replica that took it."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from ray.exceptions import ObjectLostError, RayActorError
from ray.serve.exceptions import BackPressureError

from deployments.cluster_status import deployment_states
from deployments.errors import GramserveError
from replicas.errors import EngineStoppedError, EngineUnavailableError

logger = logging.getLogger("ray.serve")

T = TypeVar("T")

LOSSES = (RayActorError, ObjectLostError, EngineStoppedError)
SETBACKS = (*LOSSES, EngineUnavailableError, BackPressureError)

_PAUSE_S = 1


@dataclass
class Patience:
    """One call's. Serve itself would wait for a replica for ever, and never try a second one."""

    deployment: str
    max_resumes: int
    wait_s: float
    resumes: int = 0
    _turned_away_since: float | None = None

    async def result(self, awaitable: Awaitable[T]) -> T:
        """Waits for as long as the deployment has a replica, or has been without one for `wait_s` at most."""
        task = asyncio.ensure_future(awaitable)
        try:
            while not (await asyncio.wait([task], timeout=self.wait_s))[0]:
                if "RUNNING" not in (await deployment_states())[self.deployment].replica_states:
                    raise self._none_came()
            return task.result()
        finally:
            task.cancel()

    async def recover(self, setback: Exception) -> None:
        """Returns if the call should be made again."""
        if isinstance(setback, LOSSES):
            # The call may be what kills them, so it gets only a few.
            if self.resumes == self.max_resumes:
                message = f"The request has lost {self.resumes + 1} replicas, and may be what stops them."
                raise GramserveError(503, message, "too_many_resumes") from setback
            self.resumes, self._turned_away_since = self.resumes + 1, None
            logger.warning("Lost a replica of %s, and will go on with another", self.deployment)
            return
        if isinstance(setback, BackPressureError) and not self.resumes:
            raise setback
        self._turned_away_since = self._turned_away_since or time.monotonic()
        if time.monotonic() - self._turned_away_since > self.wait_s:
            raise self._none_came() from setback
        await asyncio.sleep(_PAUSE_S)

    def _none_came(self) -> GramserveError:
        message = f"No replica of {self.deployment} took the request within {self.wait_s:g} s."
        return GramserveError(503, message, "replica_unavailable")
