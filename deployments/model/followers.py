"""The other ranks of a replica with `tensor_parallel`: actors in its placement group, which end with it."""

import asyncio
import logging
import os
import threading
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from deployments.model.settings import engine_settings
from deployments.model.spec import ModelSpec
from replicas.ipc.messages import Meeting

_PING_TIMEOUT_S = 15
"""Must be below the 30 s that Serve gives a health check."""


class Followers:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._actors: list[Any] = []

    def start(self, meeting: Meeting) -> None:
        spec, group = self._spec, ray.util.get_current_placement_group()
        assert group
        self._actors = [
            ray.remote(Rank)
            .options(
                num_cpus=spec.config.num_cpus,
                num_gpus=bundle.get("GPU", 0),
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            )
            .remote(spec, meeting, rank)
            for rank, bundle in enumerate(group.bundle_specs)
            if rank
        ]

    async def fault(self) -> str | None:
        """Pings the ranks.

        Otherwise one that dies or hangs between steps is found only by the next request.
        """
        try:
            async with asyncio.timeout(_PING_TIMEOUT_S):
                for actor in self._actors:
                    await actor.ping.remote()
        except (RayError, TimeoutError) as error:
            return f"Another rank is lost ({type(error).__name__})."
        return None

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)


class Rank:
    def __init__(self, spec: ModelSpec, meeting: Meeting, rank: int) -> None:
        threading.Thread(target=self._follow, args=(spec, meeting, rank), daemon=True).start()

    def ping(self) -> None:
        """Answers even during a step, which runs in the other thread."""

    def _follow(self, spec: ModelSpec, meeting: Meeting, rank: int) -> None:
        try:
            # Imported here because they load torch, which the replica's own process must not.
            from replicas.model.runner import ModelRunner
            from replicas.parallel.ranks import JoinedRanks

            ranks = JoinedRanks.follow(meeting, ray.util.get_node_ip_address(), rank)
            ranks.meet()
            ModelRunner(engine_settings(spec), ranks=ranks).follow(ranks)
        except Exception:
            logging.getLogger(__name__).exception("Rank %d stops", rank)
        finally:
            os._exit(1)  # exit, so that the other ranks notice at once
