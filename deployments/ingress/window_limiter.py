"""How many windows each extraction may have in flight."""

from collections.abc import Iterator
from contextlib import contextmanager

from deployments.status import replicas_running


class WindowLimiter:
    """Shares one batch of each replica among a model's extractions, which leaves room for other requests."""

    def __init__(self, deployment: str, batch_size: int) -> None:
        self._deployment = deployment
        self._batch_size = batch_size
        self._extractions = 0

    @contextmanager
    def joined(self) -> Iterator[None]:
        self._extractions += 1
        try:
            yield
        finally:
            self._extractions -= 1

    async def max_in_flight(self) -> int:
        replicas = max(await replicas_running(self._deployment), 1)
        # The other ingress replicas may have as many extractions as this one.
        extractions = self._extractions * max(await replicas_running("ingress"), 1)
        return max(replicas * self._batch_size // extractions, 1)
