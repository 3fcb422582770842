"""Which of the application's deployments can serve.

Serve's controller is asked, since a probe sent to a busy replica would wait in its queue and count as load.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from cachetools.func import ttl_cache
from ray import serve
from ray.serve.schema import DeploymentStatusOverview

# Probes need no key, so they get one thread and one question a second, and cannot hold up requests.
_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="status")


async def deployment_states() -> dict[str, DeploymentStatusOverview]:
    return await asyncio.wrap_future(_THREAD.submit(_states, serve.get_replica_context().app_name))


async def deployments_down() -> list[str]:
    return [name for name, state in (await deployment_states()).items() if not _can_serve(state)]


@ttl_cache(ttl=1)
def _states(app_name: str) -> dict[str, DeploymentStatusOverview]:
    return serve.status().applications[app_name].deployments


def _can_serve(deployment: DeploymentStatusOverview) -> bool:
    # One that rests at zero is woken by a request, and holds it until its first replica is up.
    is_scaling = deployment.status_trigger == "AUTOSCALING" and deployment.status != "UNHEALTHY"
    return "RUNNING" in deployment.replica_states or deployment.status == "HEALTHY" or is_scaling
