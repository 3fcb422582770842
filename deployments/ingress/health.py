"""Whether the application can serve requests.

Serve's controller is asked, since a probe sent to a busy replica would wait in its queue and count as load.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from cachetools.func import ttl_cache
from ray import serve
from ray.serve.schema import DeploymentStatusOverview

from deployments.errors import GramserveError

# Probes need no key, so they get one thread and one question a second, and cannot hold up requests.
_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="health")


async def check_deployments() -> None:
    app_name = serve.get_replica_context().app_name
    if down := await asyncio.wrap_future(_THREAD.submit(_deployments_down, app_name)):
        raise GramserveError(503, f"No replica is running for: {', '.join(down)}.", "not_ready")


@ttl_cache(ttl=1)
def _deployments_down(app_name: str) -> list[str]:
    deployments = serve.status().applications[app_name].deployments
    return [name for name, deployment in deployments.items() if not _can_serve(deployment)]


def _can_serve(deployment: DeploymentStatusOverview) -> bool:
    # A healthy deployment with no replica rests at zero, and a request will wake it.
    return "RUNNING" in deployment.replica_states or deployment.status == "HEALTHY"
